"""Derives every seed of a run from the caller's one."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from vecenv.arguments import MOST_WORKERS
from vecenv.errors import ConfigError

Seed = int | Sequence[int] | np.ndarray | None

# While a game is built: what to call once unpickling its factory has imported its modules.
after_imports: ContextVar[Callable[[], None] | None] = ContextVar("after_imports", default=None)

_ENV, _RESTART, _SAMPLER, _STANDBY, _EPISODE = range(5)

_SEEDS = 1 << 31
_FIRST, _SECOND = 0x21F0AAAD, 0x735A2D97
_UNDO_FIRST, _UNDO_SECOND = 0x333C4925, 0x17132227  # their inverses on the ring

_32_BITS = 2**32 - 1
_POOL_START, _POOL_FACTOR = 0x43B0D7E5, 0x931E8875
_STATE_START, _STATE_FACTOR = 0x8B51F9DD, 0x58F38DED
_MIX_OWN, _MIX_OTHER = 0xCA01F9DD, 0x4973F715


class SeedPool:
    """The algorithm of numpy's `SeedSequence`, which takes microseconds to make for each env.

    The masks do in Python what overflow does in C.
    """

    _pool: Any

    def fill(self, entropy: int) -> None:
        self._pool = [0, 0, 0, 0]
        self._key, self._factor, self._given = _POOL_START, _POOL_FACTOR, 0
        for place in range(4):
            self._pool[place] = self._hash(entropy & 0xFFFFFFFF)
            entropy >>= 32
        for source in range(4):
            for place in range(4):
                if place != source:
                    self._mix(place, self._pool[source])
        while entropy:
            self.add(entropy & 0xFFFFFFFF)
            entropy >>= 32

    def add(self, word: int) -> None:
        """Mix in 32 more bits, as for each number of a spawn key."""
        for place in range(4):
            self._mix(place, word)

    def next_word(self) -> int:
        """The words of `generate_state`, in turn."""
        if not self._given:
            self._key, self._factor = _STATE_START, _STATE_FACTOR
        self._given += 1
        return self._hash(self._pool[(self._given - 1) & 3])

    def _hash(self, word: int) -> int:
        word ^= self._key
        self._key = self._key * self._factor & _32_BITS
        word = word * self._key & _32_BITS
        return word ^ word >> 16

    def _mix(self, place: int, word: int) -> None:
        word = _MIX_OWN * self._pool[place] - _MIX_OTHER * self._hash(word) & _32_BITS
        self._pool[place] = word ^ word >> 16


def _derive(entropy: int, key: tuple[int, ...]) -> int:
    pool = SeedPool()
    pool.fill(int(entropy))
    for word in key:
        pool.add(int(word))
    return pool.next_word() >> 1  # 31 bits, because game engines take a signed C int


def _is_seed(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0


def env_seeds(seed: Any, env_ids: Sequence[int]) -> list[int]:
    """A seed for each of `env_ids`. From an int, env i gets the same whatever the others are."""
    if seed is None:
        seed = np.random.SeedSequence().entropy
    if _is_seed(seed):
        return [_derive(seed, (_ENV, env_id)) for env_id in env_ids]
    listed = seed.tolist() if isinstance(seed, np.ndarray) else seed
    if not isinstance(listed, Sequence) or not all(map(_is_seed, listed)):
        raise ConfigError(f"seed must be an int from 0 up, or a list of them, not {seed!r}")
    if len(listed) != len(env_ids):
        raise ConfigError(f"got {len(listed)} seeds for {len(env_ids)} envs; give one for each")
    return [int(value) for value in listed]


def restart_seed(env_seed: int, restarts: int) -> int:
    """The seed of a game that replaces another: repeatable, but no replay of the first."""
    return _derive(env_seed, (_RESTART, restarts))


def episode_seed(seed: int, later: int) -> int:
    """With a journal: the seed of the episode that comes so many after the one that had `seed`.

    All 31-bit seeds lie on one shuffled ring, and an env goes round it from its own. So a stepper
    needs only an episode's seed to know the next, and an env never meets a seed twice.
    """
    if not later:
        return seed
    if seed >= _SEEDS:
        seed = _derive(seed, (_EPISODE,))
    place, ahead = _shuffle(seed, _UNDO_SECOND, _UNDO_FIRST), later % _SEEDS
    return _shuffle((place + ahead) % _SEEDS, _FIRST, _SECOND)


def _shuffle(value: int, first: int, second: int) -> int:
    value = (value ^ value >> 16) * first % _SEEDS
    value = (value ^ value >> 16) * second % _SEEDS
    return value ^ value >> 16


def instance_seeds(env_seed: int, count: int) -> list[int]:
    """For an env's first game and its standbys."""
    return [env_seed, *[_derive(env_seed, (_STANDBY, place)) for place in range(1, count)]]


@functools.lru_cache(MOST_WORKERS)  # it is asked for at every swap
def instance_restart_seed(seed: int, restarts: int) -> int:
    """As `restart_seed` for one instance. Its restarts are counted apart from its env's."""
    return _derive(seed, (_STANDBY, 0, restarts))


def action_generator(seeds: Sequence[int]) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(list(seeds), spawn_key=(_SAMPLER,)))

"""The kinds of `VectorEnv` that can do more than the interface promises, or have traps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import vector

from vecenv.core.errors import ConfigError, GameFault
from vecenv.core.game import BatchArrays, Infos
from vecenv.core.nested import map_arrays
from vecenv.core.wrappers import layers, owner
from vecenv.games.batched.misuse import is_a
from vecenv.games.common.foreign_game import declared_limit
from vecenv.games.common.options import refuse_reset_options
from vecenv.games.common.seeding import report_dropped_seed
from vecenv.games.gymnasium.vector import VectorGame

_MASKS = "action_masks"


def adapt(env: Any) -> VectorGame:
    core = env.unwrapped
    if isinstance(core, vector.AsyncVectorEnv):
        return _Async(env)
    if isinstance(core, vector.SyncVectorEnv):
        return _Sync(env)
    if is_a(core, "ale_py", "AtariVectorEnv"):
        return _Atari(env)
    if is_a(core, "envpool", "EnvPoolMixin"):
        return _Pool(env)
    return VectorGame(env)


class _OfSingleEnvs(VectorGame):
    """Gymnasium's own two kinds, which hold ordinary envs and take a seed for each."""

    knows_reset_mask = hasattr(vector, "AutoresetMode")  # both came with Gymnasium 1.1

    def _seed(self, rows: np.ndarray, seeds: Sequence[Any]) -> Any:
        by_row = dict(zip(rows.tolist(), seeds, strict=True))
        return [by_row.get(row) for row in range(self._count)]


class _Sync(_OfSingleEnvs):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        methods = [getattr(owner(each, _MASKS), _MASKS, None) for each in env.unwrapped.envs]
        self._mask_methods: list[Any] = methods if all(map(callable, methods)) else []

    def _masks(self, out: BatchArrays, index: Any, infos: Infos) -> Sequence[Any] | None:
        found = super()._masks(out, index, infos)
        # The methods cannot give a final frame's masks, since those envs have been reset by now.
        if found is None and self._mask_methods and out is self._out:
            return [self._mask_methods[row]() for row in np.arange(self._count)[index]]
        return found

    def _picture(self, row: int) -> Any:
        bare = self.env is self.env.unwrapped
        return self.env.envs[row].render() if bare else super()._picture(row)


class _Async(_OfSingleEnvs):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._lost = False
        if self.spec.resets_itself == "next_step" and not env.unwrapped.shared_memory:
            raise ConfigError(
                "with shared_memory=False, an AsyncVectorEnv that is reset after an episode's end "
                "resets again in its next step; pass shared_memory=True or another autoreset_mode"
            )

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        if None in self.env.unwrapped.parent_pipes:
            self._lost = True
            raise GameFault("a process of the AsyncVectorEnv has ended after an error")
        try:
            yield
        except (EOFError, ConnectionError) as error:
            self._lost = True
            raise GameFault(f"a process of the AsyncVectorEnv is lost ({error!r})") from error

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        with self._watched():
            return super().reset(rows, seeds, options)

    def _play(self, rows: np.ndarray, actions: Any) -> Any:
        with self._watched():
            return super()._play(rows, actions)

    def _picture(self, row: int) -> Any:
        with self._watched():
            return super()._picture(row)

    def close(self) -> None:
        """Its own `close` gives up at the first broken pipe, and leaves the other processes."""
        core = self.env.unwrapped
        if not self._lost:
            with contextlib.suppress(EOFError, ConnectionError):
                self.env.close()
        for process in core.processes:
            process.kill()
            process.join()
        core.closed = True


def _refuse_partial_batches(size: int, num_envs: int) -> None:
    if size not in (0, num_envs):
        raise ConfigError(
            f"with batch_size={size} the engine answers for only some of its {num_envs} envs; "
            "leave batch_size out, and use the runner's send() and recv()"
        )


def _int32(seed: int) -> int:
    return seed % 2**31


class _Atari(VectorGame):
    knows_reset_mask = True
    plumbing = (*VectorGame.plumbing, "env_id")

    def __init__(self, env: Any) -> None:
        _refuse_partial_batches(env.unwrapped.batch_size, env.num_envs)
        super().__init__(env)

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        refuse_reset_options("AtariVectorEnv", *options)
        return super().reset(rows, seeds, options)

    def _seed(self, rows: np.ndarray, seeds: Sequence[Any]) -> Any:
        return np.array([-1 if seed is None else _int32(seed) for seed in seeds])


class _Pool(VectorGame):
    """EnvPool takes seeds only when a pool is built, so new seeds mean a new pool."""

    knows_reset_mask = steps_subsets = True
    plumbing = ("env_id", "players")

    def __init__(self, env: Any) -> None:
        config = env.unwrapped.config
        if config["max_num_players"] > 1:
            raise ConfigError(
                "this EnvPool pool is a batched engine for several players, and only pools for one "
                "can be used; name the game under mpe:, pgx: or pettingzoo: instead"
            )
        _refuse_partial_batches(config["batch_size"], config["num_envs"])
        super().__init__(env)
        self._unused_seeds = list(config.get("env_seed", ()))

    def _time_limit(self) -> int | None:
        limit = declared_limit(self.env.unwrapped.spec.config, "max_episode_steps")
        return None if limit == np.iinfo(np.int32).max else limit

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        refuse_reset_options("EnvPool", *options)
        whole = len(rows) == self._count
        if whole and None not in seeds:
            self._reseed([_int32(seed) for seed in seeds])
        elif any(seed is not None for seed in seeds):
            report_dropped_seed("EnvPool cannot seed some envs alone, so their seeds are ignored")
        self._unused_seeds = []
        obs, infos = self.env.reset() if whole else self.env.reset(rows)
        self._show(self._out, rows, obs, infos)
        return self._own_infos(infos)

    def _reseed(self, seeds: list[int]) -> None:
        if seeds == self._unused_seeds:
            return
        *wrappers, old = layers(self.env)
        kind = type(old.spec)
        new = type(old)(kind(kind.gen_config(**{**old.config, "env_seed": seeds})))
        vars(new).update({k: v for k, v in vars(old).items() if k.startswith("_render_")})
        old.close()
        if wrappers:
            wrappers[-1].env = new
        else:
            self.env = new

    def _play(self, rows: np.ndarray, actions: Any) -> Any:
        if isinstance(actions, dict):  # only a plain array is made contiguous for us
            actions = map_arrays(np.ascontiguousarray, actions)
        return self.env.step(actions) if len(rows) == self._count else self.env.step(actions, rows)

    def _picture(self, row: int) -> Any:
        return self.env.unwrapped.render(row)[0]

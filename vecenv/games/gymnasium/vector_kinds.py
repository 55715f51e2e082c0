"""The kinds of `VectorEnv` that can do more than the interface promises, or have traps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vecenv.errors import ConfigError, GameFault
from vecenv.games.batched.misuse import is_a
from vecenv.games.common.options import refuse_reset_options
from vecenv.games.gymnasium.pool import PoolGame
from vecenv.games.gymnasium.vector import VectorGame, int32_seed, refuse_partial_batches
from vecenv.spec.async_vector_games import add_wrapper_methods
from vecenv.spec.game import BatchArrays, Infos
from vecenv.spec.gymnasium_versions import ASYNC_VECTOR_ENVS, KNOWS_RESET_MASK, SYNC_VECTOR_ENVS
from vecenv.spec.wrappers import owner

_MASKS = "action_masks"


def adapt(env: Any) -> VectorGame:
    core = env.unwrapped
    if isinstance(core, ASYNC_VECTOR_ENVS):
        return _Async(env)
    if isinstance(core, SYNC_VECTOR_ENVS):
        return _Sync(env)
    if is_a(core, "ale_py", "AtariVectorEnv"):
        return _Atari(env)
    if is_a(core, "envpool", "EnvPoolMixin"):
        return PoolGame(env)
    return VectorGame(env)


class _OfSingleEnvs(VectorGame):
    """Gymnasium's own two kinds, which hold ordinary envs and take a seed for each."""

    knows_reset_mask = KNOWS_RESET_MASK
    _has_mask_methods: bool

    def _seed(self, rows: np.ndarray, seeds: Sequence[Any]) -> Any:
        by_row = dict(zip(rows.tolist(), seeds, strict=True))
        return [by_row.get(row) for row in range(self._count)]

    def _masks(self, out: BatchArrays, index: Any, infos: Infos) -> Sequence[Any] | None:
        found = super()._masks(out, index, infos)
        # The methods cannot give a final frame's masks, since those envs have been reset by now.
        if found is None and self._has_mask_methods and out is self._out:
            return self._call_mask_methods(np.arange(self._count)[index].tolist())
        return found

    def _call_mask_methods(self, rows: list[int]) -> list[Any]:
        raise NotImplementedError


class _Sync(_OfSingleEnvs):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        methods = [getattr(owner(each, _MASKS), _MASKS, None) for each in env.unwrapped.envs]
        self._mask_methods = [method if callable(method) else None for method in methods]
        self._has_mask_methods = any(self._mask_methods)

    def _call_mask_methods(self, rows: list[int]) -> list[Any]:
        methods = [self._mask_methods[row] for row in rows]
        return [method and method() for method in methods]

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
        add_wrapper_methods(env.unwrapped)
        self._has_mask_methods = any(env.unwrapped.call("has_wrapper_attr", _MASKS))

    def _call_mask_methods(self, rows: list[int]) -> list[Any]:
        with self._watched():
            masks = self.env.unwrapped.call(_MASKS)
        return [masks[row] for row in rows]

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


class _Atari(VectorGame):
    knows_reset_mask = True
    plumbing = (*VectorGame.plumbing, "env_id")
    _live_settings = ()

    def __init__(self, env: Any) -> None:
        refuse_partial_batches(env.unwrapped.batch_size, env.num_envs)
        super().__init__(env)

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        refuse_reset_options("AtariVectorEnv", *options)
        return super().reset(rows, seeds, options)

    def _seed(self, rows: np.ndarray, seeds: Sequence[Any]) -> Any:
        return np.array([-1 if seed is None else int32_seed(seed) for seed in seeds])

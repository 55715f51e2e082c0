"""An EnvPool pool for one player as a batched game."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.errors import ConfigError
from vecenv.games.batched.storing import store
from vecenv.games.common.foreign_game import declared_limit
from vecenv.games.common.options import refuse_reset_options
from vecenv.games.gymnasium.vector import VectorGame, int32_seed, refuse_partial_batches
from vecenv.spec.game import BatchArrays, Infos
from vecenv.spec.groups import MASK_KEY, has_mask_entry
from vecenv.spec.masks import MaskReader
from vecenv.spec.nested import at, map_arrays
from vecenv.spec.wrappers import layers
from vecenv.table.batch_arrays import info_at


class PoolGame(VectorGame):
    """EnvPool takes seeds only when a pool is built, so new seeds mean a new pool.

    A row that is seeded without the others moves to a pool of its own, until all are seeded again.
    """

    knows_reset_mask = steps_subsets = True
    undeclared_mode = "NextStep"
    plumbing = ("env_id", "players")
    _live_settings = ()

    def __init__(self, env: Any) -> None:
        config = env.unwrapped.config
        if config["max_num_players"] > 1:
            raise ConfigError(
                "this EnvPool pool is a batched engine for several players, and only pools for one "
                "can be used; name the game under mpe:, pgx: or pettingzoo: instead"
            )
        refuse_partial_batches(config["batch_size"], config["num_envs"])
        self._joint: tuple[int, ...] | None = None  # the sizes of the parts that make one choice
        self._masks_parts = False
        super().__init__(env)
        self._unused_seeds = list(config.get("env_seed", ()))
        self._apart: dict[int, Any] = {}

    def _spaces(self) -> tuple[Any, Any]:
        """Jumanji's choices with several parts come as an integer `Box`, which can have no mask."""
        observation, action = super()._spaces()
        is_whole = isinstance(action, spaces.Box) and action.dtype.kind in "iu"
        if not (is_whole and has_mask_entry(observation)) or action.low.any():
            return observation, action
        sizes, shape = tuple(high + 1 for high in action.high.tolist()), observation[MASK_KEY].shape
        if len(set(sizes)) == 1 and shape == (len(sizes), sizes[0]):
            self._masks_parts = True
            return observation, spaces.MultiDiscrete(list(sizes), action.dtype.type)
        if shape == sizes:  # a flag for each combination, which no mask by part could express
            self._joint = sizes
            return observation, spaces.Discrete(int(np.prod(sizes)))
        return observation, action

    def _time_limit(self) -> int | None:
        limit = declared_limit(self.env.unwrapped.spec.config, "max_episode_steps")
        return None if limit == np.iinfo(np.int32).max else limit

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        refuse_reset_options("EnvPool", *options)
        given = {
            r: int32_seed(s) for r, s in zip(rows.tolist(), seeds, strict=True) if s is not None
        }
        if len(given) == self._count:
            self._reseed(list(given.values()))
        elif given and self.env is not self.env.unwrapped:
            raise ConfigError("a wrapped EnvPool pool cannot seed some envs alone; seed them all")
        else:
            for row, seed in given.items():
                self._close_apart([row] if row in self._apart else [])
                self._apart[row] = _like(self.env, [seed], num_envs=1, batch_size=1, num_threads=1)
        self._unused_seeds = []
        if not self._apart:
            return self._reset(rows)
        return self._by_pool(rows, lambda places: self._reset(rows[places]))

    def _reset(self, rows: np.ndarray) -> Infos:
        if (own := self._apart.get(int(rows[0]))) is not None:
            obs, infos = own.reset()
        else:
            obs, infos = self.env.reset() if len(rows) == self._count else self.env.reset(rows)
        self._show(self._out, rows, obs, infos)
        return self._own_infos(infos)

    def _reseed(self, seeds: list[int]) -> None:
        self._close_apart(list(self._apart))
        if seeds == self._unused_seeds:
            return
        *wrappers, old = layers(self.env)
        new = _like(old, seeds)
        old.close()
        if wrappers:
            wrappers[-1].env = new
        else:
            self.env = new

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        step = super().step
        if not self._apart:
            return step(rows, actions)
        return self._by_pool(rows, lambda places: step(rows[places], at(actions, places)))

    def _by_pool(self, rows: np.ndarray, act: Any) -> Infos:
        """Give `act` the places in `rows` of each pool's rows in turn, and join its infos."""
        apart = np.isin(rows, list(self._apart))
        joined = [None] * len(rows)
        for places in filter(len, [np.flatnonzero(~apart), *np.argwhere(apart)]):
            infos = act(places)
            for position, place in enumerate(places.tolist()):
                joined[place] = info_at(infos, position)
        return [info or {} for info in joined]

    def _play(self, rows: np.ndarray, actions: Any) -> Any:
        if self._joint is not None:
            actions = np.stack(np.unravel_index(actions, self._joint), axis=1)
        elif isinstance(actions, dict):  # only a plain array is made contiguous for us
            actions = map_arrays(np.ascontiguousarray, actions)
        if self._apart and (own := self._apart.get(int(rows[0]))) is not None:
            return own.step(actions)
        return self.env.step(actions) if len(rows) == self._count else self.env.step(actions, rows)

    def _show(self, out: BatchArrays, index: Any, obs: Any, infos: Infos) -> None:
        if self._joint is not None:
            obs = {**obs, MASK_KEY: _flat(obs[MASK_KEY])}
        super()._show(out, index, obs, infos)
        if self._mask_in_obs:
            _leave_a_move(out.avail_actions)

    def _show_branch_masks(
        self, reader: MaskReader, out: BatchArrays, index: Any, obs: Any, infos: Infos
    ) -> None:
        if not self._masks_parts:
            return super()._show_branch_masks(reader, out, index, obs, infos)
        masks = np.array(obs[MASK_KEY])
        _leave_a_move(masks)
        store(out.action_masks, index, 0, _flat(masks), "the action mask")

    def _picture(self, row: int) -> Any:
        own = self._apart.get(row)
        return (self.env.unwrapped.render(row) if own is None else own.render(0))[0]

    def _close_apart(self, rows: list[int]) -> None:
        for row in rows:
            self._apart.pop(row).close()

    def close(self) -> None:
        self._close_apart(list(self._apart))
        super().close()


def _like(pool: Any, seeds: list[int], **changes: Any) -> Any:
    kind = type(pool.spec)
    new = type(pool)(kind(kind.gen_config(**{**pool.config, "env_seed": seeds, **changes})))
    vars(new).update({k: v for k, v in vars(pool).items() if k.startswith("_render_")})
    return new


def _flat(masks: np.ndarray) -> np.ndarray:
    return masks.reshape(len(masks), -1)


def _leave_a_move(masks: Any) -> None:
    """Where no move is legal, as for one who is walled in, Jumanji still wants a step with any."""
    masks[..., 0] |= ~masks.any(axis=-1)

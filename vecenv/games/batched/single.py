"""Plays a `BatchedGame` of one row as a `Game`, where each env needs a game of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.spec.conversion import convert
from vecenv.spec.game import BatchedGame, Game, Infos, Timestep
from vecenv.spec.groups import group_agents, idle_action
from vecenv.spec.nested import at, map_arrays
from vecenv.spec.spaces import zeros
from vecenv.table.batch_arrays import allocate, info_at

_ROWS = np.zeros(1, np.int64)


class SingleRow(Game):
    """`game` must not reset itself; see `Engine`."""

    def __init__(self, game: BatchedGame) -> None:
        self._game = game
        self.spec = dataclasses.replace(
            game.spec, steps_subsets=True, resets_subsets=True, resets_itself=None
        )
        self._groups = group_agents(game.spec)
        self._idle = [idle_action(game.spec, space) for space in game.spec.action_spaces]
        self._out = allocate(game.spec, 1)[0]
        game.attach(self._out)

    @property
    def source(self) -> Any:
        return self._game

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        return self._play(self._game.reset, [seed], [options])

    def step(self, actions: Sequence[Any]) -> Timestep:
        given = [i if a is None else a for a, i in zip(actions, self._idle, strict=True)]
        by_group = {
            group.name: map_arrays(
                _as_row,
                zeros(group.action_space),
                *[given[agent] for agent in group.indices],
            )
            for group in self._groups
        }
        return self._play(self._game.step, by_group if len(by_group) > 1 else by_group.popitem()[1])

    def _play(self, method: Any, *arguments: Any) -> Timestep:
        out = self._out
        for results in (out.rewards, out.terminated, out.truncated):
            results.fill(0)
        infos: Infos = method(_ROWS.copy(), *arguments)
        obs: list[Any] = [None] * len(self.spec.agents)
        masks = list(obs)
        for group in out.groups.values():
            for member, agent in enumerate(group.indices):
                obs[agent], masks[agent] = at((group.obs, group.action_masks), (0, member))
        return Timestep(
            obs=obs,
            rewards=out.rewards[0],
            terminated=out.terminated[0],
            truncated=out.truncated[0],
            state=at(out.state, 0),
            avail_actions=masks,
            alive=out.alive[0],
            acting=out.acting[0],
            info=info_at(infos, 0),
        )

    def render(self) -> Any:
        return self._game.render(0)

    def close(self) -> None:
        self._game.close()


def _as_row(like: np.ndarray, *actions: Any) -> np.ndarray:
    """The runner has checked its own actions, but a transform may have changed them."""
    fitted = [convert(action, like.shape, like.dtype, "an action") for action in actions]
    return np.array([fitted], like.dtype)

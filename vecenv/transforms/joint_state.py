"""A global state made of all observations, flattened in roster order."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.spec.game import BatchArrays, BatchedGame, Game, GameWrapper, Infos, Timestep
from vecenv.spec.nested import at
from vecenv.spec.spaces import array_leaves
from vecenv.table.batch_arrays import BatchedWrapper, allocate
from vecenv.transforms.flattening import flatten_rows
from vecenv.transforms.wrappers import split_space, without_tensors


def _joined(parts: Sequence[Space[Any]]) -> tuple[spaces.Box, np.ndarray]:
    """The state's space, and where in it each part begins and the last ends."""
    for part in parts:
        array_leaves(part, "the observation", "cannot be flattened into a state")
    edges = np.cumsum([0, *map(spaces.flatdim, parts)])
    if all(part.dtype == np.uint8 for part in parts):
        return spaces.Box(0, 255, (int(edges[-1]),), np.uint8), edges
    return spaces.Box(-np.inf, np.inf, (int(edges[-1]),), np.float32), edges


class JointStateGame(GameWrapper):
    """Adds the state to a `Game`."""

    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self._parts = [split_space(space) for space in game.spec.observation_spaces]
        self._space, self._edges = _joined([space for space, _ in self._parts])
        self.spec = dataclasses.replace(game.spec, state_space=self._space)

    def reset(self, seed: int | None, options: Any) -> Timestep:
        return self._with_state(self.game.reset(seed, options))

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self._with_state(self.game.step(actions))

    def _with_state(self, shown: Timestep) -> Timestep:
        state = np.zeros(self._space.shape, self._space.dtype)
        for agent, ((space, pick), obs) in enumerate(zip(self._parts, shown.obs, strict=True)):
            if obs is not None:
                start, end = self._edges[agent : agent + 2]
                state[start:end] = np.asarray(spaces.flatten(space, without_tensors(pick(obs))))
        return shown._replace(state=state)


class JointStateBatch(BatchedWrapper):
    """Adds the state to a `BatchedGame`. An agent's part is zeros from the step after it leaves."""

    def __init__(self, game: BatchedGame) -> None:
        super().__init__(game)
        self._parts = game.spec.observation_spaces
        space, self._edges = _joined(self._parts)
        self.spec = dataclasses.replace(game.spec, state_space=space)

    def attach(self, out: BatchArrays) -> None:
        self._out, self._was_alive = out, np.zeros_like(out.alive)
        unused = allocate(self.env.spec, len(out.rewards))[0].state
        self.env.attach(dataclasses.replace(out, state=unused))

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        self._was_alive[rows] = False
        return self._with_state(rows, self.env.reset(rows, seeds, options))

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        return self._with_state(rows, self.env.step(rows, actions))

    def _with_state(self, rows: np.ndarray, infos: Infos) -> Infos:
        out = self._out
        shown, self._was_alive[rows] = (out.alive | self._was_alive)[rows], out.alive[rows]
        for group in out.groups.values():
            for member, agent in enumerate(group.indices):
                start, end = self._edges[agent : agent + 2]
                obs = at(group.obs, (rows, member))
                flat = flatten_rows(self._parts[agent], obs, rows.shape, np.float64)
                out.state[rows, start:end] = np.where(shown[:, agent, None], flat, 0)
        return infos

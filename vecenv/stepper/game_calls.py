"""The two ways in which a stepper holds its games: an object per env, or one for all.

`reset` and `step` run game code and keep what it showed; `draft` then writes that into arrays.
An env that fails is recorded with the guard and left out of what follows.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.core.buffers import (
    ACTING,
    ALIVE,
    Buffers,
    Layout,
    Selection,
    copy_rows,
    select,
    take_rows,
)
from vecenv.core.errors import ConfigError
from vecenv.core.game import BatchArrays, BatchedGame, Game, Timestep
from vecenv.core.messages import FailureKind, Phase, Request, Verb
from vecenv.core.spaces import children, nest, nester
from vecenv.core.wrappers import perform
from vecenv.stepper.monitor import MARK_STRIDE, GameMonitor
from vecenv.stepper.packing import Draft, Packer

Options = Mapping[str, Any] | None


class PerEnvGames:
    """A `Game` for each env."""

    def __init__(self, monitor: GameMonitor) -> None:
        self.games: dict[int, Game] = {}
        self._monitor = monitor
        self._shown: dict[int, Timestep] = {}

    def attach(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._packer = Packer(buffers.layout)
        group, *others = buffers.layout.groups
        self._one_choice_each = group.avail is not None and not others

    def add(self, env: int, game: Game) -> None:
        for other, existing in self.games.items():
            if existing.source is game.source:
                raise ConfigError(
                    f"the factory returned the same object as for env {other}; "
                    "it must build a new game each time that it is called"
                )
        self.games[env] = game

    def remove(self, env: int) -> list[tuple[int, Any]]:
        """Forget an env. Gives the games that should now be closed, with their envs."""
        self._shown.pop(env, None)
        return [(env, self.games.pop(env, None))]

    def reset(
        self, envs: Sequence[int], seeds: Sequence[int | None], options: Sequence[Options]
    ) -> None:
        monitor = self._monitor
        for env, seed, chosen in zip(envs, seeds, options, strict=True):
            monitor.enter(env, Phase.RESET)
            try:
                self._shown[env] = self.games[env].reset(seed, chosen)
                monitor.check_processes(env)
            except Exception as error:
                monitor.raised(env, error)

    def step(self, envs: Selection, acting: np.ndarray) -> None:
        monitor, games, shown = self._monitor, self.games, self._shown
        progress, phase = monitor.progress, int(Phase.STEP)
        for env, actions in zip(envs.ids, self._actions(envs, acting), strict=True):
            progress[0] = env * MARK_STRIDE + phase
            try:
                shown[env] = games[env].step(actions)
            except Exception as error:
                monitor.raised(env, error)
        if monitor.supervised:
            monitor.check_stepped(envs.ids)

    def _actions(self, envs: Selection, acting: np.ndarray) -> list[list[Any]]:
        """Each env's actions in roster order, as values that the game may keep or change."""
        if self._one_choice_each:
            actions = self._buffers.actions[0][envs.at].tolist()
        else:
            actions = self._gather_actions(envs)
        if b"\0" in acting.tobytes():  # not all(), at a tenth of the cost
            for position, index in np.argwhere(~acting).tolist():
                actions[position][index] = None
        return actions

    def _gather_actions(self, envs: Selection) -> list[list[Any]]:
        layout = self._buffers.layout
        by_group = []
        for group in layout.groups:
            space, size = group.spec.action_space, len(group.spec.agents)
            arrays = [array[envs.at] for array in self._buffers.actions[group.actions]]
            columns = [
                array.tolist() if isinstance(leaf.space, spaces.Discrete) else _split(array.copy())
                for leaf, array in zip(group.action_leaves, arrays, strict=True)
            ]
            if children(space) is not None:
                by_group.append(
                    [
                        [nest(space, [column[row][i] for column in columns]) for i in range(size)]
                        for row in range(len(envs.ids))
                    ]
                )
            else:
                by_group.append(columns[0])
        actions = by_group[0]
        if len(by_group) > 1:
            actions = [[None] * layout.num_agents for _ in envs.ids]
            for group, rows in zip(layout.groups, by_group, strict=True):
                for merged, row in zip(actions, rows, strict=True):
                    for index, action in zip(group.spec.indices, row, strict=True):
                        merged[index] = action
        return actions

    def draft(self, envs: Selection, draft: Draft) -> Sequence[Any]:
        """Fill the draft and give each env's info. Raises `SpaceMismatch`."""
        return self._packer.pack(list(map(self._shown.__getitem__, envs.ids)), draft)

    def answer(self, env: int, request: Request) -> Any:
        game = self.games[env]
        return game.render() if request.verb is Verb.RENDER else perform(game.source, request)


def _split(array: np.ndarray) -> list[list[np.ndarray]]:
    if array.ndim == 2:  # iterating would give numpy scalars, which a Box does not contain
        return [[row[i, ...] for i in range(len(row))] for row in array]
    return list(map(list, array))


class SharedBatchedGame:
    """One `BatchedGame` for all of `envs`.

    It writes to arrays of its own, so what it wrote stays, whichever side a step goes to.
    """

    def __init__(
        self, monitor: GameMonitor, game: BatchedGame, envs: Sequence[int], first: int
    ) -> None:
        self.games: dict[int, BatchedGame] = {}
        self.game = game
        self._monitor = monitor
        self._first = first  # the env that owns any processes which the game started
        self._rows = {env: row for row, env in enumerate(sorted(envs))}
        self._infos: dict[int, Any] = {}
        self._attached = False
        self._select = functools.lru_cache(maxsize=256)(self._find_rows)
        self._check_spec(Layout(game.spec, len(envs)))

    @staticmethod
    def _check_spec(layout: Layout) -> None:
        group = layout.groups[0]
        if len(layout.groups) > 1 or group.declared is not group.spec.observation_space:
            raise ConfigError(
                "all agents of a BatchedGame must have the same spaces, "
                "and masks go in out.avail_actions rather than in the observation"
            )

    def attach(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._group = buffers.layout.groups[0]
        self._nest_actions = nester(self._group.spec.action_space)

    def _attach_game(self) -> None:
        layout, group, count = self._buffers.layout, self._group, len(self._rows)
        self._view = view = layout.new_view(count)
        for index in (ALIVE, ACTING) if group.avail is None else (ALIVE, ACTING, group.avail):
            view[index].fill(True)
        results, state = layout.new_results(count), layout.game.state_space
        out = BatchArrays(
            obs=nest(group.spec.observation_space, view[group.obs]),
            state=None if state is None else nest(state, view[layout.state]),
            avail_actions=None if group.avail is None else view[group.avail],
            rewards=results.rewards.astype(np.float64),
            terminated=results.terminated,
            truncated=results.truncated,
            alive=view[ALIVE],
            acting=view[ACTING],
        )
        self._results = [out.rewards, out.terminated, out.truncated]
        self._cleared = [np.zeros_like(array) for array in self._results]
        self.game.attach(out)
        self._attached = True

    def add(self, env: int, game: BatchedGame) -> None:
        self.games[env] = game

    def remove(self, env: int) -> list[tuple[int, Any]]:
        hosted = self.games.pop(env, None) is not None
        return [(self._first, self.game)] if hosted and not self.games else []

    def _find_rows(self, envs: tuple[int, ...]) -> Selection:
        return select(tuple(map(self._rows.__getitem__, envs)))

    def reset(
        self, envs: Sequence[int], seeds: Sequence[int | None], options: Sequence[Options]
    ) -> None:
        self._run(envs, Phase.RESET, self.game.reset, seeds, options)

    def step(self, envs: Selection, acting: np.ndarray) -> None:
        actions = self._nest_actions(take_rows(self._buffers.actions, envs))
        self._run(envs.ids, Phase.STEP, self.game.step, actions)

    def _run(self, envs: Sequence[int], phase: Phase, method: Any, *args: Any) -> None:
        monitor, rows = self._monitor, self._select(tuple(envs))
        monitor.enter(self._first, phase)
        try:
            if not self._attached:
                self._attach_game()
            copy_rows(self._results, rows.at, self._cleared, rows.at)
            infos = method(rows.array, *args)
            self._infos = {} if infos is None else dict(zip(envs, infos, strict=True))
            if monitor.supervised:
                monitor.check_processes(self._first)
        except Exception as error:
            failure = monitor.raised(self._first, error)
            del monitor.failures[self._first]
            monitor.failures.update(dict.fromkeys(envs, failure))
            if failure.kind is FailureKind.FAULT:
                bystander = dataclasses.replace(failure, blamed=False)
                monitor.failures.update(dict.fromkeys(self.games.keys() - envs, bystander))

    def draft(self, envs: Selection, draft: Draft) -> Sequence[Any]:
        rows = self._select(envs.ids).at
        copy_rows(draft.view, ..., self._view, rows)
        copy_rows((draft.rewards, draft.terminated, draft.truncated), ..., self._results, rows)
        draft.survivors.fill(False)
        draft.done.fill(-1)
        return list(map(self._infos.get, envs.ids)) if self._infos else (None,) * len(envs.ids)

    def answer(self, env: int, request: Request) -> Any:
        if request.verb is Verb.RENDER:
            return self.game.render(self._rows[env])
        return perform(self.game, request)

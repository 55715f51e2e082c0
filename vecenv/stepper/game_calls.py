"""The two ways in which a stepper holds its games: an object per env, or one for all.

`reset` and `step` run game code for some envs, and give any failure to the monitor. `show` then
puts what one of them returned in its row of the buffers and in `raw`. Keeping the two loops apart
is much quicker than alternating: a game's code and ours would evict each other from the CPU's
instruction cache at every env.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.core.buffers import Buffers, GroupFields, copy_frame
from vecenv.core.errors import ConfigError
from vecenv.core.failures import FailureCode, FailureKind, Phase
from vecenv.core.field import Field, take_rows
from vecenv.core.game import BatchArrays, BatchedGame
from vecenv.core.layout import ACTING, ALIVE, Layout, zeroed
from vecenv.core.messages import Request, Verb
from vecenv.core.spaces import nest, nester
from vecenv.core.wrappers import perform
from vecenv.stepper.episode_rules import EnvProgress
from vecenv.stepper.monitor import GameMonitor
from vecenv.stepper.packing import Packer, RawStep

_RESET, _STEP = int(Phase.RESET), int(Phase.STEP)


class Games:
    """What both ways have in common. `by_env` lacks the envs that have no game."""

    def __init__(self, monitor: GameMonitor) -> None:
        self.by_env: dict[int, Any] = {}
        self._monitor = monitor

    def attach(self, buffers: Buffers, raw: RawStep) -> None:
        self._buffers = buffers
        self._raw = raw

    def add(self, env: int, game: Any) -> None:
        self.by_env[env] = game

    def remove(self, env: int) -> list[tuple[int, Any]]:
        """Forget an env. Gives the games that should now be closed, with their envs."""
        raise NotImplementedError

    def answer(self, env: int, request: Request) -> Any:
        raise NotImplementedError

    def reset(self, envs: list[EnvProgress], seeds: list[int | None], options: list[Any]) -> None:
        raise NotImplementedError

    def step(self, envs: list[EnvProgress]) -> None:
        raise NotImplementedError

    def show(self, progress: EnvProgress, row: int) -> None:
        """Raises `SpaceMismatch`."""
        raise NotImplementedError


class _ActionReader:
    """Reads one group's actions as values that a game may keep or change."""

    def __init__(self, group: GroupFields) -> None:
        self.group = group
        self._nest = nester(group.layout.spec.action_space)
        self._as_ints = [isinstance(x.space, spaces.Discrete) for x in group.layout.action_leaves]

    def read_into(self, actions: list[Any], progress: EnvProgress) -> None:
        group, env = self.group, progress.env
        for member in range(group.size):
            agent = group.indices[member]
            if not progress.acting[agent]:
                continue
            if group.masks is not None:  # plain `Discrete`
                actions[agent] = group.actions[0].integer(env, member)
            else:
                actions[agent] = self._nest(self._leaves(env, member))

    def _leaves(self, env: int, member: int) -> list[Any]:
        values: list[Any] = []
        for field in self.group.actions:
            if self._as_ints[len(values)]:
                values.append(field.integer(env, member))
            else:
                values.append(field.item(env, member))
        return values


class PerEnvGames(Games):
    """A `Game` for each env."""

    def __init__(self, monitor: GameMonitor) -> None:
        Games.__init__(self, monitor)
        self._sources: dict[int, Any] = {}  # kept, so that no other object gets their ids
        self._env_with_source: dict[int, int] = {}

    def attach(self, buffers: Buffers, raw: RawStep) -> None:
        Games.attach(self, buffers, raw)
        self._packer = Packer(buffers, raw)
        self._readers = [_ActionReader(group) for group in buffers.groups]

    def add(self, env: int, game: Any) -> None:
        source = game.source
        other = self._env_with_source.setdefault(id(source), env)
        if other != env:
            raise ConfigError(
                f"the factory returned the same object as for env {other}; "
                "it must build a new game each time that it is called",
                code=FailureCode.SHARED_GAME,
            )
        self.by_env[env], self._sources[env] = game, source

    def remove(self, env: int) -> list[tuple[int, Any]]:
        if env in self._sources:
            del self._env_with_source[id(self._sources.pop(env))]
        return [(env, self.by_env.pop(env, None))]

    def answer(self, env: int, request: Request) -> Any:
        game = self.by_env[env]
        return game.render() if request.verb is Verb.RENDER else perform(game.source, request)

    def reset(self, envs: list[EnvProgress], seeds: list[int | None], options: list[Any]) -> None:
        for position in range(len(envs)):
            progress = envs[position]
            self._monitor.enter(progress.env, _RESET)
            try:
                progress.timestep = self.by_env[progress.env].reset(
                    seeds[position], options[position]
                )
                if self._monitor.supervised:
                    self._monitor.check_processes(progress.env)
            except Exception as error:
                self._monitor.raised(progress.env, error)

    def step(self, envs: list[EnvProgress]) -> None:
        actions = [self._actions_of(progress) for progress in envs]
        for position in range(len(envs)):
            progress = envs[position]
            self._monitor.mark(progress.env, _STEP)
            try:
                progress.timestep = self.by_env[progress.env].step(actions[position])
            except Exception as error:
                self._monitor.raised(progress.env, error)
        if self._monitor.supervised:
            self._monitor.check_stepped([progress.env for progress in envs])

    def _actions_of(self, progress: EnvProgress) -> list[Any]:
        actions = [None] * self._buffers.num_agents
        for reader in self._readers:
            reader.read_into(actions, progress)
        return actions

    def show(self, progress: EnvProgress, row: int) -> None:
        self._packer.pack(progress.timestep, row)


class SharedBatchedGame(Games):
    """One `BatchedGame` for all of `envs`.

    It writes to arrays of its own, so what it wrote stays, whichever slot a step goes to.
    """

    def __init__(
        self, monitor: GameMonitor, game: BatchedGame, envs: Sequence[int], first: int
    ) -> None:
        Games.__init__(self, monitor)
        self.game = game
        self._first = first  # the env that owns any processes which the game started
        self._instance_of = dict(zip(sorted(envs), range(len(envs)), strict=True))
        self._infos: dict[int, Any] = {}
        self._attached = False
        groups = Layout(game.spec, len(envs)).groups
        if len(groups) > 1 or groups[0].mask_leaf is not None:
            raise ConfigError(
                "all agents of a BatchedGame must have the same spaces, "
                "and masks go in out.avail_actions rather than in the observation"
            )

    def attach(self, buffers: Buffers, raw: RawStep) -> None:
        Games.attach(self, buffers, raw)
        self._nest_actions = nester(buffers.layout.groups[0].spec.action_space)

    def _attach_game(self) -> None:
        layout, count = self._buffers.layout, len(self._instance_of)
        group, state = layout.groups[0], layout.game.state_space
        frame = zeroed(layout.frame_types, count)
        for index in [ALIVE, ACTING] if group.avail is None else [ALIVE, ACTING, group.avail]:
            frame[index].fill(True)
        rewards, terminated, truncated, _ = zeroed(layout.result_types, count)
        out = BatchArrays(
            obs=nest(group.spec.observation_space, frame[group.obs]),
            state=None if state is None else nest(state, frame[layout.state]),
            avail_actions=None if group.avail is None else frame[group.avail],
            rewards=rewards.astype(np.float64),
            terminated=terminated,
            truncated=truncated,
            alive=frame[ALIVE],
            acting=frame[ACTING],
        )
        self._frame = list(map(Field, frame))
        self._results = list(map(Field, (out.rewards, terminated, truncated)))
        self.game.attach(out)
        self._attached = True

    def remove(self, env: int) -> list[tuple[int, Any]]:
        hosted = self.by_env.pop(env, None) is not None
        return [(self._first, self.game)] if hosted and not self.by_env else []

    def answer(self, env: int, request: Request) -> Any:
        if request.verb is Verb.RENDER:
            return self.game.render(self._instance_of[env])
        return perform(self.game, request)

    def reset(self, envs: list[EnvProgress], seeds: list[int | None], options: list[Any]) -> None:
        self._run(
            tuple([progress.env for progress in envs]), _RESET, self.game.reset, (seeds, options)
        )

    def step(self, envs: list[EnvProgress]) -> None:
        ids = tuple([progress.env for progress in envs])
        actions = self._nest_actions(take_rows(self._buffers.actions, ids))
        self._run(ids, _STEP, self.game.step, (actions,))

    def _run(
        self, envs: tuple[int, ...], phase: int, method: Any, arguments: tuple[Any, ...]
    ) -> None:
        monitor = self._monitor
        monitor.enter(self._first, phase)
        try:
            if not self._attached:
                self._attach_game()
            instances = np.empty((1, len(envs)), np.int64)
            holder = Field(instances)
            numbers = holder.longs_at(0)
            for position in range(len(envs)):
                numbers[position] = self._instance_of[envs[position]]
                for field in self._results:
                    field.fill(numbers[position], 0)
            infos = method(instances[0], *arguments)
            self._infos = {} if infos is None else dict(zip(envs, infos, strict=True))
            if monitor.supervised:
                monitor.check_processes(self._first)
        except Exception as error:
            failure = monitor.raised(self._first, error)
            del monitor.failures[self._first]
            monitor.failures.update(dict.fromkeys(envs, failure))
            if failure.kind is FailureKind.FAULT:
                bystander = dataclasses.replace(failure, blamed=False)
                monitor.failures.update(dict.fromkeys(self.by_env.keys() - envs, bystander))

    def show(self, progress: EnvProgress, row: int) -> None:
        instance, raw = self._instance_of[progress.env], self._raw
        copy_frame(self._buffers.frames, row, self._frame, instance)
        raw.reward_field.copy_row(0, self._results[0], instance)
        raw.terminated_field.copy_row(0, self._results[1], instance)
        raw.truncated_field.copy_row(0, self._results[2], instance)
        raw.keeps_survivors, raw.done = False, None
        raw.info = self._infos.get(progress.env) if self._infos else None

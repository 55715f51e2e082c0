# cython: wraparound=False
"""Calls one `BatchedGame` for all of a stepper's envs; see game_calls.py."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.errors import FailureKind, Phase
from vecenv.spec.game import BatchedGame
from vecenv.spec.spaces import nester
from vecenv.supervisor.interrupts import Gate
from vecenv.table.batch_arrays import allocate, check_infos, info_at
from vecenv.table.buffers import Buffers
from vecenv.table.field import Field
from vecenv.table.layout import Layout
from vecenv.worker.episode_rules import EnvProgress
from vecenv.worker.game_calls import Games
from vecenv.worker.global_generators import OwnGenerators
from vecenv.worker.logs import DROPPED_SEED
from vecenv.worker.messages import Request, Verb
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.packing import RawStep
from vecenv.worker.wrappers import perform

_RESET, _STEP = int(Phase.RESET), int(Phase.STEP)
_ONE_STREAM = (
    "the batched game draws from a global generator, so a worker's envs share one random stream, "
    "and a run repeats only with the same num_envs and workers. Give each row a generator of its "
    "own, made from that row's seed"
)


class SharedBatchedGame(Games):
    """The game writes to arrays of its own, so what it wrote stays, whichever slot a step goes to.

    Args:
        envs: Consecutive. The game's row 0 is the first of them.
        owner: The env that owns any processes which the game starts.
    """

    def __init__(
        self,
        monitor: GameMonitor,
        game: BatchedGame,
        envs: Sequence[int],
        owner: int,
        generators: OwnGenerators,
    ) -> None:
        Games.__init__(self, monitor)
        self.game, self.shared_generators = game, generators
        self._has_drawn = False
        self._owner = owner
        self._first_env, self._count = envs[0], len(envs)
        self._keeps_survivors = game.spec.keeps_survivors
        self._out, frame = allocate(game.spec, len(envs))
        self._frame = list(map(Field, frame))
        self._rewards = Field(self._out.rewards)
        self._terminated, self._truncated = Field(self._out.terminated), Field(self._out.truncated)
        self._positions = Field(np.zeros((1, len(envs)), np.int64))  # by row, in `_infos`
        self._infos: Any = None
        self._attached = False

    def attach(self, buffers: Buffers, raw: RawStep) -> None:
        Games.attach(self, buffers, raw)
        own, shown = Layout(self.game.spec, 1).state, buffers.layout.state
        if own != shown:  # the caller has turned the state off
            del self._frame[own]
        self._action_parts = [
            (group.spec.name, nester(group.spec.action_space), group.actions)
            for group in buffers.layout.groups
        ]

    def remove(self, env: int) -> list[tuple[int, Any]]:
        hosted = self.by_env.pop(env, None) is not None
        return [(self._owner, self.game)] if hosted and not self.by_env else []

    def spec_of(self, progress: EnvProgress) -> Any:
        return self.game.spec

    def answer(self, env: int, request: Request) -> Any:
        if request.verb is Verb.RENDER:
            self._give_arrays()
            return self.game.render(env - self._first_env)
        return perform(self.game, request, env - self._first_env)

    def _give_arrays(self) -> None:
        if not self._attached:
            self.game.attach(self._out)
            self._attached = True

    def reset(self, envs: list[EnvProgress], seeds: list[int | None], options: list[Any]) -> None:
        if envs[0].env == self._first_env and seeds[0] is not None:
            self.shared_generators.seed(seeds[0])
            self._has_drawn = False
        self._run(envs, self._rows_of(envs), _RESET, self.game.reset, (seeds, options))

    def step(self, envs: list[EnvProgress]) -> None:
        rows = self._rows_of(envs)
        arrays = [field.array[self._first_env :].take(rows, 0) for field in self._buffers.actions]
        actions = {name: nest(arrays[places]) for name, nest, places in self._action_parts}
        chosen = actions if len(actions) > 1 else actions.popitem()[1]
        self._run(envs, rows, _STEP, self.game.step, (chosen,))

    def _rows_of(self, envs: list[EnvProgress]) -> np.ndarray:
        holder = Field(np.empty((1, len(envs)), np.int64))
        rows, positions = holder.longs_at(0), self._positions.longs_at(0)
        for position in range(len(envs)):
            rows[position] = envs[position].env - self._first_env
            positions[rows[position]] = position
        return holder.array[0]

    def _run(
        self,
        envs: list[EnvProgress],
        rows: Any,
        phase: int,
        method: Any,
        arguments: tuple[Any, ...],
    ) -> None:
        monitor = self._monitor
        monitor.enter(self._owner, phase)
        self.shared_generators.enter()
        try:
            self._give_arrays()
            for field in (self._rewards, self._terminated, self._truncated):
                field.array[rows if len(envs) < self._count else ...] = 0
            with Gate():
                self._infos = method(rows, *arguments)
            if self._infos is not None:
                if not isinstance(self._infos, (list, Mapping)):
                    self._infos = list(self._infos)
                check_infos(self._infos, len(envs))
            if monitor.supervised:
                monitor.check_processes(self._owner)
        except Exception as error:
            self._fail([progress.env for progress in envs], error)
        else:
            self._copy_frames(envs)
        self.shared_generators.leave()
        if self._count > 1 and not self._has_drawn and self.shared_generators.is_drawn():
            self._has_drawn = True
            monitor.notify(self._owner, DROPPED_SEED, _ONE_STREAM)

    def _fail(self, envs: list[int], error: Exception) -> None:
        monitor = self._monitor
        failure = monitor.raised(self._owner, error)
        del monitor.failures[self._owner]
        monitor.failures.update(dict.fromkeys(envs, failure))
        if failure.kind is FailureKind.FAULT:
            bystander = dataclasses.replace(failure, blamed=False)
            monitor.failures.update(dict.fromkeys(self.by_env.keys() - envs, bystander))

    def _copy_frames(self, envs: list[EnvProgress]) -> None:
        """Consecutive envs that go to one slot are copied at once."""
        buffers, start = self._buffers, 0
        while start < len(envs):
            env, count = envs[start].env, 1
            row = buffers.target_row(env)
            while start + count < len(envs):
                if buffers.target_row(envs[start + count].env) != row + count:
                    break
                count += 1
            for place in range(len(self._frame)):
                buffers.frames[place].copy_rows(
                    row, self._frame[place], env - self._first_env, count
                )
            start += count

    def show(self, progress: EnvProgress, row: int) -> None:
        raw, own = self._raw, progress.env - self._first_env
        raw.rewards = self._rewards.doubles_at(own)
        raw.terminated = self._terminated.bytes_at(own)
        raw.truncated = self._truncated.bytes_at(own)
        raw.keeps_survivors, raw.done = self._keeps_survivors, None

    def info_of(self, progress: EnvProgress) -> Any:
        if self._infos is None:
            return None
        return info_at(self._infos, self._positions.integer(0, progress.env - self._first_env))

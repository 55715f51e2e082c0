# cython: wraparound=False
"""How a stepper calls its games: an object per env here, and one for all in batched_calls.py.

`reset` and `step` run game code for some envs, and give any failure to the monitor. `show` then
puts what one of them returned in its row of the buffers and in `raw`. Keeping the two loops apart
is much quicker than alternating: a game's code and ours would evict each other from the CPU's
instruction cache at every env.
"""

from __future__ import annotations

from typing import Any

from gymnasium import spaces

from vecenv.errors import ConfigError, FailureCode, Phase
from vecenv.spec.spaces import nester
from vecenv.supervisor.interrupts import Gate
from vecenv.table.buffers import Buffers, GroupFields
from vecenv.worker.episode_rules import EnvProgress
from vecenv.worker.global_generators import OwnGenerators
from vecenv.worker.messages import Request, Verb
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.packing import Packer, RawStep
from vecenv.worker.shared_games import parts_of
from vecenv.worker.wrappers import perform

_RESET, _STEP = int(Phase.RESET), int(Phase.STEP)


class Games:
    """What both ways have in common. `by_env` lacks the envs that have no game.

    Attributes:
        generators: By env, its game's states of the global generators.
    """

    def __init__(self, monitor: GameMonitor) -> None:
        self.by_env: dict[int, Any] = {}
        self.generators: dict[int, OwnGenerators] = {}
        self._monitor = monitor

    def attach(self, buffers: Buffers, raw: RawStep) -> None:
        self._buffers = buffers
        self._raw = raw

    def add(self, env: int, game: Any, generators: OwnGenerators) -> None:
        self.by_env[env], self.generators[env] = game, generators

    def remove(self, env: int) -> list[tuple[int, Any]]:
        """Forget an env. Gives the games that should now be closed, with their envs."""
        raise NotImplementedError

    def spec_of(self, progress: EnvProgress) -> Any:
        return self.by_env[progress.env].spec

    def answer(self, env: int, request: Request) -> Any:
        raise NotImplementedError

    def reset(self, envs: list[EnvProgress], seeds: list[int | None], options: list[Any]) -> None:
        raise NotImplementedError

    def step(self, envs: list[EnvProgress]) -> None:
        raise NotImplementedError

    def show(self, progress: EnvProgress, row: int) -> None:
        """Raises `SpaceMismatch`."""
        raise NotImplementedError

    def info_of(self, progress: EnvProgress) -> Any:
        """After `show`. Most steps' infos are never asked for."""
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
        self._parts: dict[int, list[Any]] = {}  # kept, so that no other object gets their ids
        self._env_with_part: dict[int, int] = {}

    def attach(self, buffers: Buffers, raw: RawStep) -> None:
        Games.attach(self, buffers, raw)
        self._packer = Packer(buffers, raw)
        self._readers = [_ActionReader(group) for group in buffers.groups]

    def add(self, env: int, game: Any, generators: OwnGenerators) -> None:
        parts = parts_of(game)
        for part in parts:
            if (other := self._env_with_part.get(id(part), env)) != env:
                raise ConfigError(
                    f"the factory returned the same object as for env {other}, a "
                    f"{type(part).__name__}; it must build a new game each time that it is called",
                    code=FailureCode.SHARED_GAME,
                )
        self._env_with_part.update(dict.fromkeys(map(id, parts), env))
        self._parts[env] = parts
        Games.add(self, env, game, generators)

    def remove(self, env: int) -> list[tuple[int, Any]]:
        for part in self._parts.pop(env, ()):
            del self._env_with_part[id(part)]
        return [(env, self.by_env.pop(env, None))]

    def answer(self, env: int, request: Request) -> Any:
        game = self.by_env[env]
        return game.render() if request.verb is Verb.RENDER else perform(game, request)

    def reset(self, envs: list[EnvProgress], seeds: list[int | None], options: list[Any]) -> None:
        for position in range(len(envs)):
            progress = envs[position]
            self._monitor.enter(progress.env, _RESET)
            try:
                with Gate():
                    progress.timestep = self._reset(
                        progress.env, seeds[position], options[position]
                    )
                if self._monitor.supervised:
                    self._monitor.check_processes(progress.env)
            except Exception as error:
                self._monitor.raised(progress.env, error)

    def _reset(self, env: int, seed: int | None, options: Any) -> Any:
        generators = self.generators[env]
        if seed is not None:
            generators.seed(seed)
        generators.enter()
        try:
            return self.by_env[env].reset(seed, options)
        finally:
            generators.leave()

    def step(self, envs: list[EnvProgress]) -> None:
        actions = [self._actions_of(progress) for progress in envs]
        with Gate():
            for position in range(len(envs)):
                progress = envs[position]
                self._monitor.mark(progress.env, _STEP)
                generators = self.generators[progress.env]
                generators.enter()
                try:
                    progress.timestep = self.by_env[progress.env].step(actions[position])
                except Exception as error:
                    self._monitor.raised(progress.env, error)
                generators.leave()
        if self._monitor.supervised:
            self._monitor.check_stepped([progress.env for progress in envs])

    def _actions_of(self, progress: EnvProgress) -> list[Any]:
        actions = [None] * self._buffers.num_agents
        for reader in self._readers:
            reader.read_into(actions, progress)
        return actions

    def show(self, progress: EnvProgress, row: int) -> None:
        self._packer.pack(progress.timestep, row)

    def info_of(self, progress: EnvProgress) -> Any:
        return self._raw.info

"""What the runner and a stepper say to each other. Arrays are not in it: they are in the buffers.

An env has at most one command outstanding, and each env in a command is answered exactly once,
by a reply that lists it. A failure that strikes an idle env is the answer to its next command.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vecenv.core.family import Family
from vecenv.core.game import BatchedGame, Game, GameSpec
from vecenv.core.spec import Autoreset, InfoPolicy
from vecenv.core.stats import Episode

Builder = Callable[[int], Game | BatchedGame]


class Phase(enum.IntEnum):
    """What a stepper is doing for an env, which decides the deadline."""

    IDLE = 0
    START = 1
    RESET = 2
    STEP = 3
    CALL = 4
    CLOSE = 5


@dataclass(frozen=True)
class StepperConfig:
    """The settings that a stepper and its host work by."""

    num_envs: int
    autoreset: Autoreset
    infos: InfoPolicy
    family: Family | None
    max_episode_steps: int | None
    restart_on_error: bool
    start_timeout_s: float | None
    reset_timeout_s: float | None
    step_timeout_s: float | None
    close_timeout_s: float
    recycle_after_episodes: int | None
    recycle_above_mb: float | None

    def timeout_s(self, phase: Phase) -> float | None:
        if phase is Phase.START:
            return self.start_timeout_s
        if phase is Phase.STEP:
            return self.step_timeout_s
        if phase is Phase.CLOSE:
            return self.close_timeout_s
        return self.reset_timeout_s


class Start(NamedTuple):
    """Build these envs' games, then give them the attributes that the caller had set."""

    env_ids: tuple[int, ...]
    seeds: Sequence[int]
    attributes: Sequence[Mapping[str, Any]]


class Reset(NamedTuple):
    """Begin episodes and write their first views to `rows`. Results are left alone."""

    env_ids: tuple[int, ...]
    rows: tuple[int, ...]
    seeds: Sequence[int | None]
    options: Sequence[Mapping[str, Any] | None]


class Step(NamedTuple):
    """Play the actions that are in the buffers; write the results, and the views to `rows`."""

    env_ids: tuple[int, ...]
    rows: tuple[int, ...]


class Verb(str, enum.Enum):
    CALL = "call"
    GET = "get"
    SET = "set"
    RENDER = "render"


class Request(NamedTuple):
    verb: Verb
    name: str = ""
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] | None = None


class Call(NamedTuple):
    """Reach the game objects, with one request for each env."""

    env_ids: tuple[int, ...]
    requests: Sequence[Request]


# After `env_ids`, every field of a command has one entry per env, in ascending order of env.
Command = Start | Reset | Step | Call

PHASES: dict[type, Phase] = {
    Start: Phase.START,
    Reset: Phase.RESET,
    Step: Phase.STEP,
    Call: Phase.CALL,
}


def subset(command: Any, positions: Sequence[int]) -> Any:
    """The same command for only the envs at `positions`."""
    return type(command)(*[tuple([column[i] for i in positions]) for column in command])


def partition(env_ids: Sequence[int], hosts: int) -> list[Sequence[int]]:
    """Deal envs into consecutive runs whose lengths differ by at most one."""
    edges = [len(env_ids) * host // hosts for host in range(hosts + 1)]
    return [env_ids[start:stop] for start, stop in itertools.pairwise(edges)]


class FailureKind(enum.Enum):
    ERROR = "error"  # the caller's to handle; the game, if it was built, is still there
    FAULT = "fault"  # the game is gone, and its episode with it
    RECYCLED = "worn"  # the game was closed between episodes, to be built anew in another worker
    UNBUILT = "unbuilt"  # there is no game, because its constructor raised


@dataclass(frozen=True)
class Failure:
    """Why an env's command was not carried out.

    Attributes:
        cause: One line.
        blamed: False for an env that only shared its process with the one that failed.
    """

    kind: FailureKind
    phase: Phase
    cause: str = ""
    detail: str = ""
    blamed: bool = True


@dataclass
class Reply:
    """The answer for `env_ids`. The dicts are keyed by env, and all empty after an ordinary step.

    Attributes:
        infos: From steps. `reset_infos` are from resets of any kind.
        values: The results of a `Call`.
    """

    env_ids: tuple[int, ...]
    failures: dict[int, Failure] = field(default_factory=dict)
    episodes: dict[int, Episode] = field(default_factory=dict)
    infos: dict[int, Any] = field(default_factory=dict)
    reset_infos: dict[int, Any] = field(default_factory=dict)
    specs: dict[int, GameSpec] = field(default_factory=dict)
    values: dict[int, Any] = field(default_factory=dict)

    @property
    def ordinary(self) -> bool:
        return not (
            self.failures
            or self.episodes
            or self.infos
            or self.reset_infos
            or self.specs
            or self.values
        )

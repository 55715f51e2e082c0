"""What the runner and a stepper say to each other. Arrays are not in it: they are in the buffers.

An env has at most one command outstanding, and each env in a command is answered exactly once,
by a reply that lists it. A failure that strikes an idle env is the answer to its next command.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from vecenv.errors import Phase
from vecenv.spec.family import Family
from vecenv.spec.game import BatchedGame, Game
from vecenv.spec.groups import Autoreset, InfoPolicy

Builder = Callable[[int], Game | BatchedGame]


@dataclass(frozen=True)
class StepperConfig:
    """The settings that a stepper and its host work by.

    Attributes:
        games_per_env: Above 1, what commands call envs are the instances of runner/instances.py,
            so many in a row for each of the caller's envs.
        journal: An automatic reset gets the seed that follows the last one's; see `episode_seed`.
        in_process: The stepper runs in the caller's process.
        first_env: What its first game is told that its env's id is.
        max_batch_bytes: A server's limit on the frames, results and actions of one step.
    """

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
    state: bool
    log_levels: Mapping[str, int]
    games_per_env: int = 1
    journal: bool = False
    check_finite: bool = False
    in_process: bool = False
    first_env: int = 0
    max_batch_bytes: float = math.inf

    def callers_env(self, env: int) -> int:
        return self.first_env + env // self.games_per_env

    def timeout_s(self, phase: Phase) -> float | None:
        if phase is Phase.START:
            return self.start_timeout_s
        if phase is Phase.STEP:
            return self.step_timeout_s
        if phase is Phase.CLOSE:
            return self.close_timeout_s
        return self.reset_timeout_s


class Start(NamedTuple):
    """Build these envs' games, then give them the attributes that the caller had set.

    Attributes:
        apart: Empty, or for each env whether others go on meanwhile, and must not be held up.
    """

    env_ids: tuple[int, ...]
    seeds: Sequence[int]
    attributes: Sequence[Mapping[str, Any]]
    apart: Sequence[bool] = ()


class Reset(NamedTuple):
    """Begin episodes and write their first frames to the target slots. Results are left alone."""

    env_ids: tuple[int, ...]
    seeds: Sequence[int | None]
    options: Sequence[Mapping[str, Any] | None]


class Step(NamedTuple):
    """Play the actions in the buffers. Write the results, and the frames to the target slots."""

    env_ids: tuple[int, ...]


class Verb(str, enum.Enum):
    """What a `Request` does."""

    CALL = "call"
    GET = "get"
    SET = "set"
    RENDER = "render"


class Request(NamedTuple):
    """One use of a game object's method or attribute."""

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
    return type(command)(*[tuple([each[i] for i in positions if each]) for each in command])


def joined(commands: Sequence[Any]) -> Any:
    """Commands of one kind, in ascending order of env, as one."""
    fields = zip(*commands, strict=True)
    return type(commands[0])(*[tuple(itertools.chain(*entries)) for entries in fields])


def partition(env_ids: Sequence[int], hosts: int) -> list[Sequence[int]]:
    """Deal envs into consecutive runs whose lengths differ by at most one."""
    edges = [len(env_ids) * host // hosts for host in range(hosts + 1)]
    return [env_ids[start:stop] for start, stop in itertools.pairwise(edges)]

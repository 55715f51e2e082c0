"""What can go wrong: why a command to a game failed, and every exception that vecenv raises."""

from __future__ import annotations

import dataclasses
import enum
import importlib
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import TypeVar


class Phase(enum.IntEnum):
    """What a stepper is doing for an env, which decides the deadline."""

    IDLE = 0
    START = 1
    RESET = 2
    STEP = 3
    CALL = 4
    CLOSE = 5


class FailureKind(enum.Enum):
    """What has become of the game. The values are those on the wire."""

    ERROR = "error"  # the caller's to handle; the game, if it was built, is still there
    FAULT = "fault"  # the game is gone, and its episode with it
    RECYCLED = "worn"  # the game was closed between episodes, to be built anew in another worker
    UNBUILT = "unbuilt"  # there is no game, because its constructor raised


class FailureCode(enum.Enum):
    """What went wrong, for code that must tell failures apart. The values are those on the wire."""

    OTHER = "other"
    RAISED = "raised"  # game code raised an exception that has no code below
    NO_ATTRIBUTE = "no-attribute"  # it raised AttributeError
    MISSING_ARGUMENT = "missing-argument"  # its factory needs an option that was not given
    UNUSABLE = "unusable"  # vecenv refuses the game or its options, or a package is missing
    PROBE = "probe"  # vecenv could not find out what the game is or has; the message stands alone
    SPACE_MISMATCH = "space-mismatch"
    EMPTY_MASK = "empty-mask"
    MISSING_AGENT = "missing-agent"
    SHARED_GAME = "shared-game"
    CROWDED = "crowded"  # its process has a game that can bear no other
    BATCHED = "batched"  # a batched game cannot have standbys
    CLOSE_RAISED = "close-raised"
    LEFT_RUNNING = "left-running"  # a program, by the game's close
    FIXED_SETTING = "fixed-setting"  # an engine would never read the attribute
    TOO_LARGE = "too-large"  # a batch of such games would be past a limit
    NOT_FINITE = "not-finite"
    INTERRUPTED = "interrupted"  # in the caller's own thread


@dataclass(frozen=True)
class Failure:
    """One env's failure.

    Attributes:
        cause: One line.
        detail: The traceback, stack or end of the log, as far as known.
        blamed: False for an env that only shared its process with the one that failed.
        has_neighbours: Its worker lives on, and has other games.
        is_final: A standby has met it twice with one seed, so that seed is not tried again.
        fact: The heart of `cause`, without its context or remedy. Empty where that is all of it.
        exception: What the game raised, if it runs in the caller's process.
        trace, advice: The file that its episode was saved to, and the line on how to replay that.
    """

    kind: FailureKind
    phase: Phase
    cause: str = ""
    detail: str = ""
    blamed: bool = True
    code: FailureCode = FailureCode.OTHER
    fact: str = ""
    has_neighbours: bool = False
    is_final: bool = False
    exception: Exception | None = field(default=None, compare=False, repr=False)
    trace: str | None = None
    advice: str = ""

    @property
    def loses_game(self) -> bool:
        """Whether the env needs a `Start` after this."""
        return self.kind is not FailureKind.ERROR or self.phase is Phase.START

    @property
    def struck_a_call(self) -> bool:
        """Whether the game was lost inside a call of its own, which may have had its effect."""
        return self.kind is FailureKind.FAULT and self.phase is Phase.CALL and self.blamed


class LostGames(dict[int, Failure]):
    """Why some envs have no game. Each reason waits to be the answer to its env's next command."""

    def report(self, envs: Iterable[int], phase: Phase) -> dict[int, Failure]:
        return {env: self.pop(env, Failure(FailureKind.UNBUILT, phase)) for env in envs}


class VecEnvError(Exception):
    """The base of every vecenv error."""


class ConfigError(VecEnvError, ValueError):
    """An argument, a game's name or a game's spaces cannot be used."""

    def __init__(self, *args: object, code: FailureCode = FailureCode.UNUSABLE) -> None:
        super().__init__(*args)
        self.code = code


class MissingPackageError(VecEnvError, ImportError):
    """An optional package or binary is not installed. The text says how to get it."""


class ActionError(VecEnvError, ValueError):
    """The actions were refused before any env stepped. The runner stays usable."""


class GroupError(VecEnvError, ValueError):
    """One array or space was asked for, but the agents form several groups.

    Read each group's own from `groups`, or pass `pad=True` to `make`.
    """


class GameError(VecEnvError):
    """Game code raised, or returned data that does not fit its spaces.

    The message holds the game's own traceback.

    Attributes:
        env_id: The env whose game failed, or `None` if no single env is known.
        trace: The path of the episode's trace if `journal` names a folder, and otherwise `None`.
    """

    trace: str | None = None

    def __init__(
        self, message: str, env_id: int | None = None, *, failure: Failure | None = None
    ) -> None:
        super().__init__(message)
        self.env_id = env_id
        self.failure = failure


class GameFault(VecEnvError):
    """Raised by a game to say that its process is dead, hung or unreachable.

    The runner does not pass it on: it closes that game, builds another and reports a fault.
    """


class RestartLimitError(VecEnvError):
    """A game kept failing after `max_restarts` restarts in a row. Its runner has been closed.

    Attributes:
        env_id: The env whose game failed, or `None` from a `Supervisor` outside a runner.
        trace: The path of the episode's trace if `journal` names a folder, and otherwise `None`.
    """

    trace: str | None = None

    def __init__(
        self, message: str, env_id: int | None = None, *, failure: Failure | None = None
    ) -> None:
        super().__init__(message)
        self.env_id = env_id
        self.failure = failure


Error = TypeVar("Error", GameError, RestartLimitError)


class AlreadySteppingError(VecEnvError):
    """An env was asked for something while its last step has not been received."""


class NotSteppingError(VecEnvError):
    """A call came out of order.

    There is no step to wait for, an env needs a reset first, or the runner is closed or belongs to
    the process from which this one was forked.
    """


class ServiceError(VecEnvError, ConnectionError):
    """A server cannot be reached, turns the client away, or sends what cannot be read."""


def explained(kind: type[Error], message: str, env: int, failure: Failure) -> Error:
    """The error that tells the caller of an env's failure."""
    # Without the exception, which may not survive pickling.
    error = kind(
        "\n".join(filter(None, [message, failure.detail.rstrip(), failure.advice])),
        env,
        failure=dataclasses.replace(failure, exception=None),
    )
    error.trace = failure.trace
    if failure.exception is not None:
        error.__cause__ = failure.exception
    return error


def pip_install(arguments: str) -> str:
    """The command that installs packages for this interpreter, whichever `pip` is on the path.

    Name the packages themselves, never an extra of vecenv's: an index may have a stranger's package
    under that name.
    """
    return f"{shlex.quote(sys.executable)} -m pip install {arguments}"


def require(module: str, remedy: str) -> ModuleType:
    """Import an optional module, or say how to get it (`remedy` is usually a pip command)."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingPackageError(f"cannot import {module} ({error}); {remedy}") from error

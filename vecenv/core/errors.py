"""Every exception that vecenv raises."""

from __future__ import annotations

import dataclasses
import importlib
import shlex
import sys
from types import ModuleType
from typing import TypeVar

from vecenv.core.failures import Failure, FailureCode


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

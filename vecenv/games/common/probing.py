"""Says so when vecenv's own questions to a game fail, since the game may play well without them."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from gymnasium import Space

from vecenv.errors import ConfigError, FailureCode, GameFault, MissingPackageError
from vecenv.spec.conversion import SpaceMismatch, convert, describe_value
from vecenv.spec.spaces import format_path, from_gym, leaves, pick
from vecenv.spec.wrappers import owner
from vecenv.supervisor.env_context import wants_state

WITHOUT_STATE = "To play without the state, pass state=False to make()"
FOR_THE_STATE = f"to learn the shape of its state. {WITHOUT_STATE}"


class EarlyResetError(ConfigError):
    """A game raised in the reset that it got as it was built. Another would fare no better."""


@contextlib.contextmanager
def resetting_early(why: str) -> Iterator[None]:
    try:
        yield
    except (GameFault, MissingPackageError):
        raise
    except Exception as error:
        raise EarlyResetError(
            f"the game raised in reset: {_one_line(traceback.format_exception_only(error)[0])}. "
            f"vecenv reset it as it was built, {why}",
            code=FailureCode.PROBE,
        ) from error


def _one_line(problem: str) -> str:
    return problem.partition("\n")[0].rstrip(".")


@contextlib.contextmanager
def probing(attempt: str, remedy: str) -> Iterator[None]:
    """Turn what goes wrong into one line that begins "vecenv could not `attempt`"."""
    try:
        yield
    except (GameFault, MissingPackageError):
        raise
    except Exception as error:
        if not isinstance(error, ConfigError):
            problem = traceback.format_exception_only(error)[0]
        elif error.code is FailureCode.UNUSABLE:
            problem = str(error)
        else:
            raise
        message = f"vecenv could not {attempt}: {_one_line(problem)}. {remedy}"
        raise ConfigError(message, code=FailureCode.PROBE) from error


def probing_state(env: Any) -> contextlib.AbstractContextManager[None]:
    name = type(getattr(env, "unwrapped", env)).__name__
    return probing(f"find out what state {name} has", WITHOUT_STATE)


def declared_state(env: Any) -> tuple[Callable[[], Any] | None, Space[Any] | None]:
    """The env's `state` method and `state_space`, if it has both and they are wanted."""
    if not wants_state():
        return None, None
    with probing_state(env):
        try:
            method = getattr(owner(env, "state"), "state", None)
            holder = owner(env, "state_space") if callable(method) else None
            space = getattr(holder, "state_space", None)
        except NotImplementedError:
            space = None
        return (None, None) if space is None else (method, from_gym(space))


def check_state(state: Any, space: Space[Any]) -> None:
    """Refuse a state that does not fit its space."""
    try:
        for leaf in leaves(space):
            what = f"the state{format_path(leaf.path)}"
            try:
                part = pick(state, leaf.path)
            except (LookupError, TypeError):
                raise SpaceMismatch(f"{what} is missing from {describe_value(state)}") from None
            if not leaf.dtype.hasobject:
                convert(part, leaf.shape, leaf.dtype, what)
    except SpaceMismatch as mismatch:
        raise ConfigError(
            f"vecenv asked the game for its state, which does not fit its state_space: {mismatch}. "
            f"{WITHOUT_STATE}",
            code=FailureCode.PROBE,
        ) from None

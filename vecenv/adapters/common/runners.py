"""What adapters share in their use of a runner: checks of it, guards around it, and its games."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from vecenv.errors import ConfigError, GroupError, VecEnvError
from vecenv.hosts.inline import InlineHost
from vecenv.runner.padding import Padding
from vecenv.runner.runner import Runner, engine_of
from vecenv.runner.states import SAME_STEP
from vecenv.spec.groups import GroupSpec, group_agents
from vecenv.spec.nested import map_arrays
from vecenv.supervisor.interrupts import Hold
from vecenv.worker.commands import Request, Verb

Method = TypeVar("Method", bound=Callable[..., Any])


def require_runner(envs: object) -> None:
    if not isinstance(envs, Runner):
        raise ConfigError(
            f"wrap() takes a runner, which is what vecenv.make() returns, "
            f"not a {type(envs).__name__}"
        )


def check_runner(envs: Runner, trainer: str) -> None:
    """Refuse a runner whose data the trainer's convention cannot hold."""
    require_runner(envs)
    if len(envs.spec.groups) > 1:
        raise GroupError(
            f"{trainer} needs the same spaces for all agents, but they form the groups "
            f"{list(envs.spec.groups)}; pass pad=True to make()"
        )


@contextlib.contextmanager
def closed_on_error(runner: Runner) -> Iterator[None]:
    """For an adapter that makes its own runner: if it fails, nobody else can close that."""
    try:
        yield
    except BaseException:
        runner.close()
        raise


def all_or_reset(method: Method) -> Method:
    """Decorate an adapter's method that steps or resets the envs of its `runner`.

    Signals wait, as they do in the runner's own calls. If one keeps the results from the caller,
    every env needs a reset.
    """

    @functools.wraps(method)
    def guarded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        engine = engine_of(self.runner)
        engine.guard.settle()
        with Hold():
            before = engine.version
            try:
                result = method(self, *args, **kwargs)
            except VecEnvError:  # the runner has already marked the envs that need a reset
                raise
            except BaseException:
                if engine.version != before:
                    engine.guard.unfinished = engine.everyone
                raise
            engine.guard.unfinished = engine.everyone
        engine.guard.unfinished = None
        return result

    return cast(Method, guarded)


def step_async_in_same_step(envs: Runner, actions: Any) -> None:
    engine = engine_of(envs)
    engine.send(actions, engine.everyone, SAME_STEP)


def owned(envs: Runner, value: Any) -> Any:
    """A batch's arrays, or copies if the runner has only lent them."""
    return value if engine_of(envs).settings.copy else map_arrays(np.copy, value)


def own_groups(envs: Runner) -> dict[int, list[GroupSpec]]:
    """Return the groups of each env whose spaces have other bounds than the first env's."""
    found = {}
    for env, game in engine_of(envs).envs.specs.unlike.items():
        groups = group_agents(game)
        if len(envs.spec.groups) == 1 < len(groups):
            groups = [Padding(groups, game).group]
        found[env] = groups
    return found


def game_objects(envs: Runner) -> list[Any] | None:
    """Return what the factories returned, or `None` if the games run in other processes."""
    engine = engine_of(envs)
    is_inline = isinstance(engine.host, InlineHost)
    return engine.ask(engine.everyone, Request(Verb.SOURCE)) if is_inline else None

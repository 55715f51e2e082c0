"""What the trainers' adapters need of a runner, in order to act as the classes they replace."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from vecenv.errors import VecEnvError
from vecenv.hosts.inline import InlineBackend
from vecenv.runner import control
from vecenv.runner.batch import Batch
from vecenv.runner.padding import Padding
from vecenv.runner.runner import Runner
from vecenv.spec.groups import GroupSpec, InfoPolicy, group_agents
from vecenv.spec.seeding import Seed
from vecenv.supervisor.interrupts import Hold
from vecenv.worker.messages import Request, Verb
from vecenv.worker.own_requests import KEEP_INFOS, OPTIONS, SOURCE

logger = logging.getLogger("vecenv")

Method = TypeVar("Method", bound=Callable[..., Any])
Result = TypeVar("Result")


def all_or_reset(method: Method) -> Method:
    """Decorate an adapter's method that steps or resets the envs of its `runner`.

    Signals wait, as they do in the runner's own calls. If one keeps the results from the caller,
    every env needs a reset.
    """

    @functools.wraps(method)
    def guarded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        envs: Runner = self.runner
        guard, presenter = envs._guard, envs._presenter
        guard.settle()
        with Hold():
            before = presenter.version
            try:
                result = method(self, *args, **kwargs)
            except VecEnvError:  # the runner has already marked the envs that need a reset
                raise
            except BaseException:
                if presenter.version != before:
                    guard.unfinished = envs._everyone
                raise
            guard.unfinished = envs._everyone
        guard.unfinished = None
        return result

    return cast(Method, guarded)


def start_reset(envs: Runner, seed: Seed, options: Any, ids: Sequence[int]) -> Callable[[], Batch]:
    """Start a reset, and return the function that waits for its batch."""
    with envs._guard.call():
        finish = envs._start_reset(envs._idle(ids), seed, options)
    return functools.partial(_finish, envs, finish)


def start_call(envs: Runner, request: Request) -> Callable[[], list[Any]]:
    """Send a request to every env, and return the function that waits for the answers."""
    with envs._guard.call():
        finish = envs._start_call(envs._idle(None), request)
    return functools.partial(_finish, envs, finish)


def _finish(envs: Runner, finish: Callable[[], Result]) -> Result:
    with envs._guard.call():
        envs._scheduler.check_open()
        result = finish()
    envs._guard.unfinished = None
    return result


def answer_within(envs: Runner, timeout_s: float) -> bool:
    """Wait for whatever is under way, and return False if time is up first."""
    with envs._guard.call():
        envs._scheduler.check_open()
        return envs._scheduler.answer_within(envs._everyone, max(timeout_s, 0.0))


def try_asking(envs: Runner, request: Request, ids: Sequence[int] | None = None) -> Any:
    """The answers to one of vecenv's own requests, or `None` from a server that refuses it."""
    return envs._try_asking(ids, request)


def keep_every_info(envs: Runner, *, even_if_declined: bool = False) -> None:
    """Turn to `infos="all"`, unless the caller of `make` has chosen otherwise."""
    if envs.infos is InfoPolicy.ALL or (envs._chose_infos and not even_if_declined):
        return
    control.cancel_pending(envs)
    if try_asking(envs, Request(Verb.SET, KEEP_INFOS, (True,))) is None:
        logger.warning('this older server sends every info only if connect() gets infos="all"')
    else:
        envs.infos = InfoPolicy.ALL


def forget_calls(envs: Runner, env: int) -> None:
    """Keep an adapter's own questions out of the calls that a fault's cause names."""
    envs._scheduler.states[env].other_calls.clear()


def has_options(envs: Runner, env: int) -> bool:
    """Whether an earlier reset has left options for the env's later ones."""
    return bool(envs._scheduler.states[env].options)


def forget_options(envs: Runner, ids: Sequence[int]) -> None:
    """Later resets of these envs get no options."""
    for env in ids:
        envs._scheduler.states[env].options = None
    # An env that needs a reset will get its options with that reset.
    playing = [env for env in ids if not control.status(envs, env).needs_reset]
    if playing and try_asking(envs, Request(Verb.CALL, OPTIONS, (None,)), playing) is None:
        logger.warning("this older server goes on using a reset's options for automatic resets")


def own_groups(envs: Runner) -> dict[int, list[GroupSpec]]:
    """Return the groups of each env whose spaces have other bounds than the first env's."""
    found = {}
    for env, game in envs._scheduler.unlike_specs.items():
        groups = group_agents(game)
        if len(envs.spec.groups) == 1 < len(groups):
            groups = [Padding(groups, game).group]
        found[env] = groups
    return found


def game_objects(envs: Runner) -> list[Any] | None:
    """Return what the factories returned, or `None` if the games run in other processes."""
    is_inline = isinstance(envs._backend, InlineBackend)
    return envs._ask(None, Request(Verb.CALL, SOURCE)) if is_inline else None

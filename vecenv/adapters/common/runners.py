"""Refuses a runner that a trainer cannot use, and closes one whose adapter cannot be built."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from vecenv.errors import ConfigError, GroupError
from vecenv.runner.runner import Runner
from vecenv.spec.groups import Autoreset


def require_runner(envs: object) -> None:
    if not isinstance(envs, Runner):
        raise ConfigError(
            f"wrap() takes a runner, which is what vecenv.make() returns, "
            f"not a {type(envs).__name__}"
        )


def check_runner(envs: Runner, trainer: str, *, resets_itself: bool = False) -> None:
    """Refuse a runner whose data the trainer's convention cannot hold."""
    require_runner(envs)
    if len(envs.spec.groups) > 1:
        raise GroupError(
            f"{trainer} needs the same spaces for all agents, but they form the groups "
            f"{list(envs.spec.groups)}; pass pad=True to make()"
        )
    if envs.autoreset is Autoreset.DISABLED and not resets_itself:
        raise ConfigError(
            f"{trainer} never resets an env whose episode has ended, so it cannot work with "
            "autoreset='disabled'; leave that argument of make() out"
        )


@contextlib.contextmanager
def closed_on_error(runner: Runner) -> Iterator[None]:
    """For an adapter that makes its own runner: if it fails, nobody else can close that."""
    try:
        yield
    except BaseException:
        runner.close()
        raise

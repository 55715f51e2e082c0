"""Lets an episode log follow what a runner counts."""

from __future__ import annotations

from collections.abc import Callable

from vecenv.core.stats import Episode, Fault, as_episode
from vecenv.runner.runner import Runner


def watchers(envs: Runner) -> list[Callable[[Fault | None], None]]:
    """The recorder's own list, to add to and remove from."""
    return envs._recorder.watchers


def latest_episodes(envs: Runner) -> list[Episode]:
    """Unlike `stats.episodes`, this does not make the runner build an object for each later one."""
    return list(map(as_episode, envs._recorder.recent))

# cython: auto_pickle=True
"""A stepper's answer to a command; see messages.py."""

from __future__ import annotations

from typing import Any

from vecenv.errors import Failure
from vecenv.spec.game import GameSpec
from vecenv.table.tally import EpisodeRecord

NO_ENV = -1


class Reply:
    """The answer for `env_ids`. The dicts are keyed by env, and all empty after an ordinary step.

    Attributes:
        infos: From steps. `reset_infos` are from resets of any kind.
        specs, values: The results of a `Start` and of a `Call`.
        logs: Lists of log entries. A reply for no env at all may have some, under `NO_ENV`.
        objects: The values of new tickets; see runner/objects.py.
    """

    def __init__(
        self,
        env_ids: tuple[int, ...],
        failures: dict[int, Failure] | None = None,
        episodes: dict[int, EpisodeRecord] | None = None,
        infos: dict[int, Any] | None = None,
        reset_infos: dict[int, Any] | None = None,
        specs: dict[int, GameSpec] | None = None,
        values: dict[int, Any] | None = None,
        logs: dict[int, list[dict[str, Any]]] | None = None,
        objects: dict[int, dict[int, Any]] | None = None,
    ) -> None:
        self.env_ids = env_ids
        self.failures = failures or {}
        self.episodes = episodes or {}
        self.infos = infos or {}
        self.reset_infos = reset_infos or {}
        self.specs = specs or {}
        self.values = values or {}
        self.logs = logs or {}
        self.objects = objects or {}

    def news(self) -> tuple[dict[int, Any], ...]:
        """The dicts, in the constructor's order."""
        rare = self.specs, self.values, self.logs, self.objects
        return self.failures, self.episodes, self.infos, self.reset_infos, *rare

    def part(self, envs: tuple[int, ...]) -> Reply:
        news = [{env: each[env] for env in envs if env in each} for each in self.news()]
        return Reply(envs, *news)

    def is_ordinary(self) -> bool:
        episodic = self.episodes or self.infos or self.reset_infos or self.objects
        return not (episodic or self.failures or self.specs or self.values or self.logs)

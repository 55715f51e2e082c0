"""What is to be measured: the game, and the settings to try it at."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from vecenv.errors import ConfigError
from vecenv.rollout.policy_calls import Policy
from vecenv.spec.groups import Autoreset

Result = dict[str, Any]

# From the simplest up. Only a `Collector` overlaps.
LOCK_STEP, OVERLAP, FIRST_READY = MODES = ("lock-step", "overlap", "first-ready")
ROLLOUT_STEPS = 32


@dataclass(frozen=True)
class Job:
    """What all settings of a sweep share.

    Attributes:
        budget_s: If given, settings that would overrun it, or fill the memory, are skipped.
        device: If given, a `Collector` on that torch device is timed, in place of bare steps.
        is_kept: The result may be compared, now or later, and so needs CPU times.
    """

    game: str
    game_kwargs: Mapping[str, Any]
    max_episode_steps: int | None
    seconds: float
    rounds: int
    budget_s: float | None = None
    autoreset: Autoreset = Autoreset.SAME_STEP
    policy: Policy | None = None
    policy_path: str | None = None
    device: str | None = None
    rollout_steps: int = ROLLOUT_STEPS
    is_kept: bool = False


class Setting(NamedTuple):
    """One point of a sweep. `envs`, `workers` and `standby` are as `make` takes them."""

    envs: int
    workers: int
    mode: str
    standby: int = 0

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Setting:
        return cls(*[result[key] for key in cls._fields])

    @property
    def games(self) -> int:
        return self.envs * (self.standby + 1)

    @property
    def processes(self) -> int:
        """The workers that it really starts."""
        return self.games if self.standby and self.workers else self.workers

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Settings with the same sizes are measured on one runner."""
        return self.envs, self.standby, self.workers

    def __str__(self) -> str:
        envs, workers = "s" * (self.envs != 1), "s" * (self.processes != 1)
        standby = f"standby={self.standby}, " if self.standby else ""
        return f"{self.envs} env{envs}, {standby}{self.processes} worker{workers}, {self.mode}"


def plan(
    envs: Sequence[int],
    workers: Sequence[int],
    modes: Sequence[str],
    standbys: Sequence[int],
    cpus: int,
    collects: bool = False,
) -> list[Setting]:
    """Every combination that makes sense. An empty list stands for its default."""
    least = max(1, min(workers, default=0))
    envs = envs or [max(count, least) for count in (2 * cpus, 8 * cpus, min(32 * cpus, 512))]
    settings = []
    for count, standby in itertools.product(envs, standbys or [0]):
        # Twice as many workers as CPUs pays when a game waits for a process of its own.
        counts = workers or [0, min(cpus, count), min(2 * cpus, count)]
        if standby:  # each game then has a worker; 0 is kept so that `make` refuses it
            counts = [count if any(counts) else 0]
        for each, mode in itertools.product(counts, modes or MODES):
            can_gain = {LOCK_STEP: True, OVERLAP: collects and each and count > 1}
            if each <= count and (modes or can_gain.get(mode, each > 1)):
                settings.append(Setting(count, each, mode, standby))
    if not settings:
        raise ConfigError("each --workers is more than each --envs; a worker needs an env")
    return in_order(settings)


def in_order(settings: Iterable[Setting]) -> list[Setting]:
    """Games run in this process come last: what they leave in it would count for the others."""
    return sorted(set(settings), key=lambda s: (not s.workers, s.sizes, MODES.index(s.mode)))

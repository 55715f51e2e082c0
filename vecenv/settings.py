"""A runner's settings. Each is declared here once, with its default, its check and where it goes.

`make` says what they mean.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecenv.arguments import (
    MOST_WORKERS,
    Default,
    choice,
    count_within,
    flag,
    mode,
    optional,
    positive,
    require_int,
)
from vecenv.errors import ConfigError, Phase
from vecenv.spec.family import Family, find_family
from vecenv.spec.groups import Autoreset, InfoPolicy

_Check = Callable[[str, Any], Any]
# A server's games work by those that are `SERVED`. Those that are `TRACED` change what an episode
# shows or whether it fails, so a trace holds them.
SERVED, TRACED = "served", "traced"


def _setting(default: Any, check: _Check, *goes: str) -> Any:
    return dataclasses.field(default=default, metadata={"check": check, "goes": goes})


def _one_of(*allowed: str) -> _Check:
    return functools.partial(choice, allowed=allowed)


def _journal(name: str, value: Any) -> Any:
    if value is None or isinstance(value, (bool, np.bool_)):
        return bool(value)
    if not isinstance(value, (str, os.PathLike)) or not os.fspath(value):
        raise ConfigError(f"{name} must be True, False or the path of a folder, not {value!r}")
    return os.fspath(value)


def _rank(name: str, value: Any) -> int:
    if value is not None:
        return require_int(name, value, least=0)
    if not (os.environ.get("RANK") and os.environ.get("WORLD_SIZE")):
        return 0
    word = os.environ["RANK"].strip()
    if word == "-1":  # by which some launchers say that the run is not distributed
        return 0
    return require_int("the variable RANK", int(word) if word.isdecimal() else word, least=0)


_count = functools.partial(require_int, least=0)
_count_or_none = functools.partial(optional, require_int)
_amount_or_none = functools.partial(optional, positive)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Making one checks the values, and raises `ConfigError` for one that cannot be used.

    Attributes:
        ranks: How many the launcher has started, if the rank is the launcher's too.
        log_levels: Those of the caller's loggers, for the games' processes.
        in_process: The games run in the caller's process.
        first_env: What the first game is told that its env's id is.
        first_row: On a server that has only some of a runner's rows, the number of the first.
        max_batch_bytes: A server's limit on the frames, results and actions of one step.
    """

    num_envs: int
    rank: Any = _setting(None, _rank)
    standby: int = _setting(0, _count)
    autoreset: Any = _setting("same_step", functools.partial(mode, Autoreset), SERVED)
    copy: bool = _setting(True, flag)
    pad: bool = _setting(False, flag, TRACED)
    infos: Any = _setting(Default("final"), functools.partial(mode, InfoPolicy), SERVED, TRACED)
    state: bool = _setting(True, flag, SERVED, TRACED)
    family: Any = _setting(None, lambda _, value: find_family(value), SERVED, TRACED)
    max_episode_steps: int | None = _setting(None, _count_or_none, SERVED, TRACED)
    step_timeout_s: float | None = _setting(60.0, _amount_or_none, SERVED)
    reset_timeout_s: float | None = _setting(300.0, _amount_or_none, SERVED)
    start_timeout_s: float | None = _setting(600.0, _amount_or_none, SERVED)
    close_timeout_s: float = _setting(5.0, positive, SERVED)
    max_restarts: int = _setting(3, _count)
    on_error: str = _setting("raise", _one_of("raise", "restart"), SERVED)
    on_fault: str = _setting("cut", _one_of("cut", "resume"))
    journal: bool | str = _setting(False, _journal, SERVED)
    check_finite: bool = _setting(False, flag, SERVED, TRACED)
    check_masks: bool = _setting(True, flag)
    clip_actions: bool = _setting(False, flag)
    recycle_after_episodes: int | None = _setting(None, _count_or_none, SERVED)
    recycle_above_mb: float | None = _setting(None, _amount_or_none, SERVED)
    stats_window: int = _setting(100, require_int)

    ranks: int | None = None
    log_levels: Mapping[str, int] = dataclasses.field(default_factory=dict)
    in_process: bool = False
    first_env: int = 0
    first_row: int = 0
    max_batch_bytes: float = math.inf

    def __post_init__(self) -> None:
        if self.rank is None and (ranks := os.environ.get("WORLD_SIZE", "")).isdecimal():
            object.__setattr__(self, "ranks", int(ranks))
        for name, field in _DECLARED.items():
            object.__setattr__(self, name, field.metadata["check"](name, getattr(self, name)))
        if self.on_fault == "resume" and not self.journal:
            object.__setattr__(self, "journal", True)
        if self.standby:
            count_within("num_envs * (standby + 1)", self.num_rows, MOST_WORKERS)

    @property
    def num_rows(self) -> int:
        """The table has a row for each game instance. Those of one env are consecutive."""
        return self.num_envs * (self.standby + 1)

    @property
    def numbers(self) -> range:
        """The envs' numbers among those of all ranks, from which their seeds are derived."""
        return range(self.rank * self.num_envs, (self.rank + 1) * self.num_envs)

    def env_of(self, row: int) -> int:
        """The id that the row's game is told."""
        return self.first_env + row // (self.standby + 1)

    def timeout_s(self, phase: Phase) -> float | None:
        if phase is Phase.START:
            return self.start_timeout_s
        if phase is Phase.STEP:
            return self.step_timeout_s
        if phase is Phase.CLOSE:
            return self.close_timeout_s
        return self.reset_timeout_s

    def as_plain(self, going: str) -> dict[str, Any]:
        """Those that are `SERVED` or `TRACED`, as plain data."""
        plain = {
            "autoreset": self.autoreset.value,
            "infos": self.infos.value,
            "family": plain_family(self.family),
            "journal": bool(self.journal),
        }
        return {name: plain.get(name, getattr(self, name)) for name in names(going)}


_DECLARED = {field.name: field for field in dataclasses.fields(Settings) if field.metadata}


def names(going: str | None = None) -> list[str]:
    """Of the settings that a caller may give: all, or those that are `SERVED` or `TRACED`."""
    return [name for name, field in _DECLARED.items() if going in (None, *field.metadata["goes"])]


def plain_family(family: Family | str | None) -> Any:
    return dataclasses.asdict(family) if isinstance(family, Family) else family

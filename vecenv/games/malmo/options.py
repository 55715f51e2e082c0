"""The options of `malmo:` and `mock:malmo`. docs/games/malmo.md describes each."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike

from vecenv.errors import ConfigError
from vecenv.games.common.options import check_attach_or_launch, check_positive


@dataclass(frozen=True, kw_only=True)
class PlayOptions:
    """What holds for any Malmo server."""

    action_filter: Sequence[str] | None = None
    commands: Sequence[str] | Mapping[str, Sequence[str]] | None = None
    idle: bool | str = False
    experiment: str | int | None = None
    episode: int = 0
    resync: int = 0
    call_timeout_s: float = 30.0
    mission_timeout_s: float = 240.0
    launch_timeout_s: float = 300.0
    log_dir: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_positive(self, "call_timeout_s", "mission_timeout_s", "launch_timeout_s")
        for name in ("episode", "resync"):
            if not 0 <= (value := getattr(self, name)) <= 10**9:
                raise ConfigError(f"malmo: option {name} must be from 0 to 10**9, not {value}")
        if self.experiment is not None and not re.fullmatch(r"[^:\s]+", str(self.experiment)):
            raise ConfigError(
                f"malmo: the experiment id {self.experiment!r} goes into tokens that colons "
                "divide; choose a word with no colon or space"
            )
        if self.action_filter is not None and not isinstance(self.commands, Mapping | None):
            raise ConfigError("malmo: commands leaves action_filter nothing to filter; pass one")


@dataclass(frozen=True, kw_only=True)
class MockOptions(PlayOptions):
    """Adds a mission to play in place of the mock's own."""

    mission: str | PathLike[str] | None = None


@dataclass(frozen=True, kw_only=True)
class MalmoOptions(PlayOptions):
    """Adds where Minecraft is."""

    binary: str | PathLike[str] | None = None
    extra_args: Sequence[str] = ()
    attach: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_attach_or_launch(self, "malmo")
        if "-replaceable" in self.extra_args:
            raise ConfigError(
                "malmo: -replaceable would hide crashes from the supervisor, which restarts "
                "Minecraft itself; take it out of extra_args"
            )

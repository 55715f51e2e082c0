"""The options of `footsies:` and `mock:footsies`. docs/games/footsies.md describes each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from vecenv.errors import ConfigError
from vecenv.games.common.options import check_attach_or_launch, check_positive


@dataclass(frozen=True, kw_only=True)
class PlayOptions:
    """What holds for any Footsies server."""

    frame_skip: int = 4
    observation_delay: int = 16
    max_t: int | None = None
    reward_guard_break: bool = False
    call_timeout_s: float = 20.0
    launch_timeout_s: float = 120.0
    log_dir: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_positive(self, "frame_skip", "max_t", "call_timeout_s", "launch_timeout_s")
        delay, skip = self.observation_delay, self.frame_skip
        if delay < 0 or delay % skip:
            below = max(0, delay // skip * skip)
            raise ConfigError(
                f"footsies: observation_delay is {delay} frames, which is no whole number of steps "
                f"at frame_skip={skip}; set it to {below} or {below + skip}"
            )


@dataclass(frozen=True, kw_only=True)
class FootsiesOptions(PlayOptions):
    """Adds where the real game is."""

    binary: str | PathLike[str] | None = None
    headless: bool = True
    extra_args: Sequence[str] = ()
    attach: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_attach_or_launch(self, "footsies")

"""The options of `football:` games. docs/games/football.md describes them."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from vecenv.errors import ConfigError


@dataclass(frozen=True)
class FootballOptions:
    """The arguments of gfootball's `create_environment`, and last two of vecenv's own."""

    number_of_left_players_agent_controls: int | None = None
    number_of_right_players_agent_controls: int = 0
    representation: Literal[
        "simple115v2", "simple115", "extracted", "raw", "pixels", "pixels_gray"
    ] = "simple115v2"
    rewards: Literal["scoring", "scoring,checkpoints"] = "scoring"
    stacked: bool = False
    channel_dimensions: tuple[int, int] = (96, 72)
    render: bool = False
    extra_players: Sequence[str] | None = None
    other_config_options: Mapping[str, Any] = field(default_factory=dict)
    logdir: str | os.PathLike[str] | None = None
    write_full_episode_dumps: bool = False
    write_goal_dumps: bool = False
    write_video: bool = False
    dump_frequency: int = 1
    dump_env_ids: Collection[int] | None = None
    raw_in_info: bool = False

    def __post_init__(self) -> None:
        left = self.number_of_left_players_agent_controls
        right = self.number_of_right_players_agent_controls
        dumps = self.write_full_episode_dumps or self.write_goal_dumps
        about_dumps = self.write_video or self.dump_env_ids is not None or self.logdir is not None
        for wrong, message in (
            (min(left or 0, right) < 0, "a number of players cannot be negative"),
            (left == 0 and right == 0, "agents must control at least one player"),
            (min(self.channel_dimensions) < 1, "channel_dimensions must be above zero"),
            (self.dump_frequency < 1, "dump_frequency must be 1 or more"),
            (min(self.dump_env_ids or [0]) < 0, "dump_env_ids cannot be negative"),
            (dumps and self.logdir is None, "dumps need a logdir to go to"),
            (
                about_dumps and not dumps,
                "logdir, write_video and dump_env_ids do nothing without "
                "write_full_episode_dumps or write_goal_dumps",
            ),
            (
                self.stacked and self.representation == "raw",
                "raw observations cannot be stacked; use transforms.FrameStack",
            ),
            (
                self.representation.startswith("pixels") and (right > 0 or not self.render),
                "pixels need render=True, and only left players have them",
            ),
            (
                "game_engine_random_seed" in self.other_config_options,
                "game_engine_random_seed is set for each episode; give make() a seed instead",
            ),
        ):
            if wrong:
                raise ConfigError(f"football: {message}")

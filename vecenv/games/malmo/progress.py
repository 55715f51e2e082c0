"""Follows the roles through one episode, turning the server's replies into what agents see."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.errors import GameError
from vecenv.games.malmo.client import StepResult
from vecenv.games.malmo.mission import TICK_MS, Role, verb_of

# The first and last infos are taken a few ticks inside the mission.
_SLACK_SHARE, _SLACK_TICKS = 0.01, 4


class MissionProgress:
    """One role's progress through an episode. `image` and `info` are the latest that it got.

    Attributes:
        first_tick, last_tick: The world's time in its first and latest infos, if they have it.
    """

    def __init__(self, role: Role, first_image: bytes, first_info: bytes) -> None:
        self.role = role
        self.image = np.zeros(role.image_shape, np.uint8)
        self.done = False
        self.sent: Counter[str] = Counter()
        self.first_tick: float | None = None
        self.last_tick: float | None = None
        self._see(first_image)
        self._read(first_info)

    def record(self, command: str, reply: StepResult) -> None:
        self.done = reply.done
        self._see(reply.image)
        if not reply.done:
            self.sent.update(map(verb_of, command.splitlines()))
        if reply.info or not reply.done:
            self._read(reply.info)

    def _read(self, info: bytes) -> None:
        self.info = _parse(info)
        if isinstance(tick := self.info.get("TotalTime"), int | float):
            self.first_tick = tick if self.first_tick is None else self.first_tick
            self.last_tick = tick

    def _see(self, image: bytes) -> None:
        if not image:  # a mission often ends without a last frame
            return
        if len(image) != self.image.size:
            raise GameError(
                f"{self.role.name} got an image of {len(image)} bytes, but its VideoProducer asks "
                f"for {self.image.shape}, which is {self.image.size}; check that the display is "
                "large enough and not scaled"
            )
        # OpenGL sends the bottom row first.
        self.image = np.frombuffer(image, np.uint8).reshape(self.image.shape)[::-1]


def at_limits(everyone: Sequence[MissionProgress], ends_together: bool) -> list[bool]:
    """For each role, whether its end is a limit's doing. Malmo gives no reason, so we count."""
    reached = [
        progress.role.has_spent_a_quota(progress.sent) or _is_out_of_time(progress, everyone)
        for progress in everyone
    ]
    return [any(reached)] * len(reached) if ends_together else reached


def _is_out_of_time(progress: MissionProgress, everyone: Sequence[MissionProgress]) -> bool:
    # The roles share a world, so one's clock serves for another that has none.
    ticks = [t for one in everyone for t in (one.first_tick, one.last_tick) if t is not None]
    if not ticks:
        return False
    start, end = min(ticks), max(ticks) if progress.last_tick is None else progress.last_tick
    limit = progress.role.time_limit_ms / TICK_MS
    # Minecraft's world is older than its mission. A clock that starts at 0 was not read late.
    slack = _SLACK_TICKS if start > 0 else 0
    return end - start >= min(limit * (1 - _SLACK_SHARE), limit - slack)


def _parse(info: bytes) -> dict[str, Any]:
    text = info.decode(errors="replace")
    try:
        parsed = json.loads(text or "{}")
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"unparsed": text}

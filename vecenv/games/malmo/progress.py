"""Follows one role through one episode, turning the server's replies into what the agent sees."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from vecenv.core.errors import GameError
from vecenv.games.malmo.client import StepResult
from vecenv.games.malmo.mission import TICK_MS, Role

# The first and last infos are taken a few ticks inside the mission.
_CLOCK_SLACK = 0.01


class MissionProgress:
    """`image` and `info` are the latest that the role got."""

    def __init__(self, role: Role, first_image: bytes) -> None:
        self.image = np.zeros(role.image_shape, np.uint8)
        self.info: dict[str, Any] = {}
        self.done = False
        self._role = role
        self._commands = 0
        self._first_tick = math.inf
        self._last_tick = -math.inf
        self._see(first_image)

    @property
    def hit_limit(self) -> bool:
        """Whether a limit ended the episode. Malmo gives no reason, so we count for ourselves."""
        elapsed_ms = (self._last_tick - self._first_tick) * TICK_MS
        return self.done and (
            self._commands >= self._role.command_quota
            or elapsed_ms >= self._role.time_limit_ms * (1 - _CLOCK_SLACK)
        )

    def record(self, command: str, reply: StepResult) -> None:
        self.done = reply.done
        self._see(reply.image)
        if not reply.done:
            self._commands += len(command.splitlines())
        if reply.info or not reply.done:
            self.info = _parse(reply.info)
        if isinstance(tick := self.info.get("TotalTime"), int | float):
            self._first_tick, self._last_tick = min(self._first_tick, tick), tick

    def _see(self, image: bytes) -> None:
        if not image:  # a mission often ends without a last frame
            return
        if len(image) != self.image.size:
            raise GameError(
                f"{self._role.name} got an image of {len(image)} bytes, but its VideoProducer asks "
                f"for {self.image.shape}, which is {self.image.size}; check that the display is "
                "large enough and not scaled"
            )
        # OpenGL sends the bottom row first.
        self.image = np.frombuffer(image, np.uint8).reshape(self.image.shape)[::-1]


def _parse(info: bytes) -> dict[str, Any]:
    text = info.decode(errors="replace")
    try:
        parsed = json.loads(text or "{}")
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"unparsed": text}

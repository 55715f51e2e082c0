"""Reads from Minecraft's output how a mission ended. To a client, a breakdown is just "done"."""

from __future__ import annotations

import re
from collections.abc import Callable

from vecenv.errors import GameFault
from vecenv.games.common.deadline import Deadline

_ENTERS = "CLIENT enter state: "
_LAG_S = 1.0  # the line is printed before the client is told, but has pipes to get through


def check_ending(read_log: Callable[[], str], who: str) -> None:
    """Raise `GameFault` if the instance left its last mission for a state of failure."""
    deadline = Deadline(_LAG_S, "the log")
    while True:
        _, running, since = read_log().rpartition(f"{_ENTERS}RUNNING")
        state = re.search(rf"{_ENTERS}(\w+)", since)
        if state or not running or not deadline.pause():
            break
    if state and state[1].startswith(("ERROR_", "MISSION_ABORTED")):
        raise GameFault(f"Minecraft ({who}) gave up the mission: {state[1]}")

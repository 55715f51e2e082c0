"""Reads a family's figures from a game's infos."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any


def is_mapping(value: Any) -> bool:
    """The abstract check is slow, so the usual values come first."""
    if isinstance(value, dict):
        return True
    return value is not None and not isinstance(value, (int, float)) and isinstance(value, Mapping)


def read_figure(info: Any, key: str, agents: Sequence[Any] = ()) -> float | None:
    """The number under `key` in an env's info, or else the one that its agents' infos agree on.

    Adding up the agents' numbers would be a guess: where they are equal, nothing tells their own
    figures from the team's one, which many games repeat for every agent.

    Args:
        agents: The roster, for a key that counts events. One that only some report may be two.
    """
    if not is_mapping(info):
        return None
    value = info.get(key)
    if value is not None:
        return _number(value, key)
    team, first, count = None, None, 0
    for name, entry in info.items():
        if is_mapping(entry) and (value := entry.get(key)) is not None:
            number, count = _number(value, key), count + 1
            if team is None:
                team, first = number, name
            elif number != team and not (math.isnan(number) and math.isnan(team)):
                raise _undecided(key, f"{team} for {first!r} but {number} for {name!r}")
    for agent in agents if team and count > 1 else ():
        if is_mapping(own := info.get(agent)) and own.get(key) is None:
            raise _undecided(key, f"{team} for {count} agents but missing for {agent!r}")
    return team


def _undecided(key: str, fact: str) -> ValueError:
    return ValueError(
        f"info[{key!r}] is {fact}, and a family counts one number for the whole team. In the game "
        f"or in a transform, put that number, such as the agents' sum, in the env's info under "
        f"{key!r}"
    )


def _number(value: Any, key: str) -> float:
    try:
        if isinstance(value, (int, float)):
            return float(value)
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError):
        raise ValueError(f"info[{key!r}] is {value!r}, but its family counts one number") from None

"""Reads a family's figures and outcome from a game's infos."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from vecenv.spec.family import Family, Outcome

_WIN, _LOSS, _DRAW = Outcome


def read_figure(
    info: Mapping[Any, Any] | None, key: str, agents: Sequence[Any] = ()
) -> float | None:
    """The number under `key` in an env's info, or else the one that its agents' infos agree on.

    Adding up the agents' numbers would be a guess: where they are equal, nothing tells their own
    figures from the team's one, which many games repeat for every agent.

    Args:
        agents: The roster, for a key that counts events. One that only some report may be two.
    """
    if info is None or not isinstance(info, (dict, Mapping)):  # the slow check last
        return None
    value = info.get(key)
    if value is not None:
        return _number(value, key)
    team, first, count = None, None, 0
    for name, entry in info.items():
        if isinstance(entry, (dict, Mapping)) and (value := entry.get(key)) is not None:
            number, count = _number(value, key), count + 1
            if team is None:
                team, first = number, name
            elif number != team and not (math.isnan(number) and math.isnan(team)):
                raise _undecided(key, f"{team} for {first!r} but {number} for {name!r}")
    for agent in agents if team and count > 1 else ():
        if isinstance(own := info.get(agent), (dict, Mapping)) and own.get(key) is None:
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


def judge(
    family: Family,
    info: Mapping[Any, Any] | None,
    sums: dict[str, float],
    returns: Any,
    agents: Sequence[Any],
) -> tuple[Outcome | None, dict[str, float]]:
    """An ended episode's outcome, and its figures, from its last info and sums."""
    figures = dict(sums)
    for key in family.last:
        if (value := read_figure(info, key)) is not None:
            figures[key] = value
    score = None
    if family.outcome is not None:
        score = figures.get(family.outcome)
        if score is None:
            score = read_figure(_of_first_seat(info, family, agents) or info, family.outcome)
    if score is None and family.duel and len(returns) == 2:
        score = returns[0] - returns[1]
    if score is None or math.isnan(score):
        return None, figures
    if score > 0:
        return _WIN, figures
    return _DRAW if score == 0 and family.draws else _LOSS, figures


def _of_first_seat(info: Any, family: Family, agents: Sequence[Any]) -> Any:
    """In a duel each player may be told its own result, and the first seat's is the outcome."""
    if not family.duel or not isinstance(info, Mapping) or family.outcome in info:
        return None
    own = info.get(agents[0])
    return own if isinstance(own, Mapping) and family.outcome in own else None

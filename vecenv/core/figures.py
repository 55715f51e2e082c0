"""Reads a family's figures and outcome from a game's infos."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vecenv.core.family import Family, Outcome

_WIN, _LOSS, _DRAW = Outcome.WIN.value, Outcome.LOSS.value, Outcome.DRAW.value


def read_figure(info: Mapping[Any, Any] | None, key: str) -> float | None:
    """The number under `key` in an env's info or in its first agent's that has one."""
    if info is None or not isinstance(info, (dict, Mapping)):  # the slow check last
        return None
    value = info.get(key)
    if value is None:
        for entry in info.values():
            if isinstance(entry, dict) and (value := entry.get(key)) is not None:
                break
        else:
            return None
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
    returns: tuple[float, ...],
) -> tuple[str | None, dict[str, float]]:
    """The value of an ended episode's outcome, and its figures, from its last info and sums."""
    figures = dict(sums)
    for key in family.last:
        if (value := read_figure(info, key)) is not None:
            figures[key] = value
    score = None
    if family.outcome is not None:
        score = figures.get(family.outcome, read_figure(info, family.outcome))
    if score is None and family.duel and len(returns) == 2:
        score = returns[0] - returns[1]
    if score is None:
        return None, figures
    if score > 0:
        return _WIN, figures
    return _DRAW if score == 0 and family.draws else _LOSS, figures

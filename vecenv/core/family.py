"""Families: which figures and which outcome to read from a game's infos."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vecenv.core.errors import ConfigError

_SUMMARY_KEYS = frozenset(
    {"episodes", "steps", "mean_return", "mean_length", "faults"}
    | {"battles_game", "battles_won", "win_rate", "draws", "p1_wins", "p2_wins"}
)


class Outcome(str, enum.Enum):
    """How an episode ended for the team, or in a duel for the first player."""

    WIN = "win"
    LOSS = "loss"
    DRAW = "draw"


@dataclass(frozen=True)
class Family:
    """The statistics of a kind of game, declared as info keys.

    A key is looked up in the env's info, and failing that in the infos by agent.

    Attributes:
        last: Keys whose value on an episode's last step is that episode's figure.
        summed: Keys whose values are added over an episode's steps.
        outcome: The figure or key that decides the episode. True or above zero is a win, anything
            else a loss. Where the key is missing the outcome is unknown.
        draws: Zero is a draw.
        duel: Two players meet, and the summary counts wins for each. Where the `outcome` key is
            missing, the higher return wins.
    """

    name: str
    last: Sequence[str] = ()
    summed: Sequence[str] = ()
    outcome: str | None = None
    draws: bool = False
    duel: bool = False

    def __post_init__(self) -> None:
        for field in ("last", "summed"):
            keys = getattr(self, field)
            object.__setattr__(self, field, (keys,) if isinstance(keys, str) else tuple(keys))
        for key in self.figures:
            if key in _SUMMARY_KEYS or self.figures.count(key) > 1:
                raise ConfigError(
                    f"family {self.name!r}: the summary already has a figure named {key!r}; "
                    "give the info key another name"
                )

    @property
    def figures(self) -> tuple[str, ...]:
        return (*self.last, *self.summed)


FAMILIES = {
    "smac": Family("smac", last=("dead_allies", "dead_enemies"), outcome="battle_won"),
    "football": Family("football", summed=("score_reward",), outcome="score_reward", draws=True),
    "duel": Family("duel", outcome="duel_result", draws=True, duel=True),
}


def find_family(family: Family | str | None) -> Family | None:
    if family is None or isinstance(family, Family):
        return family
    if not isinstance(family, str) or family not in FAMILIES:
        raise ConfigError(
            f"unknown family {family!r}; use one of {', '.join(FAMILIES)}, or a vecenv.Family"
        )
    return FAMILIES[family]


def read_figure(info: Mapping[Any, Any] | None, key: str) -> float | None:
    """The number under `key` in an env's info or in its first agent's that has one."""
    if not isinstance(info, Mapping):
        return None
    value = info.get(key)
    if value is None:
        by_agent = (entry.get(key) for entry in info.values() if isinstance(entry, dict))
        value = next((found for found in by_agent if found is not None), None)
    if value is None:
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError):
        raise ValueError(f"info[{key!r}] is {value!r}, but its family counts one number") from None


def judge(
    family: Family,
    info: Mapping[Any, Any] | None,
    sums: Mapping[str, float],
    returns: Sequence[float],
) -> tuple[Outcome | None, dict[str, float]]:
    """An ended episode's outcome and figures, from its last info and its running sums."""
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
        return Outcome.WIN, figures
    return Outcome.DRAW if score == 0 and family.draws else Outcome.LOSS, figures

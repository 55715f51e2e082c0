"""Families: which figures and which outcome to read from a game's infos."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from vecenv.errors import ConfigError

SUMMARY_KEYS = frozenset(
    {"episodes", "steps", "mean_return", "mean_length", "faults", "resumed"}
    | {"battles_game", "battles_won", "win_rate", "draws", "p1_wins", "p2_wins"}
    | {"win_rate_interval", "mean_return_interval", "by_group", "episode_list"}  # of `evaluate`
    | {"by_tag", "steps_per_second"}  # of `run` and of logs
)


class Outcome(str, enum.Enum):
    """How an episode ended for the team, or in a duel for the first player.

    The members are `WIN`, `LOSS` and `DRAW`. They compare equal to "win", "loss" and "draw".
    """

    WIN = "win"
    LOSS = "loss"
    DRAW = "draw"


@dataclass(frozen=True)
class Family:
    """The statistics to keep for a kind of game, declared as keys of its infos.

    A key is looked up in the env's info, and failing that in the infos by agent. A number that
    several agents repeat is the team's and counts once; numbers that differ are a `GameError`. Only
    a duel's `outcome` may differ, and the first seat's then counts.

    Attributes:
        name: What the family is called.
        last: Keys whose value on an episode's last step is that episode's figure.
        summed: Keys whose values are added over an episode's steps.
        outcome: The figure or key that decides the episode. True or above zero is a win, and
            anything else is a loss. Where the key is missing or NaN, the outcome is unknown.
        draws: Whether an `outcome` of zero is a draw instead of a loss.
        duel: Whether two players meet, so that the summary counts wins for each. Where the
            `outcome` key is missing, the higher return then wins.

    Raises:
        ConfigError: A key is given twice, or is one that summaries have already, such as "steps".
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
            if key in SUMMARY_KEYS or self.figures.count(key) > 1:
                raise ConfigError(
                    f"family {self.name!r}: the summary already has a figure named {key!r}; "
                    "give the info key another name"
                )

    @property
    def figures(self) -> tuple[str, ...]:
        """The names of an episode's figures, which are the keys in `last` and then in `summed`."""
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

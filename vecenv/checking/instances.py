"""Whether a game may share its process, and what to say of a failure while it does."""

from __future__ import annotations

import enum
from typing import Any

from vecenv.spec.game import Game
from vecenv.spec.wrappers import has_own, held, layers, source_of


class Company(enum.Enum):
    """The other instances in a game's process. The value is for the finding of a failure."""

    NONE = ""
    AFTER = "That was in a new instance, after another had played and closed in the same process."
    BESIDE = "That was beside a second instance in the same process; one alone had played well."


def needs_own_process(game: Any) -> bool:
    parts = [game]
    while isinstance(inner := held(parts[-1], "game"), Game) and inner is not parts[-1]:
        parts.append(inner)
    parts += layers(source_of(game))
    return getattr(game.spec, "one_per_process", False) or any(
        has_own(part, "one_per_process") and part.one_per_process for part in parts
    )

"""What to say of a failure while a game shares its process with another instance."""

from __future__ import annotations

import enum


class Company(enum.Enum):
    """The other instances in a game's process. The value is for the finding of a failure."""

    NONE = ""
    AFTER = "That was in a new instance, after another had played and closed in the same process."
    BESIDE = "That was beside a second instance in the same process; one alone had played well."

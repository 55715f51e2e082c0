"""Whether a game may share its process, and what to say of a failure while it does."""

from __future__ import annotations

import enum

from vecenv.errors import ConfigError, FailureCode


class Company(enum.Enum):
    """The other instances in a game's process. The value is for the finding of a failure."""

    NONE = ""
    AFTER = "That was in a new instance, after another had played and closed in the same process."
    BESIDE = "That was beside a second instance in the same process; one alone had played well."


def is_crowded(error: ConfigError) -> bool:
    """Whether `make` refused to build a second instance, since the first is `one_per_process`."""
    failure = getattr(error.__context__, "failure", None)
    return failure is not None and failure.code is FailureCode.CROWDED

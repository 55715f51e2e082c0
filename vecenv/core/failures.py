"""Why an env's command was not carried out."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field


class Phase(enum.IntEnum):
    """What a stepper is doing for an env, which decides the deadline."""

    IDLE = 0
    START = 1
    RESET = 2
    STEP = 3
    CALL = 4
    CLOSE = 5


class FailureKind(enum.Enum):
    """What has become of the game. The values are those on the wire."""

    ERROR = "error"  # the caller's to handle; the game, if it was built, is still there
    FAULT = "fault"  # the game is gone, and its episode with it
    RECYCLED = "worn"  # the game was closed between episodes, to be built anew in another worker
    UNBUILT = "unbuilt"  # there is no game, because its constructor raised


class FailureCode(enum.Enum):
    """What went wrong, for code that must tell failures apart. The values are those on the wire."""

    OTHER = "other"
    RAISED = "raised"  # game code raised an exception that has no code below
    NO_ATTRIBUTE = "no-attribute"  # it raised AttributeError
    MISSING_ARGUMENT = "missing-argument"  # its factory needs an option that was not given
    UNUSABLE = "unusable"  # vecenv refuses the game or its options, or a package is missing
    SPACE_MISMATCH = "space-mismatch"
    EMPTY_MASK = "empty-mask"
    MISSING_AGENT = "missing-agent"
    SHARED_GAME = "shared-game"
    BATCHED = "batched"  # a batched game cannot have standbys
    CLOSE_RAISED = "close-raised"
    FIXED_SETTING = "fixed-setting"  # an engine would never read the attribute
    TOO_LARGE = "too-large"  # a batch of such games would be past a limit
    NOT_FINITE = "not-finite"
    DISCARDED = "discarded"  # nothing: the runner has asked for the game to be closed


@dataclass(frozen=True)
class Failure:
    """One env's failure.

    Attributes:
        cause: One line.
        detail: The traceback, stack or end of the log, as far as known.
        blamed: False for an env that only shared its process with the one that failed.
        has_neighbours: Its worker lives on, and has other games.
        fact: The heart of `cause`, without its context or remedy. Empty where that is all of it.
        exception: What the game raised, if it runs in the caller's process.
        trace, advice: The file that its episode was saved to, and the line on how to replay that.
    """

    kind: FailureKind
    phase: Phase
    cause: str = ""
    detail: str = ""
    blamed: bool = True
    code: FailureCode = FailureCode.OTHER
    fact: str = ""
    has_neighbours: bool = False
    exception: Exception | None = field(default=None, compare=False, repr=False)
    trace: str | None = None
    advice: str = ""

    @property
    def loses_game(self) -> bool:
        """Whether the env needs a `Start` after this."""
        return self.kind is not FailureKind.ERROR or self.phase is Phase.START


DISCARDED = Failure(FailureKind.FAULT, Phase.IDLE, blamed=False, code=FailureCode.DISCARDED)


class LostGames(dict[int, Failure]):
    """Why some envs have no game. Each reason waits to be the answer to its env's next command."""

    def report(self, envs: tuple[int, ...], phase: Phase) -> dict[int, Failure]:
        return {env: self.pop(env, Failure(FailureKind.UNBUILT, phase)) for env in envs}

"""The seed that each env, or each instance, has been given, and those of its later games."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from vecenv.errors import Failure, FailureKind, Phase

# The `given`, `unused` and `replacements` of one env.
Stream = tuple[int, int | None, int]


class Seeds:
    """Each list has an entry for each env or instance.

    Args:
        derive: From a given seed and a count, the seed of a game that replaces another.

    Attributes:
        given: The seed that the caller last chose.
        unused: The seed for the next reset, or `None` if its game has been seeded.
        replacements: How many seeds have been derived from `given` for new games.
    """

    def __init__(self, seeds: Sequence[int], derive: Callable[[int, int], int]) -> None:
        self.given = list(seeds)
        self.unused: list[Any] = list(seeds)
        self.replacements = [0] * len(seeds)
        self._derive = derive

    def streams(self) -> list[Stream]:
        return list(zip(self.given, self.unused, self.replacements, strict=True))

    def restore(self, chosen: Iterable[int], streams: Iterable[Stream]) -> None:
        for at, stream in zip(chosen, streams, strict=True):
            self.given[at], self.unused[at], self.replacements[at] = stream

    def reseed(self, chosen: Iterable[int], seeds: Iterable[int]) -> None:
        self.restore(chosen, [(seed, seed, 0) for seed in seeds])

    def branch(self, chosen: Sequence[int], streams: Iterable[Stream]) -> None:
        """Go back to earlier seeds, but give each next reset a seed that it has not had."""
        self.restore(chosen, streams)
        for at in chosen:
            self._move_on(at)

    def of_next_game(self, at: int) -> int:
        """The seed that `replace` would leave in `unused`, for a game that is not to blame."""
        unused: int | None = self.unused[at]
        return self._derive(self.given[at], self.replacements[at] + 1) if unused is None else unused

    def replace(self, at: int, failure: Failure) -> None:
        """A seed that has not been played yet stays, unless it may be what broke the reset."""
        suspect = failure.kind is FailureKind.FAULT and failure.phase is Phase.RESET
        if self.unused[at] is None or (suspect and failure.blamed):
            self._move_on(at)

    def _move_on(self, at: int) -> None:
        self.replacements[at] += 1
        self.unused[at] = self._derive(self.given[at], self.replacements[at])

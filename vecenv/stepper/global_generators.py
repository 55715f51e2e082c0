"""Python's and numpy's global random generators, which all games in a process share."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Sequence

import numpy as np


def seed_globals(seeds: Sequence[int]) -> None:
    words = np.random.SeedSequence(seeds).generate_state(4)
    np.random.seed(words)
    random.seed(words.tobytes())


def seed_globals_quickly(seed: int) -> None:
    """Quick enough for every episode. The offset avoids the stream of a game's `Random(seed)`."""
    np.random.seed((seed + 2**31) % 2**32)
    random.seed(seed + 2**31)


@contextlib.contextmanager
def keeping_globals(keep: bool) -> Iterator[None]:
    """A game that restarts beside others may seed them, but must not change the others' draws."""
    states = (random.getstate(), np.random.get_state(legacy=False)) if keep else None
    try:
        yield
    finally:
        if states is not None:
            random.setstate(states[0])
            np.random.set_state(states[1])

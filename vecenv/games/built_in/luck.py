# cython: cdivision=True
"""The numbers that `np.random.default_rng(seed)` gives an instance of the original game.

Making one of numpy's generators takes as long as dozens of steps, and with a journal every episode
has a seed. So these are its algorithms: PCG64, Lemire's bounded integers and Floyd's sampling.
The masks do in Python what overflow does in C.
"""

from __future__ import annotations

import secrets
from typing import Any

from vecenv.spec.seeding import SeedPool

_32_BITS, _64_BITS = 2**32 - 1, 2**64 - 1
_FACTOR_HIGH, _FACTOR_LOW = 0x2360ED051FC65DA4, 0x4385DF649FCCF645


class Luck:
    """One generator. Its state and its increment have 128 bits, and are kept in halves."""

    def __init__(self) -> None:
        self.is_seeded = self._has_spare = False
        self._spare = 0

    def uniform(self) -> float:
        """As `Generator.random()`."""
        return (self._next_64() >> 11) / 9007199254740992.0

    def below(self, count: int) -> int:
        """As `Generator.integers(count)`, for a count below 2**32."""
        if count == 1:
            return 0
        scaled = self._next_32() * count
        # The first comparison follows from the second, and nearly always spares its division.
        while scaled & _32_BITS < count and scaled & _32_BITS < (_32_BITS - count + 1) % count:
            scaled = self._next_32() * count
        return scaled >> 32

    def permutation(self, count: int, out: Any) -> None:
        """As `Generator.permutation(count)`, which masks its draws where `below` scales them."""
        mask = 0
        for place in range(count):
            out[place] = place
            mask |= place
        for place in range(count - 1, 0, -1):
            if place <= mask >> 1:
                mask >>= 1
            while (other := self._next_32() & mask) > place:
                pass
            out[place], out[other] = out[other], out[place]

    def sample(self, among: int, count: int, out: Any, marks: Any) -> None:
        """As `Generator.choice(among, count, replace=False)`, among at most 10,000.

        `marks` has room for a flag for each, and is all false before and after.
        """
        for place in range(count):
            drawn = self.below(among - count + place + 1)
            out[place] = among - count + place if marks[drawn] else drawn
            marks[out[place]] = True
        for place in range(count - 1, -1, -1):
            other = self.below(place + 1)
            out[place], out[other] = out[other], out[place]
            marks[out[place]] = False

    def aside(self, key: int) -> int:
        """64 bits that depend on `key` and on where the stream stands, which does not move."""
        mixed = self._low + key * _FACTOR_LOW & _64_BITS
        for _ in range(2):
            mixed = (mixed ^ mixed >> 32) * _FACTOR_LOW & _64_BITS
        return mixed

    def _next_32(self) -> int:
        """Each half of a draw in turn."""
        self._has_spare = not self._has_spare
        if not self._has_spare:
            return self._spare >> 32
        self._spare = self._next_64()
        return self._spare & _32_BITS

    def _next_64(self) -> int:
        self._advance()
        folded, turn = self._high ^ self._low, self._high >> 58
        return (folded >> turn | folded << (64 - turn & 63)) & _64_BITS

    def _advance(self) -> None:
        high, low = self._high, self._low
        high = high * _FACTOR_LOW + low * _FACTOR_HIGH + _overflow(low, _FACTOR_LOW)
        self._set_incremented(high, low * _FACTOR_LOW)

    def _set_incremented(self, high: int, low: int) -> None:
        self._low = low + self._step_low & _64_BITS
        self._high = high + self._step_high + (self._low < self._step_low) & _64_BITS

    def seed(self, seed: int | None) -> None:
        """`None` takes one from the system."""
        seed = secrets.randbits(128) if seed is None else int(seed)
        if seed < 0:
            raise ValueError(f"a seed must be an int from 0 up, not {seed}")
        pool = SeedPool()
        pool.fill(seed)
        high, low = _two_words(pool), _two_words(pool)
        step_high, step_low = _two_words(pool), _two_words(pool)
        self._step_high = (step_high << 1 | step_low >> 63) & _64_BITS
        self._step_low = (step_low << 1 | 1) & _64_BITS
        self._set_incremented(high, low)
        self._advance()
        self.is_seeded, self._has_spare = True, False


def _two_words(pool: SeedPool) -> int:
    low = pool.next_word()
    return low | pool.next_word() << 32


def _overflow(a: int, b: int) -> int:
    """The upper 64 bits of the product."""
    a_high, a_low, b_high, b_low = a >> 32, a & _32_BITS, b >> 32, b & _32_BITS
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & _32_BITS) >> 32)

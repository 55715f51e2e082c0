# cython: cdivision=True
"""The numbers that `np.random.default_rng(seed)` gives a world in mpe2.

Making one of numpy's generators takes as long as dozens of steps, and with a journal every episode
has a seed. So these are its algorithms: `SeedSequence`, PCG64 and Lemire's bounded integers.
The masks do in Python what overflow does in C.
"""

from __future__ import annotations

import secrets

_32_BITS, _64_BITS = 2**32 - 1, 2**64 - 1
_FACTOR_HIGH, _FACTOR_LOW = 0x2360ED051FC65DA4, 0x4385DF649FCCF645
_POOL_START, _POOL_FACTOR = 0x43B0D7E5, 0x931E8875
_STATE_START, _STATE_FACTOR = 0x8B51F9DD, 0x58F38DED
_MIX_OWN, _MIX_OTHER = 0xCA01F9DD, 0x4973F715


class Luck:
    """One generator. Its state and its increment have 128 bits, and are kept in halves."""

    def __init__(self) -> None:
        self.is_seeded = self._has_spare = False
        self._spare = 0
        self._pool = [0, 0, 0, 0]

    def uniform(self) -> float:
        """As `Generator.random()`."""
        return (self._next_64() >> 11) / 9007199254740992.0

    def below(self, count: int) -> int:
        """As `Generator.integers(count)`, for a count below 2**32."""
        if count == 1:
            return 0
        scaled = self._next_32() * count
        while scaled & _32_BITS < (_32_BITS - count + 1) % count:
            scaled = self._next_32() * count
        return scaled >> 32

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
        self._key, self._key_factor = _POOL_START, _POOL_FACTOR
        for place in range(4):
            self._pool[place] = self._hash(seed & 0xFFFFFFFF)
            seed >>= 32
        for source in range(4):
            for place in range(4):
                if place != source:
                    self._mix(place, self._pool[source])
        while seed:
            for place in range(4):
                self._mix(place, seed & 0xFFFFFFFF)
            seed >>= 32
        self._key, self._key_factor = _STATE_START, _STATE_FACTOR
        high, low = self._from_pool(0), self._from_pool(2)
        step_high, step_low = self._from_pool(0), self._from_pool(2)
        self._step_high = (step_high << 1 | step_low >> 63) & _64_BITS
        self._step_low = (step_low << 1 | 1) & _64_BITS
        self._set_incremented(high, low)
        self._advance()
        self.is_seeded, self._has_spare = True, False

    def _hash(self, word: int) -> int:
        word ^= self._key
        self._key = self._key * self._key_factor & _32_BITS
        word = word * self._key & _32_BITS
        return word ^ word >> 16

    def _mix(self, place: int, word: int) -> None:
        word = _MIX_OWN * self._pool[place] - _MIX_OTHER * self._hash(word) & _32_BITS
        self._pool[place] = word ^ word >> 16

    def _from_pool(self, place: int) -> int:
        low = self._hash(self._pool[place])
        return low | self._hash(self._pool[place + 1]) << 32


def _overflow(a: int, b: int) -> int:
    """The upper 64 bits of the product."""
    a_high, a_low, b_high, b_low = a >> 32, a & _32_BITS, b >> 32, b & _32_BITS
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & _32_BITS) >> 32)

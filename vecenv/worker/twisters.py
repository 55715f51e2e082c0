"""Finds the memory of the global generators: Python's, numpy's and torch's for the CPU.

A game may hold their bound methods, so the objects cannot be replaced, and their own `set_state`
takes up to 50 microseconds. Copying their memory takes a thousandth of that. All three are Mersenne
Twisters. No offset is assumed: each is found by searching for values that the public API gave.
"""

from __future__ import annotations

import ctypes
import functools
import random
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

WORDS = 624  # of 32 bits, in a state

_KNOWN = 0x5EED_0BAD_CAFE_F00D


class Twister(NamedTuple):
    """Views of one generator's memory, as rows of 32-bit words.

    Attributes:
        parts: All that must be copied to copy the generator.
        mark: Four words, of which any draw or seeding changes some, unless it only takes a normal
            variate that was left over.
        seed: Takes an int, or an array of words.
        get_object, set_object: For the part of its state that is a Python object, if any is.
    """

    parts: list[np.ndarray]
    mark: np.ndarray
    seed: Callable[[Any], object]
    get_object: Callable[[], Any] | None = None
    set_object: Callable[[Any], object] | None = None


def _view(address: int, words: int) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint32 * words).from_address(address))[None]


def _offset(address: int, size: int, known: bytes) -> int:
    if (offset := ctypes.string_at(address, size).find(known)) < 0:
        raise LookupError("its memory is not laid out as expected")
    return offset


def of_python() -> Twister:
    probe, shared = random.Random(_KNOWN), random.seed.__self__  # type: ignore[attr-defined]
    *key, index = probe.getstate()[1]
    known = struct.pack(f"{WORDS + 1}I", index, *key)
    state = _view(id(shared) + _offset(id(probe), random.Random.__basicsize__, known), WORDS + 1)
    return Twister(
        [state],
        state[:, :4],
        lambda seed: shared.seed(seed if isinstance(seed, int) else seed.tobytes()),
        functools.partial(getattr, shared, "gauss_next"),
        functools.partial(setattr, shared, "gauss_next"),
    )


def of_numpy() -> Twister:
    legacy: Any = np.random.mtrand
    bits: Any = legacy.get_bit_generator()
    if type(bits) is not np.random.MT19937:
        bits = np.random.MT19937()
    address, inner = bits.ctypes.state_address, bits.state["state"]
    known = struct.pack(f"{WORDS + 1}I", *inner["key"], inner["pos"])
    state = _view(address + _offset(address, len(known), known), WORDS + 1)

    # Normal variates come in pairs, and the `RandomState` keeps a flag and the second.
    probe = np.random.RandomState(0)
    probe.standard_normal()
    known = struct.pack("d", probe.get_state()[4])  # type: ignore[index]
    flag = _offset(id(probe), type(probe).__basicsize__, known) - 8
    _offset(id(probe) + flag, 4, struct.pack("i", 1))

    def seed(seed: Any) -> None:
        if legacy.get_bit_generator() is not bits:
            legacy.set_bit_generator(bits)
        legacy.seed(seed % 2**32 if isinstance(seed, int) else seed)

    return Twister(
        [state, _view(id(legacy._rand) + flag, 4)],
        _view(address + 4 * (WORDS - 2), 4),  # the last is padding, and is only read
        seed,
        legacy.get_bit_generator,
        legacy.set_bit_generator,
    )


def of_torch(torch: Any) -> Twister:
    """Its seed, three words for its position, its state, and normal variates that are left over."""
    probe, shared = torch.Generator().manual_seed(_KNOWN), torch.default_generator
    known = struct.pack("QiBxxxII", _KNOWN, 1, 1, 0, _KNOWN % 2**32)
    start = _offset(probe._cdata, 4 * WORDS, known[:13])
    _offset(probe._cdata + start + 16, 8, known[16:])

    torch.randn(1, generator=probe, dtype=torch.float64, device="cpu")
    again = torch.Generator().manual_seed(_KNOWN)
    pair = torch.randn(2, generator=again, dtype=torch.float64, device="cpu")
    end = start + 4 * (5 + WORDS)
    end += _offset(probe._cdata + end, 24, struct.pack("dB", pair[1].item(), 1)) + 12

    state = _view(shared._cdata + start, (end - start) // 4)
    return Twister(
        [state],
        state[:, 4:8],
        # It uses only 32 bits, and numpy's stream for the same seed would be the same.
        lambda seed: shared.manual_seed(
            (seed + 2**30) % 2**32 if isinstance(seed, int) else int(seed[0])
        ),
    )

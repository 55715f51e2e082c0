"""Moves a step's columns to a torch device in one copy, and the policy's actions back."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.errors import ConfigError, pip_install, require
from vecenv.spec.arrays import fits_tensor, is_tensor, tensor_dtype, to_tensor
from vecenv.spec.nested import map_arrays, to_array
from vecenv.table import cuda
from vecenv.table.blocks import lender_of
from vecenv.table.layout import Column, Frame, Layout, carve


def find_device(device: Any) -> Any:
    """The `torch.device` that tensors sent to `device` end up on."""
    torch = require("torch", f"a device needs it, so run: {pip_install('torch')}")
    if not isinstance(device, (str, int, torch.device)) or isinstance(device, bool):
        raise ConfigError(f'device must be a torch device, such as "cuda", not {device!r:.80}')
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"torch cannot use the device {device!r}: {reason}") from None


class _Place(NamedTuple):
    """Where a column is in a buffer, in the terms of `as_strided`."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@functools.lru_cache(64)
def _places(columns: tuple[Column, ...], count: int) -> tuple[list[_Place | None], int]:
    """As `carve` lays them out, and the size of all. `None` is for what torch cannot hold."""
    places: list[_Place | None] = []
    offset = 0
    for column in columns:
        shape, dtype = (count, *column.shape), column.dtype
        strides = tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
        is_held = fits_tensor(dtype)
        at = offset // dtype.itemsize
        places.append(_Place(tensor_dtype(dtype), shape, strides, at) if is_held else None)
        offset += column.size_bytes(count)
    return places, offset


class Packed(Sequence[Any]):
    """Columns on a device. Each is a tensor of its own, copied out of `buffer` when it is read.

    So whoever edits or keeps one neither spoils the buffer nor holds on to it.

    Args:
        sources: For each column, its place in the buffer, or else an array that nobody edits.
    """

    def __init__(self, buffer: Any, sources: list[Any]) -> None:
        self.buffer, self._sources = buffer, sources
        self._read: list[Any] = [None] * len(sources)

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[each] for each in range(len(self))[place]]
        if self._read[place] is None:
            source = self.original(place)
            is_ready = not isinstance(source, np.ndarray)
            own = source.clone() if is_ready else to_tensor(source, self.buffer.device, copy=True)
            self._read[place] = own
        return self._read[place]

    def original(self, place: int) -> Any:
        """The column as it came, which is not to be edited."""
        if not isinstance(source := self._sources[place], _Place):
            return source
        return self.buffer.view(source.dtype).as_strided(*source[1:])


def originals(columns: Sequence[Any]) -> list[Any]:
    """Packed or plain columns, without a copy. They are not to be edited."""
    if type(columns) is Packed:  # `isinstance` is slow for an abstract class
        return list(map(columns.original, range(len(columns))))
    return list(columns)


class Link:
    """The way to one device. Call `wait` before anything may write to what has been sent."""

    def __init__(self, device: Any) -> None:
        self.device = find_device(device)
        self._torch = require("torch", "")
        self._is_late = cuda.copies_later(self.device)
        self._held: list[np.ndarray] = []  # while they are here, their blocks stay lent
        self._waits: list[Callable[[], None]] = []

    def send(
        self, layout: Layout, frame: Frame, results: list[np.ndarray], last_frames: Frame | None
    ) -> tuple[Packed, Packed, Packed | None]:
        """`results` ends with `faulted`, and `last_frames` has just the rows that are wanted."""
        count, size = len(results[0]), len(frame)
        block = lender_of(frame[0])
        memory = None if block is None else block.front(results)
        columns = (*layout.frame, *layout.results)
        buffer, sources = self._send(layout, columns, [*frame, *results[:-1]], count, memory, block)
        packed = Packed(buffer, sources[:size])
        faulted = results[-1]  # it is in no block, and few read it
        faulted = self.keep(faulted) if is_tensor(faulted) else faulted.copy()
        packed_results = Packed(buffer, [*sources[size:], faulted])
        if last_frames is None:
            return packed, packed_results, None
        block = lender_of(last_frames[0])
        memory = None if block is None else block.back()
        last = self._send(layout, columns[:size], last_frames, len(last_frames[0]), memory, block)
        return packed, packed_results, Packed(*last)

    def _send(
        self,
        layout: Layout,
        columns: tuple[Column, ...],
        arrays: Sequence[Any],
        count: int,
        memory: np.ndarray | None,
        block: Any,
    ) -> tuple[Any, list[Any]]:
        """`memory` is the part of `block` that has the arrays, if they are in one."""
        places, size = _places(columns, count)
        sources: list[Any] = list(places)
        for index, array in enumerate(arrays):
            if type(array) is not np.ndarray or index in layout.ticket_places or not places[index]:
                sources[index] = self.keep(array)
        if memory is None:
            host = cuda.staging(size, self.device)
            targets = carve(columns, count, host.numpy())
            for target, array, source in zip(targets, arrays, sources, strict=True):
                if type(source) is _Place:
                    target[...] = array
            return host.to(self.device, non_blocking=self._is_late), sources
        if self._is_late:
            block.pin(functools.partial(cuda.pin, device=self.device))
            self._held.append(memory)
        host = self._torch.from_numpy(memory)
        buffer = host.to(self.device, non_blocking=self._is_late, copy=True)
        self._note_copies()
        return buffer, sources

    def _note_copies(self) -> None:
        if self._is_late:
            self._waits.append(cuda.mark(self.device))

    def keep(self, value: Any) -> Any:
        """A copy on the device. A compiled policy may write its next answer over this one."""
        return to_tensor(value, self.device, copy=True)

    def fetch(self, kept: Any) -> Any:
        """Arrays for tensors that `keep` gave. When they have come, so has all that was sent."""
        if self._is_late:
            kept = map_arrays(self._start_fetch, kept)
            self._note_copies()
        self.wait()
        return map_arrays(to_array, kept)

    def _start_fetch(self, tensor: Any) -> Any:
        return tensor.to("cpu", non_blocking=True) if is_tensor(tensor) else tensor

    def wait(self) -> None:
        for finish in self._waits:
            finish()
        self._waits, self._held = [], []

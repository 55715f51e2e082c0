"""Maps shared memory without holding a descriptor for it, and keeps batches in it from forks."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import weakref
from typing import Any

from vecenv.supervisor.logs import anonymous_file
from vecenv.table.blocks import Blocks, block_bytes, unpin_all
from vecenv.table.layout import Layout
from vecenv.table.table import table_bytes

# A runner's file has its bell, which all of its workers ring, then the table, then the blocks.
TABLE_AT = mmap.PAGESIZE
_MAP_FIXED = 0x10

# These are by address. None has a callback in Python, where a Ctrl-C would be swallowed.
_unmappers: dict[int, weakref.ref[Any]] = {}
_freers: dict[int, weakref.ref[Any]] = {}
_shared: dict[int, weakref.ref[Any]] = {}  # the blocks, which a batch may outlive its runner in
_pools: set[weakref.ref[Blocks]] = set()


def block_at(layout: Layout, number: int) -> int:
    pages = -(-table_bytes(layout) // mmap.PAGESIZE)
    return TABLE_AT + pages * mmap.PAGESIZE + number * block_bytes(layout)


def _map(address: int | None, size_bytes: int, flags: int, fd: int, offset: int) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, number = ctypes.c_void_p, ctypes.c_int
    libc.mmap.restype = pointer
    libc.mmap.argtypes = (pointer, ctypes.c_size_t, number, number, number, ctypes.c_long)
    found: int = libc.mmap(address, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, offset)
    if found == pointer(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return found


def _call_when_gone(memory: Any, name: str, *arguments: Any) -> weakref.ref[Any]:
    """Calls that function of libc, which ignores the reference that comes as one more argument."""
    function = ctypes.CDLL(None)[name]
    function.argtypes = (*map(type, arguments), ctypes.py_object)
    return weakref.ref(memory, functools.partial(function, *arguments))


def map_shared(fd: int, size_bytes: int, offset: int = 0, owns: bool = False) -> Any:
    """A writable buffer over the file, unmapped when the last array over it has gone.

    `mmap.mmap` keeps a copy of the descriptor and cannot be closed while the caller has views, so a
    closed runner would keep one open.

    If this process `owns` that part, its pages are then freed too. Otherwise a batch that outlives
    its runner would keep the whole file.
    """
    address = _map(None, size_bytes, mmap.MAP_SHARED, fd, offset)
    memory = (ctypes.c_ubyte * size_bytes).from_address(address)
    part = ctypes.c_void_p(address), ctypes.c_size_t(size_bytes)
    _unmappers[address] = _call_when_gone(memory, "munmap", *part)
    if owns and hasattr(mmap, "MADV_REMOVE"):  # the later callback is called first
        _freers[address] = _call_when_gone(memory, "madvise", *part, ctypes.c_int(mmap.MADV_REMOVE))
    return memory


def shared_blocks(layout: Layout, fd: int) -> Blocks:
    def provide(number: int) -> Any:
        memory = map_shared(fd, block_bytes(layout), block_at(layout, number), owns=True)
        _shared[ctypes.addressof(memory)] = weakref.ref(memory)
        return memory

    blocks = Blocks(layout, provide)
    _pools.add(weakref.ref(blocks, _pools.discard))
    return blocks


def _detach_batches() -> None:
    """A forked child would see later steps in the batches that it has, and share its edits."""
    unpin_all()
    in_use = set()
    for blocks in filter(None, [pool() for pool in list(_pools)]):
        for number, block in list(blocks.made.items()):
            if block.is_lent():
                del blocks.made[number]
            else:
                in_use.add(ctypes.addressof(block.memory))
    for address in _shared.keys() - in_use:
        if (memory := _shared.pop(address)()) is not None:
            with open(anonymous_file(), "r+b") as copy:
                copy.write(memory)
                copy.flush()
                flags = mmap.MAP_PRIVATE | _MAP_FIXED
                _map(address, len(memory), flags, copy.fileno(), 0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_detach_batches, after_in_child=_freers.clear)

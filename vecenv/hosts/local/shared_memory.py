"""Maps shared memory without holding a descriptor for it, and keeps batches in it from forks."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from typing import Any

from vecenv.supervisor.logs import anonymous_file
from vecenv.table.blocks import Blocks, block_bytes
from vecenv.table.layout import Layout
from vecenv.table.table import table_bytes

# A runner's file has its bell, which all of its workers ring, then the table, then the blocks.
TABLE_AT = mmap.PAGESIZE
_MAP_FIXED = 0x10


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


def map_shared(fd: int, size_bytes: int, offset: int = 0, owns: bool = False) -> Any:
    """A writable buffer over the file, unmapped when the last array over it has gone.

    `mmap.mmap` keeps a copy of the descriptor and cannot be closed while the caller has views, so a
    closed runner would keep one open.

    If this process `owns` that part, its pages are then freed too. Otherwise a batch that outlives
    its runner would keep the whole file.
    """
    address, libc = _map(None, size_bytes, mmap.MAP_SHARED, fd, offset), ctypes.CDLL(None)
    memory = (ctypes.c_ubyte * size_bytes).from_address(address)
    part, owner = (ctypes.c_void_p(address), ctypes.c_size_t(size_bytes)), os.getpid()

    def unmap() -> None:
        if owns and os.getpid() == owner and hasattr(mmap, "MADV_REMOVE"):
            libc.madvise(*part, mmap.MADV_REMOVE)
        libc.munmap(*part)

    weakref.finalize(memory, unmap).atexit = False
    return memory


# By its id: the memory of each block that is still shared, which a batch may outlive its runner in.
_shared: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_pools: weakref.WeakSet[Blocks] = weakref.WeakSet()


def shared_blocks(layout: Layout, fd: int) -> Blocks:
    def provide(number: int) -> Any:
        memory = map_shared(fd, block_bytes(layout), block_at(layout, number), owns=True)
        _shared[id(memory)] = memory
        return memory

    _pools.add(blocks := Blocks(layout, provide))
    return blocks


def _detach_batches() -> None:
    """A forked child would see later steps in the batches that it has, and share its edits."""
    in_use = set()
    for blocks in list(_pools):
        for number, block in list(blocks.made.items()):
            if block.is_lent():
                del blocks.made[number]
            else:
                in_use.add(id(block.memory))
    for key, memory in list(_shared.items()):
        if key not in in_use:
            del _shared[key]
            with open(anonymous_file(), "r+b") as copy:
                copy.write(memory)
                copy.flush()
                flags = mmap.MAP_PRIVATE | _MAP_FIXED
                _map(ctypes.addressof(memory), len(memory), flags, copy.fileno(), 0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_detach_batches)

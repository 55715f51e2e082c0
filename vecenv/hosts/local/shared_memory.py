"""Maps shared memory without holding a descriptor for it."""

from __future__ import annotations

import mmap
import os
import weakref
from typing import Any


def map_shared(fd: int, size_bytes: int, offset: int = 0) -> Any:
    """A writable buffer over the file, unmapped when the last array over it has gone.

    `mmap.mmap` keeps a copy of the descriptor and cannot be closed while the caller has views, so a
    closed runner would keep one open.
    """
    try:
        import ctypes
    except ImportError:  # some builds of Python have none
        return mmap.mmap(fd, size_bytes, offset=offset)
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, flags = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.restype = pointer
    libc.mmap.argtypes = (pointer, size, flags, flags, flags, ctypes.c_long)
    libc.munmap.argtypes = (pointer, size)
    address = libc.mmap(
        None, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, offset
    )
    if address == pointer(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_ubyte * size_bytes).from_address(address)
    weakref.finalize(memory, libc.munmap, address, size_bytes).atexit = False
    return memory

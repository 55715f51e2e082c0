"""Recognises values that are there to be shared between processes, and so must not be copied."""

from __future__ import annotations

import mmap
import sys
from typing import Any, NamedTuple

import numpy as np

MULTIPROCESSING = ("multiprocessing", "multiprocess")
_SHARING_MODULES = {
    f"{package}.{module}"
    for package in MULTIPROCESSING
    for module in ("connection", "queues", "shared_memory", "sharedctypes", "synchronize")
}
_RUNNERS_OWN = "/memfd:vecenv"  # a batch's arrays, which later steps overwrite


class Mapped(NamedTuple):
    """A range of this process's addresses that shows a file, from `offset` on."""

    start: int
    stop: int
    writable: bool
    offset: int
    inode: int
    path: str


def shared_mappings() -> list[Mapped]:
    """Those whose changes other processes see. Only Linux tells."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as file:
            lines = [line.rstrip("\n").split(maxsplit=5) for line in file if "s " in line]
    except OSError:
        return []
    found = []
    for span, access, offset, _, inode, *path in lines:
        if access[3] == "s" and path and not path[0].startswith(_RUNNERS_OWN):
            start, stop = [int(edge, 16) for edge in span.split("-")]
            found.append(Mapped(start, stop, "w" in access, int(offset, 16), int(inode), path[0]))
    return found


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_ctype(value: Any) -> bool:
    return hasattr(type(value), "_b_base_")


def is_proxy(value: Any) -> bool:
    """Whether it stands for an object in a `Manager`'s process."""
    return hasattr(type(value), "_callmethod")


def is_shared(value: Any) -> bool:
    """Whether `value` itself is shared memory, a view of some, a proxy, a lock or a queue."""
    if value is None:
        return False
    if is_proxy(value) or any(kind.__module__ in _SHARING_MODULES for kind in type(value).__mro__):
        return True
    memory = owners(value)[-1]
    if isinstance(memory, mmap.mmap):
        return "ACCESS_COPY" not in repr(memory)  # no attribute tells
    if not is_tensor(memory) or not memory.is_cpu:  # torch calls any tensor on a GPU shared
        return False
    try:
        storage = memory.untyped_storage()
        if storage.is_shared() or storage.resizable():
            return bool(storage.is_shared())
        address = storage.data_ptr()  # it has been borrowed, as by `from_numpy`
    except (RuntimeError, NotImplementedError):  # a sparse or a lazy one has no storage
        return False
    return any(each.start <= address < each.stop for each in shared_mappings())


def owners(value: Any) -> list[Any]:
    """`value`, the object whose memory it shows, and so on to the one that owns the memory."""
    found = []
    while value is not None:
        found.append(value)
        value = _owner(value)
    return found


def _owner(view: Any) -> Any:
    if isinstance(view, np.ndarray) or type(view).__name__ == "DummyArray":  # of `as_strided`
        return view.base
    if isinstance(view, memoryview):
        return view.obj
    if not is_ctype(view):
        return None
    if view._b_base_ is not None:
        return view._b_base_
    alive = getattr(view, "_objects", None)  # where ctypes keeps what `from_buffer` was given
    kept = alive.values() if isinstance(alive, dict) else [alive]
    return next((each for each in kept if isinstance(each, memoryview)), None)


def describe(value: Any) -> str:
    """For an error. It reads none of the memory, which may have been closed."""
    kind = type(value)
    if isinstance(value, np.ndarray) or is_tensor(value):
        file = getattr(value, "filename", None)
        where = f"on {file}" if file else "in shared memory"
        return f"the {kind.__name__} of shape {tuple(value.shape)} {where}"
    return f"the {kind.__module__}.{kind.__name__}"

"""Pickles shared memory and proxies so that a worker attaches to them, and refuses the rest."""

from __future__ import annotations

import contextlib
import functools
import importlib
import mmap
import operator
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vecenv.errors import ConfigError
from vecenv.values.sharing import (
    MULTIPROCESSING,
    Mapped,
    describe,
    is_ctype,
    is_proxy,
    is_shared,
    is_tensor,
    owners,
    shared_mappings,
)

_ARRAYS = (np.ndarray, np.memmap, np.recarray, np.matrix)
_USE_A_MANAGER = (
    "cannot be shared with a worker that has been started afresh or is running already. Use a "
    "multiprocessing.Manager's Lock, Queue, Event or Value, or a RawValue or RawArray"
)
_NO_FILE = (
    "is in memory that a worker cannot open, or that has been closed. Use a Manager's proxy, an "
    "open SharedMemory or a np.memmap, or pass a copy"
)
_TOO_FAR = (
    "cannot be shared with another machine. Pass a copy and send later values with set_attr, or "
    "pass a Ray actor's handle"
)


class Unshareable(Exception):
    """Says which value it is, and what to do instead."""

    def __init__(self, value: Any, reason: str) -> None:
        super().__init__(f"{describe(value)} {reason}")


class _File(NamedTuple):
    """A mapped part of a file, and the paths by which another process may find it."""

    mapped: Mapped
    paths: tuple[str, ...]

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        for path in self.paths:
            with contextlib.suppress(OSError):
                if os.stat(path).st_ino == self.mapped.inode:
                    fd = os.open(path, os.O_RDWR if self.mapped.writable else os.O_RDONLY)
                    break
        else:
            raise ConfigError(
                f"the worker cannot open the shared memory at {self.mapped.path}; keep it open "
                "and in its place, on every node, until the runner has closed"
            )
        try:
            yield fd
        finally:
            os.close(fd)


class _Memory:
    """Becomes a `mmap` of its file, once for all the views that are pickled with it."""

    def __init__(self, file: _File) -> None:
        self.file = file

    def __reduce__(self) -> tuple[Any, ...]:
        mapped = self.file.mapped
        return _map, (self.file, mapped.offset, mapped.stop - mapped.start)


class Attacher:
    """The reductions for one pickle.

    Args:
        is_remote: The worker may be on another machine, where only a read-only file can be opened.

    Attributes:
        shared: What has been passed by reference, and must live as long as the pickle is of use.
    """

    def __init__(self, is_remote: bool) -> None:
        self.shared: list[Any] = []
        self._is_remote = is_remote
        self._memories: dict[Mapped, _Memory] = {}

    def reduce(self, value: Any) -> Any:
        """As `reducer_override`. Raises `Unshareable`."""
        if isinstance(value, type) and type(value).__name__ == "PyCArrayType":
            array: Any = value  # as `c_double * 3`, which has no name to be found by
            if array.__name__.endswith(f"_Array_{getattr(array, '_length_', '')}"):
                return operator.mul, (array._type_, array._length_)
        if isinstance(value, type) or not is_shared(value):
            return NotImplemented
        self.shared.append(value)
        if isinstance(value, (np.ndarray, memoryview, mmap.mmap)) or is_ctype(value):
            return self._reduce_view(value)
        if is_tensor(value):
            return self._reduce_tensor(value)
        if self._is_remote:
            raise Unshareable(value, _TOO_FAR)
        if is_proxy(value):
            return _reduce_proxy(value)
        if {"SharedMemory", "ShareableList"} & {kind.__name__ for kind in type(value).__mro__}:
            return _attach_by_name, (type(value), getattr(value, "shm", value).name)
        raise Unshareable(value, _USE_A_MANAGER)

    def _reduce_view(self, view: Any) -> Any:
        if getattr(owners(view)[-1], "closed", False):
            raise Unshareable(view, _NO_FILE)
        if isinstance(view, np.ndarray):
            if not view.size:
                return NotImplemented
            if type(view) not in _ARRAYS or view.dtype.hasobject:
                raise Unshareable(view, "cannot be shared; pass a plain array on that memory")
            memory, at = self._locate(view, _address(view))
            layout = view.shape, view.dtype, memory, at, view.strides
            about = {
                k: getattr(view, k) for k in ("filename", "offset", "mode") if hasattr(view, k)
            }
            return _array, (type(view), layout, view.flags.writeable, about)
        if isinstance(view, memoryview):
            return memoryview, (np.asarray(view),)
        memory, at = self._locate(view, _address(np.frombuffer(view, np.uint8)))
        if isinstance(view, mmap.mmap):
            return _map, (memory.file, memory.file.mapped.offset + at, len(view))
        return _ctype, (type(view), memory, at)

    def _reduce_tensor(self, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        if type(tensor) is torch.nn.Parameter or not tensor.numel():
            return NotImplemented  # a parameter pickles its data as a tensor
        memory, at = self._locate(tensor, tensor.data_ptr())
        first, rest = divmod(memory.file.mapped.offset + at, tensor.element_size())
        if rest or type(tensor) is not torch.Tensor or tensor.is_conj() or tensor.is_neg():
            raise Unshareable(tensor, "cannot be shared; pass a plain tensor on that memory")
        layout = first, tuple(tensor.shape), tensor.stride()
        return _tensor, (memory.file, tensor.dtype, layout, tensor.requires_grad)

    def _locate(self, value: Any, address: int) -> tuple[_Memory, int]:
        """The memory that `address` lies in, and how far into it."""
        known = self._mappings or _by_file_name(value)
        mapped = next((each for each in known if each.start <= address < each.stop), None)
        if mapped is None:
            raise Unshareable(value, _NO_FILE)
        if mapped not in self._memories:
            # A file that has been deleted, as most shared memory is, opens through a descriptor.
            paths = [mapped.path, *([] if self._is_remote else self._open.get(mapped.path, []))]
            paths = [path for path in paths if _inode(path) == mapped.inode]
            if self._is_remote and (mapped.writable or not paths):
                raise Unshareable(value, _TOO_FAR)
            if not paths:
                raise Unshareable(value, _NO_FILE)
            self._memories[mapped] = _Memory(_File(mapped, tuple(paths)))
        return self._memories[mapped], address - mapped.start

    @functools.cached_property
    def _mappings(self) -> list[Mapped]:
        return shared_mappings()

    @functools.cached_property
    def _open(self) -> dict[str, list[str]]:
        """The paths of this process's descriptors, by their files' names."""
        found: dict[str, list[str]] = {}
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(f"/proc/{os.getpid()}/fd")):
                with contextlib.suppress(OSError):
                    found.setdefault(os.readlink(entry.path), []).append(entry.path)
        return found


def _by_file_name(view: Any) -> list[Mapped]:
    """Where the system lists no mappings, a `np.memmap` still knows its own."""
    *views, memory = owners(view)
    if not views or getattr(whole := views[-1], "filename", None) is None:
        return []
    start, path = _address(np.frombuffer(memory, np.uint8)), str(whole.filename)
    offset = whole.offset - whole.offset % mmap.ALLOCATIONGRANULARITY
    return [Mapped(start, start + len(memory), whole.mode != "r", offset, _inode(path), path)]


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def _inode(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return -1


def _reduce_proxy(proxy: Any) -> Any:
    """multiprocessing sends the keys only to children of its own."""
    (package,) = {kind.__module__.partition(".")[0] for kind in type(proxy).__mro__} & {
        *MULTIPROCESSING
    }
    rebuild, (*arguments, options) = proxy.__reduce__()
    options["authkey"] = bytes(proxy._authkey)
    key = bytes(sys.modules[package].current_process().authkey)
    return _proxy, (package, key, rebuild, (*arguments, options))


# The rest runs in the worker.


def _proxy(package: str, key: bytes, rebuild: Any, arguments: tuple[Any, ...]) -> Any:
    importlib.import_module(package).current_process().authkey = key  # for proxies in its values
    return rebuild(*arguments)


def _attach_by_name(kind: Any, name: str) -> Any:
    """Untracked, or else the memory would be unlinked when this worker ends."""
    tracked = [sys.modules.get(f"{package}.resource_tracker") for package in MULTIPROCESSING]
    with contextlib.ExitStack() as undo:
        for tracker in filter(None, tracked):
            undo.callback(setattr, tracker, "register", tracker.register)
            vars(tracker)["register"] = lambda *arguments: None
        return kind(name=name)


def _map(file: _File, offset: int, length: int) -> mmap.mmap:
    access = mmap.ACCESS_WRITE if file.mapped.writable else mmap.ACCESS_READ
    with file.opened() as fd:
        length = min(length, os.fstat(fd).st_size - offset)  # the last page may be part empty
        return mmap.mmap(fd, length, access=access, offset=offset)


def _array(kind: Any, layout: tuple[Any, ...], writable: bool, about: dict[str, Any]) -> Any:
    array = np.ndarray.__new__(kind, *layout)
    array.flags.writeable = writable
    if kind is np.memmap:
        vars(array).update(about, _mmap=array.base)
    return array


def _ctype(kind: Any, memory: mmap.mmap, at: int) -> Any:
    return kind.from_buffer(memory, at)


def _tensor(file: _File, dtype: Any, layout: tuple[Any, ...], requires_grad: bool) -> Any:
    torch = importlib.import_module("torch")
    with file.opened() as fd:
        size = os.fstat(fd).st_size
        storage = torch.UntypedStorage.from_file(f"/proc/self/fd/{fd}", file.mapped.writable, size)
    return torch.empty(0, dtype=dtype).set_(storage, *layout).requires_grad_(requires_grad)


def part_from_parent() -> None:
    """In a forked worker, whose proxies would otherwise all talk over the caller's connection.

    The fork is `multiprocess`'s, which does this only for its own objects.
    """
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        util._run_after_forkers()

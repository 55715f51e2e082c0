"""CPU time and memory of process trees."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import TYPE_CHECKING

from vecenv.supervisor.env_context import ProcessInfo

if TYPE_CHECKING:
    import psutil


def family_of(pid: int) -> list[psutil.Process]:
    """A process and its descendants; empty if it is gone."""
    import psutil

    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def has_ended(pid: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def is_stopped(pid: int) -> bool:
    """Whether a signal or a debugger has suspended the process."""
    import psutil

    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except psutil.Error:
        return False


def _usage(*pids: int) -> tuple[float, int]:
    import psutil

    processes: dict[int, psutil.Process] = {}
    for pid in pids:
        if pid not in processes:
            processes.update({process.pid: process for process in family_of(pid)})
    cpu_s, memory_bytes = 0.0, 0
    for process in processes.values():
        with contextlib.suppress(psutil.Error):
            times = process.cpu_times()
            cpu_s += times.user + times.system + times.children_user + times.children_system
            memory_bytes += process.memory_info().rss
    return cpu_s, memory_bytes


def measure(info: ProcessInfo) -> ProcessInfo:
    """A copy with `cpu_s` and `memory_bytes` of the process and its descendants; 0 once gone."""
    if info.pid is None:
        return info
    cpu_s, memory_bytes = _usage(info.pid)
    return dataclasses.replace(info, cpu_s=cpu_s, memory_bytes=memory_bytes)


def tree_memory_bytes(*pids: int) -> int:
    """Resident memory of processes and their descendants. Shared pages count once for each."""
    return _usage(*pids)[1]

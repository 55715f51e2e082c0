"""How much of a round other processes, the hypervisor or a shared quota have taken from us.

"We" are this process and its descendants: the workers, and the games' programs.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from vecenv.hosts.cpus import control_groups, read_or_empty
from vecenv.supervisor.keeper import portable
from vecenv.supervisor.usage import family_of

# Idle time is counted in ticks of 10 ms, which say nothing about a shorter round than this.
_SHORTEST_S = 0.05
# What a quiet machine's own services, and the rounding to ticks, may come to.
_QUIET_SHARE = 0.05
# What is left beyond this is too little to be told from rounding.
_NEARLY_ALL = 0.9
_MOST_SHARE = 0.999
_YARDSTICK = """
import time

def work():
    began, words = time.thread_time(), {}
    for number in range(15_000):
        words[number & 255] = str(number)
    return 1e6 * (time.thread_time() - began)

print(sorted(work() for _ in range(11))[5])
"""


class Usage(NamedTuple):
    """Seconds: running totals, or with `since` those of a round.

    Attributes:
        cpu_s: The CPU time of all of us.
        thread_s: That of the calling thread.
        queued_s: How long our threads were ready to run but had no CPU, or `None` if unknown.
        thread_queued_s: The same for the calling thread, or 0 if unknown.
        busy_s: How long the CPUs that we may use have worked, for anyone.
        machine_s: The same for all of the machine's CPUs.
        stolen_s: How long the hypervisor has withheld the CPUs that we may use.
        throttled_s: How long a control group has held us to its quota.
    """

    wall_s: float
    cpu_s: float
    thread_s: float
    queued_s: float | None
    thread_queued_s: float
    busy_s: float
    machine_s: float
    stolen_s: float
    throttled_s: float

    def since(self, before: Usage) -> Usage:
        pairs = zip(self, before, strict=True)
        spans = [None if now is None or then is None else now - then for now, then in pairs]
        return Usage._make(spans)


def lost_shares(used: Usage) -> tuple[float, float]:
    """The least and the most of a round's time that it would not have needed on a quiet machine."""
    others_s = max(0.0, used.busy_s - used.cpu_s) if used.wall_s >= _SHORTEST_S else used.wall_s
    # A thread that ends takes its count with it, and may leave less than nothing.
    queued_s = used.wall_s if used.queued_s is None or used.queued_s < 0 else used.queued_s
    # Our own processes queue behind each other too, but others cannot cost more than they took.
    lost_s = min(queued_s, others_s)
    if others_s > _QUIET_SHARE * used.wall_s:  # or else we have used up the quota by ourselves
        lost_s += used.throttled_s
    # Only if one thread does all the work is each of its waits sure to delay the next step.
    is_alone = used.cpu_s - used.thread_s < _QUIET_SHARE * used.thread_s
    least_s = min(used.thread_queued_s, lost_s) if is_alone else 0.0
    least, most = (each / used.wall_s for each in (least_s, lost_s + used.stolen_s))
    if most > _NEARLY_ALL and not is_alone:
        most = 1.0
    return min(least, _MOST_SHARE), min(most, _MOST_SHARE)


def load_of_others(used: Usage, cpus: int) -> float:
    """The share of the machine's `cpus` that others have kept busy."""
    return min(max(used.machine_s - used.cpu_s, 0.0) / cpus / used.wall_s, 1.0)


def read_usage() -> Usage:
    family = family_of(os.getpid())
    own = _queued_s(Path("/proc/thread-self"))
    threads = (thread for each in family for thread in _threads(each.pid))
    queued_s = None if own is None else sum(_queued_s(thread) or 0.0 for thread in threads)
    cpu_s, cpus = sum(map(_cpu_s, family)), psutil.cpu_times(percpu=True)
    ours, wall_s = _ours(cpus), time.perf_counter()
    return Usage(
        wall_s=wall_s,
        cpu_s=cpu_s,
        thread_s=time.thread_time(),
        queued_s=queued_s,
        thread_queued_s=own or 0.0,
        busy_s=_busy_s(ours, wall_s),
        machine_s=_busy_s(cpus, wall_s),
        stolen_s=sum(getattr(cpu, "steal", 0.0) for cpu in ours),
        throttled_s=throttled_s(),
    )


def yardstick_us() -> float:
    """The CPU time of a fixed piece of work, about a millisecond.

    It shows what no counter does: a neighbour on the same physical core, or a slower clock. It has
    an interpreter of its own, or else a game that slows ours, as by tracing, would excuse itself.
    """
    return float(subprocess.check_output([sys.executable, "-I", "-S", "-c", _YARDSTICK]))


def throttled_s(root: Path = Path("/")) -> float:
    """Over our control group and each that contains it, in either version of their files."""
    files = {each.resolve() / "cpu.stat" for each in control_groups(root)}
    units = {"throttled_usec": 1e-6, "throttled_time": 1e-9}
    lines = [line.split() for each in files for line in read_or_empty(each).splitlines()]
    return sum(units[words[0]] * int(words[1]) for words in lines if words[0] in units)


def _busy_s(cpus: list[Any], wall_s: float) -> float:
    """A kernel without a regular tick measures idle time exactly, and only samples the rest."""
    idle = ("idle", "iowait", "steal")
    return sum(wall_s - sum(getattr(cpu, name, 0.0) for name in idle) for cpu in cpus)


def _ours(cpus: list[Any]) -> list[Any]:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    # A container may show only its own CPUs, numbered afresh.
    return [cpus[each] for each in allowed] if allowed and max(allowed) < len(cpus) else cpus


def _cpu_s(process: psutil.Process) -> float:
    """With that of its children that have ended."""
    with contextlib.suppress(psutil.Error, OSError):
        times = process.cpu_times()
        # This is Linux's number for another process's CPU clock, which is finer than /proc's ticks.
        own_s = sum(times[:2]) if portable() else time.clock_gettime(~process.pid << 3 | 2)
        return float(own_s + times.children_user + times.children_system)
    return 0.0


def _threads(pid: int) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        yield from Path(f"/proc/{pid}/task").iterdir()


def _queued_s(thread: Path) -> float | None:
    words = [] if portable() else read_or_empty(thread / "schedstat").split()
    # A kernel that keeps no such counts may write zeros, even for the times that a thread has run.
    return int(words[1]) / 1e9 if len(words) == 3 and int(words[2]) else None

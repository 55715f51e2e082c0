"""How many CPUs this process may really use."""

from __future__ import annotations

import math
import os
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The smaller of the affinity mask and the cgroup quota, and at least one."""
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    cpus = len(affinity) if affinity else os.cpu_count() or 1
    return max(1, min([cpus, *[math.ceil(quota) for quota in _quotas(root)]]))


def _quotas(root: Path) -> list[float]:
    """The limits, in CPUs, of our control group and of each that contains it."""
    mount = root / "sys/fs/cgroup"
    folders = {mount, mount / "cpu"}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            base = mount / "cpu" if controllers else mount
            folders.update(base / part for part in (group, *group.parents))
    quotas = []
    for folder in folders:
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        words = (_read(folder / "cpu.max") or version_1).split()
        if len(words) == 2 and all(word.isdigit() and int(word) > 0 for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return quotas


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""

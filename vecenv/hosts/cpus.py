"""How many CPUs this process may really use."""

from __future__ import annotations

import math
import os
from pathlib import Path

# Slurm's, Grid Engine's and LSF's. A cluster need not hold a job to them by a mask or a quota.
_JOB_VARIABLES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NSLOTS", "LSB_DJOB_NUMPROC")


def usable_cpus(root: Path = Path("/")) -> int:
    """The smallest of the affinity mask, the cgroup quota and a cluster job's share; at least 1."""
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    cpus = len(affinity) if affinity else os.cpu_count() or 1
    return max(1, min([cpus, *map(math.ceil, _quotas(root)), *_job_shares()]))


def _job_shares() -> list[int]:
    words = [os.environ.get(name, "").strip() for name in _JOB_VARIABLES]
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]


def _quotas(root: Path) -> list[float]:
    """The limits, in CPUs, of our control group and of each that contains it."""
    mount = root / "sys/fs/cgroup"
    folders = {mount, mount / "cpu"}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            # Version 1 mounts controllers that go together as one, which `cpu` may be a link to.
            names = {controllers, ",".join(sorted(controllers.split(","))), controllers and "cpu"}
            folders.update(
                mount / name / part for name in names for part in (group, *group.parents)
            )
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

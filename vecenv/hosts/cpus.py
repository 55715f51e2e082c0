"""How many CPUs this process may really use, and how many threads that leaves each worker."""

from __future__ import annotations

import math
import os
import re
import socket
import sys
from pathlib import Path
from typing import Any

# How many ranks torchrun, Open MPI, MPICH and Intel MPI, or Cray's launcher has on this node.
_LOCAL_RANKS = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "PALS_LOCAL_SIZE",
)


def usable_cpus(root: Path = Path("/")) -> int:
    """This rank's part of the affinity mask, the cgroup quota and a job's CPUs; at least 1."""
    ranks, tasks = _local_ranks(), _slurm_tasks("SLURM_STEP_TASKS_PER_NODE")
    # Each of srun's tasks may be a torchrun with ranks of its own. Otherwise they are the ranks.
    sharers = ranks * tasks if "TORCHELASTIC_RUN_ID" in os.environ else max(ranks, tasks)
    shared = [*map(math.ceil, _quotas(root)), *_job_cpus()]
    # A rank that has been pinned has a narrower mask than its launcher, and that is its own.
    own = [_mask(0), max(_mask(0), _mask(os.getppid())) // ranks, *_counts("SLURM_CPUS_PER_TASK")]
    return max(1, min(own + [cpus // sharers for cpus in shared]))


def default_workers() -> int:
    """One for each usable CPU. In a Ray task or actor, only for those that it has reserved."""
    held = held_on_ray()
    return usable_cpus() if held is None else max(1, min(usable_cpus(), int(held.get("CPU", 0))))


def held_on_ray() -> dict[str, float] | None:
    """What Ray has reserved for this process, or `None` if it is no task or actor of Ray's."""
    ray: Any = sys.modules.get("ray")
    if not hasattr(ray, "is_initialized") or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    is_worker = getattr(context.worker, "mode", None) == ray.WORKER_MODE
    return dict(context.get_assigned_resources()) if is_worker else None


def most_threads(workers: int) -> int | None:
    """For each worker in a job, whose script or launcher sets thread counts for a whole rank."""
    # Ray sets it to the CPUs of a task or actor. Any other value is the user's.
    if os.environ.get("OMP_NUM_THREADS") == str(int((held_on_ray() or {}).get("CPU", -1))):
        return max(1, default_workers() // workers)
    is_job = _job_cpus() or _local_ranks() > 1
    return max(1, usable_cpus() // workers) if is_job else None


def _mask(pid: int) -> int:
    try:
        return len(os.sched_getaffinity(pid))
    except (AttributeError, OSError):
        return 0 if pid else os.cpu_count() or 1


def _counts(*names: str) -> list[int]:
    words = [os.environ.get(name, "").strip() for name in names]
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]


def _local_ranks() -> int:
    return max(_counts(*_LOCAL_RANKS), default=1)


def _slurm_tasks(name: str) -> int:
    """This node's entry in a list such as "2(x3),1"."""
    node = max(_counts("SLURM_NODEID"), default=0)
    for tasks, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(name, "")):
        if (node := node - int(times or 1)) < 0:
            return max(int(tasks), 1)
    return 1


def _job_cpus() -> list[int]:
    """What a scheduler has granted on this node. It need not enforce that by a mask or a quota."""
    in_step = "SLURM_STEP_TASKS_PER_NODE" in os.environ
    tasks = _slurm_tasks("SLURM_STEP_TASKS_PER_NODE" if in_step else "SLURM_TASKS_PER_NODE")
    granted = [cpus * tasks for cpus in _counts("SLURM_CPUS_PER_TASK")]
    granted += _counts("SLURM_CPUS_ON_NODE", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC")
    if any(name.startswith("PBS_") for name in os.environ):
        granted += _counts("NCPUS")
    granted += [slots // max(_counts("NHOSTS"), default=1) for slots in _counts("NSLOTS")]
    # LSF's, as "name slots name slots".
    slots = dict(re.findall(r"([^\s.]+)\S*\s+(\d+)", os.environ.get("LSB_MCPU_HOSTS", "")))
    if slots:
        granted.append(
            int(slots.get(socket.gethostname().split(".")[0], next(iter(slots.values()))))
        )
    return granted


def control_groups(root: Path) -> set[Path]:
    """The folders of our control group for CPUs and of each that contains it. Some are links."""
    mount = root / "sys/fs/cgroup"
    folders = {mount, mount / "cpu"}
    for line in read_or_empty(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            # Version 1 mounts controllers that go together as one, which `cpu` may be a link to.
            names = {controllers, ",".join(sorted(controllers.split(","))), controllers and "cpu"}
            folders.update(
                mount / name / part for name in names for part in (group, *group.parents)
            )
    return folders


def _quotas(root: Path) -> list[float]:
    """The control groups' limits, in CPUs."""
    quotas = []
    for folder in control_groups(root):
        quota, period = (read_or_empty(folder / f"cpu.cfs_{n}_us") for n in ("quota", "period"))
        words = (read_or_empty(folder / "cpu.max") or f"{quota} {period}").split()
        if len(words) == 2 and all(word.isdigit() and int(word) > 0 for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return quotas


def read_or_empty(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""

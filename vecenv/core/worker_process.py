"""What a worker's own code and its games both know of that process."""

from __future__ import annotations

import os

# Otherwise each process that starts JAX takes 75% of the GPU's memory at once.
NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

_worker_pid: int | None = None


def become_worker() -> None:
    global _worker_pid
    _worker_pid = os.getpid()


def in_worker() -> bool:
    """Whether this process is a worker, rather than the caller's own."""
    return os.getpid() == _worker_pid

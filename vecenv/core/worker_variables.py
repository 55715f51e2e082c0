"""The variables of a worker's environment that both its launcher and its games know of."""

from __future__ import annotations

import os

# Otherwise each process that starts JAX takes 75% of the GPU's memory at once.
NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
WORKER_MARK = "VECENV_WORKER"


def in_worker() -> bool:
    """Whether this process is a worker, rather than the caller's own."""
    return os.environ.get(WORKER_MARK) == "1"

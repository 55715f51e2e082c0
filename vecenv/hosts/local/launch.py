"""Starts worker processes, all alike: with the caller's path, folder and environment at `make`."""

from __future__ import annotations

import json
import os
import sys

from vecenv.compiled import COMPILED, PACKAGE
from vecenv.hosts.cpus import most_threads
from vecenv.hosts.local import packets, worker
from vecenv.hosts.local.handover import has_futex
from vecenv.hosts.local.pickling import pickle_for_worker
from vecenv.supervisor.env_context import NO_PREALLOCATION
from vecenv.supervisor.tree import ProcessTree

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "PJRT_NPROC",  # XLA, under JAX
)
# A child that sees these takes itself for an MPI rank, and hangs in MPI_Init.
_MPI_PREFIXES = ("OMPI_", "PMI_")

# It imports the caller's own vecenv, although the path may by now lead to another, as in a clone.
_BOOTSTRAP = """\
import importlib.machinery, importlib.util, json, sys
home, *sys.path[:] = json.loads(sys.argv[1])
spec = importlib.machinery.PathFinder.find_spec("vecenv", [home])
sys.modules["vecenv"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["vecenv"])
from vecenv.hosts.local.worker import main
main(*map(int, sys.argv[2:]))
"""


class Launcher:
    """Its workers hand over by futex or by socket as `uses_futex` says."""

    def __init__(self, start_method: str, workers: int) -> None:
        self._fork = start_method == "fork"
        self.uses_futex = has_futex()
        self._cwd = os.getcwd()
        path = [entry for entry in sys.path if isinstance(entry, str)]
        self._paths = json.dumps([str(PACKAGE.parent), *path])
        self._env = {k: v for k, v in os.environ.items() if not k.startswith(_MPI_PREFIXES)}
        self._env = {**NO_PREALLOCATION, **self._env}
        self._env.setdefault("PYTHONHASHSEED", "0")  # or the order of a set of strings would vary
        self._env["VECENV_NO_C"] = str(int(not COMPILED))
        # The other libraries fall back on OMP_NUM_THREADS, so a default would override that one.
        if "OMP_NUM_THREADS" not in self._env:
            self._env = {**dict.fromkeys(_THREAD_VARIABLES, "1"), **self._env}
        self._env.setdefault("PJRT_NPROC", self._env["OMP_NUM_THREADS"])  # XLA does not fall back
        most = most_threads(workers)
        for name in _THREAD_VARIABLES:
            outermost = self._env.get(name, "").partition(",")[0].strip()
            if most and outermost.isdecimal() and int(outermost) > most:
                self._env[name] = str(most)

    def launch(
        self, boot: worker.Boot, fds: tuple[int, int, int], ours: int
    ) -> tuple[ProcessTree, bytes]:
        """Run `worker.main` with `fds`. `ours` is the runner's end of the worker's socket.

        Gives the process, and what must be sent to it first.
        """
        arguments = (*fds, int(self.uses_futex))
        if not self._fork:
            argv = [sys.executable, "-c", _BOOTSTRAP, self._paths, *map(str, arguments)]
            greeting = packets.packet(
                packets.BOOT, pickle_for_worker(boot, "the runner's settings")
            )
            tree = ProcessTree.spawn(argv, cwd=self._cwd, env=self._env, pass_fds=fds, echo=True)
            return tree, greeting

        def run() -> None:
            os.close(ours)
            names = (*_THREAD_VARIABLES, *NO_PREALLOCATION)
            os.environ.update({k: self._env[k] for k in names if k in self._env})
            worker.main(*arguments, boot)

        return ProcessTree.fork(run, echo=True), b""

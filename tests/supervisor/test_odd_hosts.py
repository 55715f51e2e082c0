"""Kernels, sandboxes and clusters that differ from a plain Linux machine, simulated."""

import errno
import os
import socket
import sys

import psutil
import pytest
from games import Counter

import vecenv
from vecenv.hosts.cpus import usable_cpus
from vecenv.supervisor import Command, Prints, Supervisor, listeners
from vecenv.supervisor.listeners import Use

HEADER = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid\n"
SERVER = """
import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("serving", flush=True)
while True:
    server.accept()[0].close()
"""


def server(**options):
    return Command([sys.executable, "-S", "-c", SERVER, "{port}"], **options)


@pytest.fixture(autouse=True)
def linux(monkeypatch):
    monkeypatch.delenv("VECENV_PORTABLE", raising=False)


@pytest.mark.parametrize("content", ["", HEADER, None], ids=["empty", "header", "missing"])
def test_a_game_gets_ready_where_the_kernel_lists_no_sockets(tmp_path, monkeypatch, content):
    table = tmp_path / "tcp"
    if content is not None:
        table.write_text(content)
    monkeypatch.setattr(listeners, "_TABLES", {"tcp": [table], "udp": [table]})
    monkeypatch.setattr(psutil.Process, "net_connections", lambda *_: [], raising=False)
    with Supervisor(server(), start_timeout_s=10, max_restarts=0) as game:
        socket.create_connection(("127.0.0.1", game.port)).close()


def test_a_table_that_only_happens_to_be_empty_is_believed(monkeypatch):
    tables, real = [[]], listeners._table
    monkeypatch.setattr(listeners, "_table", lambda kind: tables.pop() if tables else real(kind))
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        assert listeners.look_at([port], set).strangers == {(port, Use.LISTENS)}


def test_workers_and_logs_do_without_a_refused_memfd(tmp_path, monkeypatch):
    def refuse(name):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "memfd_create", refuse)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    seen = []
    for workers in (0, 1):
        with vecenv.make(Counter, 2, workers=workers, seed=0) as envs:
            envs.reset()
            seen.append(envs.step(envs.sample_actions()).obs.tolist())
    assert seen[0] == seen[1]
    with Supervisor(server(ready=Prints("serving"))) as game:
        assert game.tail() == "serving" and os.listdir(tmp_path) == []


def slurm(**variables):
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


def torchrun(ranks):
    return {"LOCAL_WORLD_SIZE": str(ranks), "TORCHELASTIC_RUN_ID": "none"}


def test_a_rank_that_has_been_pinned_keeps_all_of_its_cpus(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16 if pid else 4)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert usable_cpus(tmp_path) == 4


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8"}, 4),
        ({"SLURM_CPUS_ON_NODE": "8"}, 8),
        ({"NSLOTS": "3"}, 3),
        ({"LSB_DJOB_NUMPROC": "2"}, 2),
        ({"SLURM_CPUS_PER_TASK": "64"}, 16),
        ({"SLURM_CPUS_PER_TASK": "", "SLURM_CPUS_ON_NODE": "4(x2)", "NSLOTS": "0"}, 16),
        ({"LOCAL_WORLD_SIZE": "4"}, 4),
        ({"LOCAL_WORLD_SIZE": "32"}, 1),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "NSLOTS": "12", "NHOSTS": "2"}, 3),
        ({"LSB_DJOB_NUMPROC": "12", "LSB_MCPU_HOSTS": "far 7 here.example 5"}, 5),
        ({"PBS_JOBID": "1", "NCPUS": "6"}, 6),
        ({"PBS_NUM_PPN": "6", "LOCAL_WORLD_SIZE": "2"}, 3),
        ({"NCPUS": "6"}, 16),
        # srun's tasks, then a batch script's one process, then a torchrun in that script.
        (slurm(CPUS_ON_NODE=12, STEP_TASKS_PER_NODE="4(x2),3", NODEID=1), 3),
        (slurm(CPUS_ON_NODE=12, STEP_TASKS_PER_NODE="4(x2),3", NODEID=2), 4),
        (slurm(CPUS_ON_NODE=12, TASKS_PER_NODE=4), 12),
        (slurm(CPUS_ON_NODE=12, TASKS_PER_NODE=4, CPUS_PER_TASK=3) | torchrun(4), 3),
        # A torchrun in each task, and tasks that describe themselves as torchrun would.
        (slurm(CPUS_ON_NODE=16, STEP_TASKS_PER_NODE=1, CPUS_PER_TASK=8) | torchrun(2), 4),
        (slurm(CPUS_ON_NODE=16, STEP_TASKS_PER_NODE=2, CPUS_PER_TASK=8) | torchrun(2), 4),
        (slurm(CPUS_ON_NODE=8, STEP_TASKS_PER_NODE=2) | {"LOCAL_WORLD_SIZE": "2"}, 4),
    ],
)
def test_a_cluster_job_that_is_not_pinned_keeps_to_its_share(tmp_path, monkeypatch, job, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setattr("socket.gethostname", lambda: "here")
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    assert usable_cpus(tmp_path) == expected

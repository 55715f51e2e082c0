"""However the trainer or a worker ends, nothing is left: no process, file or descriptor."""

import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent import futures

import psutil
import pytest
from fault_games import Clock, Remote, T, noted, pids, send, step
from making import make
from processes import STUBBORN, living, until
from serving import HERE

from vecenv import GameError
from vecenv.faults import Inject

pytestmark = pytest.mark.slow

PRELUDE = """
import functools, os, subprocess, sys, time
from fault_games import *
from making import make
folder = sys.argv[1]
"""


@contextlib.contextmanager
def trainer(code, folder):
    with subprocess.Popen(
        [sys.executable, "-c", PRELUDE + code, folder],
        env={**os.environ, "PYTHONPATH": str(HERE), "OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def descendants(pid):
    return psutil.Process(pid).children(recursive=True)


class Launcher(Remote):
    """Also starts processes behind the supervisor's back, as third-party games do."""

    def __init__(self, **options):
        super().__init__(**options)
        self.own = subprocess.Popen(["sh", "-c", STUBBORN], stdout=subprocess.PIPE)
        self.own.stdout.readline()


LAUNCHING = f"""
class Launcher(Remote):
    def __init__(self):
        super().__init__(folder=folder)
        self.own = subprocess.Popen(["sh", "-c", {STUBBORN!r}], stdout=subprocess.PIPE)
        self.own.stdout.readline()

envs = make(Launcher, 1, start_method=%r)
envs.reset()
print("up", flush=True)
exec(input())
"""


@pytest.mark.parametrize(
    ("end", "start_method", "portable"),
    [
        (signal.SIGKILL, "spawn", "0"),
        (signal.SIGKILL, "fork", "0"),
        (signal.SIGKILL, "fork", "1"),
        (signal.SIGTERM, "fork", "0"),
        ("1 / 0", "fork", "0"),
        ("pass", "fork", "1"),
    ],
)
def test_nothing_outlives_the_trainer(end, start_method, portable, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("VECENV_PORTABLE", portable)
    with trainer(LAUNCHING % start_method, tmp_path) as process:
        assert process.stdout.readline() == "up\n"
        family = descendants(process.pid)
        until(lambda: "sleep" in [member.name() for member in family])
        if isinstance(end, str):
            print(end, file=process.stdin, flush=True)
        else:
            process.send_signal(end)
        process.wait()
        until(lambda: not living(family))
    assert noted(tmp_path, "closed") == ["0"]
    assert not [path for path in temporary.iterdir() if path.suffix != ".lock"]


def test_nothing_outlives_a_killed_worker():
    with make(Launcher, 1) as envs:
        (worker,) = pids(envs, "worker")
        family = descendants(worker)
        assert len(family) == 5
        os.kill(worker, signal.SIGKILL)
        until(lambda: not living(family))


def test_ctrl_c_in_a_slow_step(tmp_path):
    code = """
with make(functools.partial(Remote, step_s=99, folder=folder), 3, workers=2) as envs:
    envs.reset()
    step(envs)
"""
    with trainer(code, tmp_path) as process:
        until(lambda: len(noted(tmp_path, "stepping")) == 2)
        family = descendants(process.pid)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate()[1]
    assert errors.count("KeyboardInterrupt") == errors.count("Traceback") == 1
    assert noted(tmp_path, "closed") == ["0", "1", "2"] and not living(family)


def test_a_job_that_is_suspended_and_resumed_is_not_hung(tmp_path):
    code = """
class Waiter(Clock):
    def step(self, actions):
        note(folder, "stepping")
        while not noted(__import__("pathlib").Path(folder), "go"):
            time.sleep(0.01)
        time.sleep(0.3)
        return super().step(actions)

with make(Waiter, 1, step_timeout_s=3) as envs:
    envs.reset()
    print(step(envs).faulted)
"""
    with trainer(code, tmp_path) as process:
        until(lambda: noted(tmp_path, "stepping"))
        job = [psutil.Process(process.pid), *descendants(process.pid)]
        for member in job:
            member.suspend()
        time.sleep(3.5)  # the suspension itself, longer than the deadline
        (tmp_path / "go").write_text("now")
        for member in job:
            member.resume()
        assert process.communicate()[0] == "[False]\n"


def test_two_trainers_start_eight_games_each_at_once(tmp_path):
    code = """
print(flush=True)
input()
game = functools.partial(Remote, port_range=(32400, 32439))
with make(game, 8, workers=2, max_restarts=0) as envs:
    assert envs.call("server_pid") == pids(envs, "game")
    print(*[port for info in envs.processes() for port in info.ports], flush=True)
    input()
"""
    with trainer(code, tmp_path) as first, trainer(code, tmp_path) as second:
        for process in (first, second):
            process.stdout.readline()
        for process in (first, second):
            print(file=process.stdin, flush=True)
        ports = first.stdout.readline().split() + second.stdout.readline().split()
        assert len(set(ports)) == 16
        assert [process.communicate("\n")[1] for process in (first, second)] == ["", ""]


def test_closing_when_one_game_raises_and_one_blocks(tmp_path):
    faults = Inject("hang", phase="close", env_ids=0), Inject("raise", phase="close", env_ids=1)
    envs = make(functools.partial(Clock, folder=tmp_path), 4, *faults, workers=1, close_timeout_s=3)
    worker = psutil.Process(*pids(envs, "worker"))
    envs.close()
    envs.close()
    assert noted(tmp_path, "closed") == ["1", "2", "3"] and not living([worker])


def test_closing_reaches_a_stopped_worker_and_one_in_a_slow_step(tmp_path):
    with make(functools.partial(Clock, step_s=99, folder=tmp_path), 4, workers=2) as envs:
        envs.reset()
        os.kill(pids(envs, "worker")[1], signal.SIGSTOP)
        send(envs, [0])
        send(envs, [1])
        until(lambda: noted(tmp_path, "stepping"))
    assert noted(tmp_path, "closed") == ["0", "1", "2", "3"]


def test_a_failed_make_closes_the_games_that_were_built(tmp_path):
    before = set(descendants(os.getpid()))
    with pytest.raises(GameError, match="env 1"):
        fault = Inject("raise", phase="start", env_ids=1)
        make(functools.partial(Remote, folder=tmp_path), 2, fault, workers=1)
    assert noted(tmp_path, "closed") == ["0", "1"] and set(descendants(os.getpid())) <= before


def test_a_games_forked_child_dies_of_sigterm():
    def fork_and_terminate():
        context = multiprocessing.get_context("fork")
        running = context.Event()
        child = context.Process(target=lambda: (running.set(), time.sleep(99)))
        child.start()
        running.wait()
        child.terminate()
        child.join()
        return child.exitcode

    with make(Clock, 1) as envs:
        assert envs.call("run", fork_and_terminate) == [-signal.SIGTERM]


def shared_mappings():
    with open("/proc/self/maps") as maps:
        return [line for line in maps if line.split()[1] == "rw-s"]


@pytest.mark.usefixtures("mode")
def test_no_descriptor_file_or_shared_memory_leaks(tmp_path):
    gc.collect()
    us = psutil.Process()
    fds, mappings, children = us.num_fds(), shared_mappings(), set(descendants(us.pid))
    with make(functools.partial(Remote, length=1), 1, recycle_after_episodes=2, copy=False) as envs:
        envs.reset()
        running = us.num_fds()
        for kind in ("worker", "game", None, None, None):
            if kind:
                os.kill(*pids(envs, kind), signal.SIGKILL)
            batch = step(envs)
        assert us.num_fds() == running and envs.processes()[0].restarts >= 2
    assert us.num_fds() == fds and set(descendants(us.pid)) <= children
    assert not list(tmp_path.iterdir())
    view = batch.obs
    del envs, batch
    gc.collect()
    assert view[0, 0, T] == 0  # what was lent stays readable
    del view
    assert shared_mappings() == mappings


LOCK = threading.Lock()


def takes_the_lock():
    with LOCK:
        return Clock()


def test_threads_in_the_trainer_disturb_neither_start_nor_restart():
    import grpc

    server = grpc.server(futures.ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    options = [("grpc.enable_http_proxy", 0)]
    try:
        with LOCK, grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
            grpc.channel_ready_future(channel).result(30)
            # On a thread that then ends, which must not take the workers with it.
            with futures.ThreadPoolExecutor(1) as pool:
                fault = Inject("crash", step=2, once=True)
                envs = pool.submit(make, takes_the_lock, 1, fault, start_method="spawn").result()
            with envs:
                envs.reset()
                assert [step(envs).faulted[0] for _ in range(3)] == [False, True, False]
    finally:
        server.stop(0).wait()


def test_idle_workers_and_keepers_use_no_cpu():
    with make(Remote, 1) as envs:
        envs.reset()
        step(envs)
        keeper = psutil.Process(*pids(envs, "worker")).parent()
        family = [keeper, *keeper.children(recursive=True)]

        def activity():
            return [(p.cpu_times()[:2], p.num_ctx_switches()) for p in family]

        def slept_throughout():
            before = activity()
            time.sleep(0.5)
            return activity() == before

        until(slept_throughout)


def test_games_that_are_slow_to_close_do_so_side_by_side():
    everyone, closed = threading.Barrier(3, timeout=30), []

    class Slow(Clock):
        def close(self):
            everyone.wait()
            closed.append(self.env_id)

    make(Slow, 3, workers=0).close()
    assert sorted(closed) == [0, 1, 2]

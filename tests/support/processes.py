"""Waiting on conditions, and watching and ending processes that a test has started."""

import contextlib
import signal
import subprocess
import sys
import time

import psutil

# A child, and a grandchild in a session of its own; none of them heeds SIGTERM.
STUBBORN = "trap '' TERM; sh -c 'setsid sh -c \"echo up; exec sleep 100\" & wait' & wait"


def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def living(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(pid, signum=signal.SIGKILL):
    process = psutil.Process(pid)
    process.send_signal(signum)
    if signum == signal.SIGKILL:
        until(lambda: not living([process]))


@contextlib.contextmanager
def owner(code, **options):
    prelude = "import os, sys, time\nfrom vecenv.supervisor.tree import ProcessTree\n"
    with subprocess.Popen(
        [sys.executable, "-c", prelude + code],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()

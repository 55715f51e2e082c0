"""The keeper and its handle, with real processes."""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from processes import STUBBORN, living, owner, until

from vecenv import ConfigError
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.tree import ProcessTree, describe_exit
from vecenv.supervisor.usage import measure, tree_memory_bytes

pytestmark = pytest.mark.slow


@pytest.fixture
def own():
    with contextlib.ExitStack() as stack:

        def add(tree):
            stack.callback(tree.kill)
            return tree

        yield add


def family(tree):
    """The keeper and all below it, once the command has said that it is up."""
    until(lambda: "up" in tree.tail())
    keeper = psutil.Process(tree.pid).parent()
    return [keeper, *keeper.children(recursive=True)]


def test_status_output_folder_and_environment(mode, own, tmp_path):
    script = 'cat; echo "$PWD $WORD"; echo last >&2; exit 3'
    env = {"WORD": "w", "PATH": os.defpath}
    tree = own(ProcessTree.spawn(["sh", "-c", script], cwd=tmp_path, env=env))
    while tree.poll() is None:
        assert select.select([tree], [], [], 30)[0]
    assert tree.poll() == 3
    with open(tree.log_path) as log:
        assert tree.tail() == log.read().rstrip() == f"{tmp_path} w\nlast"
    tree.kill()
    tree.kill()
    assert (tree.poll(), tree.tail()) == (3, f"{tmp_path} w\nlast")


def test_the_command_inherits_no_blocked_signal_or_stray_descriptor(own):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        tree = own(ProcessTree.spawn(["cat", "/proc/self/status"]))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    tree.wait(30)
    with open(tree.log_path) as log:
        fields = dict(line.split(":", 1) for line in log)
    assert int(fields["SigBlk"], 16) == 0
    assert not int(fields["SigIgn"], 16) & 1 << signal.SIGPIPE - 1
    tree = own(ProcessTree.spawn(["sleep", "100"]))
    until(lambda: sorted(os.listdir(f"/proc/{tree.pid}/fd")) == ["0", "1", "2"])


@pytest.mark.parametrize("how", ["spawn", "fork"])
def test_the_keeper_holds_none_of_the_commands_descriptors(mode, own, how):
    reader, writer = os.pipe()
    os.set_inheritable(writer, True)
    code = f"import os, time; os.write({writer}, b'x'); os.close({writer}); time.sleep(100)"
    if how == "spawn":
        tree = own(ProcessTree.spawn([sys.executable, "-S", "-c", code], pass_fds=[writer]))
    else:
        tree = own(ProcessTree.fork(lambda: exec(code)))
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b"x"
    assert tree.poll() is None
    tree.send_signal(signal.SIGTERM)
    assert describe_exit(tree.wait(30)) == "was killed by SIGTERM"


def test_a_forked_target_reports_its_exception(mode, own):
    tree = own(ProcessTree.fork(lambda: 1 / 0))
    assert describe_exit(tree.wait(30)) == "exited with status 1"
    assert "ZeroDivisionError" in tree.tail()
    assert own(ProcessTree.fork(lambda: sys.exit(7))).wait(30) == 7


def test_kill_ends_a_stopped_tree_and_its_stopped_keeper(mode, own):
    tree = own(ProcessTree.spawn(["sh", "-c", STUBBORN]))
    processes = family(tree)
    assert len(processes) == 4
    for process in processes:
        process.suspend()
    tree.kill()
    assert tree.poll() == -signal.SIGKILL
    until(lambda: not living(processes))


def test_what_the_command_leaves_behind_is_killed(mode, own):
    script = STUBBORN if mode == "linux" else "sleep 100 & echo up; wait"
    tree = own(ProcessTree.spawn(["sh", "-c", script]))
    processes = family(tree)
    tree.send_signal(signal.SIGKILL)
    until(lambda: not living(processes))


def test_stop_gives_a_launchers_child_time_to_finish(mode, own):
    game = "trap 'sleep 0.2; echo saved; exit' TERM; echo up; while :; do sleep 0.05; done"
    tree = own(ProcessTree.spawn(["sh", "-c", 'sh -c "$0" & wait', game]))
    family(tree)
    tree.stop(30)
    assert tree.poll() == -signal.SIGTERM
    assert "saved" in tree.tail()


def test_stop_kills_what_ignores_sigterm(mode, own):
    tree = own(ProcessTree.spawn(["sh", "-c", STUBBORN]))
    processes = family(tree)
    tree.stop(0.1)
    until(lambda: not living(processes))


def test_sigterm_to_the_keeper_wakes_and_asks_the_command(own):
    tree = own(ProcessTree.spawn(["sh", "-c", "trap 'exit 5' TERM; echo up; sleep 100 & wait"]))
    processes = family(tree)
    tree.send_signal(signal.SIGSTOP)
    processes[0].terminate()
    assert tree.wait(30) == 5
    until(lambda: not living(processes))


def test_a_killed_keeper_counts_as_an_exit_and_kill_sweeps(mode, own):
    tree = own(ProcessTree.spawn(["sh", "-c", STUBBORN]))
    processes = family(tree)
    command = psutil.Process(tree.pid)
    processes[0].kill()
    assert tree.wait(30) == -signal.SIGKILL
    if mode == "linux":
        until(lambda: not living([command]))
    tree.kill()
    until(lambda: not living(processes))


NESTED = f"""
def work():
    inner = ProcessTree.spawn(["sh", "-c", {STUBBORN!r}])
    while "up" not in inner.tail():
        time.sleep(0.01)
    print("up", flush=True)
    time.sleep(100)
tree = ProcessTree.fork(work)
while "up" not in tree.tail():
    time.sleep(0.01)
"""


@pytest.mark.parametrize("victim", ["owner", "worker", "tree"])
def test_nested_trees_leave_no_process_or_file(mode, tmp_path, victim):
    code = NESTED + "print(tree.pid, flush=True); input(); tree.kill(); time.sleep(100)"
    with owner(code) as process:
        worker = int(process.stdout.readline())
        processes = psutil.Process(process.pid).children(recursive=True)
        assert len(processes) == 6
        assert bool(os.listdir(tmp_path)) == (mode == "portable")
        if victim == "tree":
            os.write(process.stdin.fileno(), b"\n")
        else:
            os.kill(process.pid if victim == "owner" else worker, signal.SIGKILL)
        until(lambda: not living(processes))
        assert os.listdir(tmp_path) == []


def test_an_owner_that_forked_is_missed_all_the_same(mode):
    code = f"""
tree = ProcessTree.spawn(["sh", "-c", {STUBBORN!r}])
while "up" not in tree.tail():
    time.sleep(0.01)
if os.fork() == 0:
    tree.kill()
    tree.stop(0)
    print(os.getpid(), flush=True)
    sys.stdin.read()
    os._exit(0)
time.sleep(100)
"""
    with owner(code) as process:
        copy = psutil.Process(int(process.stdout.readline()))
        processes = [p for p in psutil.Process(process.pid).children(recursive=True) if p != copy]
        assert len(living(processes)) == 4
        process.kill()
        until(lambda: not living(processes))
        assert living([copy])


def test_ctrl_c_reaches_the_owner_alone_and_its_exit_ends_the_tree():
    code = """
tree = ProcessTree.fork(lambda: time.sleep(100))
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print(tree.pid, flush=True)
    time.sleep(100)
except KeyboardInterrupt:
    print(tree.wait(0.2), flush=True)
"""
    with owner(code) as process:
        command = psutil.Process(int(process.stdout.readline()))
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == b"None\n"
        assert process.wait(30) == 0
        until(lambda: not living([command]))


def test_the_tree_outlives_the_thread_that_started_it(mode, own):
    trees = []

    def start():
        trees.append(own(ProcessTree.spawn(["sleep", "100"])))
        trees.append(own(ProcessTree.fork(lambda: time.sleep(100))))
        assert all(tree.pid for tree in trees)

    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    assert [tree.wait(0.3) for tree in trees] == [None, None]


def test_a_flood_is_capped_and_its_end_is_kept(mode, own):
    script = "echo marker; seq 1000000; echo end"
    tree = own(ProcessTree.spawn(["sh", "-c", script], max_log_bytes=200_000, await_text="marker"))
    assert tree.wait(60) == 0
    assert tree.saw_text
    with open(tree.log_path) as log:
        text = log.read()
    assert 90_000 < len(text) <= 200_000
    numbers = [int(line) for line in text.split()[1:-1]]
    assert numbers == list(range(numbers[0], 1_000_001))
    assert tree.tail().endswith("1000000\nend")


def test_echo_keeps_the_streams_apart(own, capfd):
    tree = own(ProcessTree.spawn(["sh", "-c", "seq 30000; echo err >&2"], echo=True))
    assert tree.wait(30) == 0
    tree.kill()
    assert capfd.readouterr() == ("".join(f"{n}\n" for n in range(1, 30001)), "err\n")


def test_a_blocked_console_blocks_neither_the_command_nor_the_keeper():
    code = """
tree = ProcessTree.spawn(["sh", "-c", "seq 500000; echo up; sleep 100"], echo=True)
while "up" not in tree.tail():
    time.sleep(0.01)
print(os.get_blocking(1), file=sys.stderr, flush=True)
time.sleep(100)
"""
    with owner(code, stderr=subprocess.PIPE) as process:
        assert fcntl.fcntl(process.stdout, fcntl.F_GETPIPE_SZ) < 2_000_000
        assert process.stderr.readline() == b"True\n"
        processes = psutil.Process(process.pid).children(recursive=True)
        assert len(processes) >= 2
        process.kill()
        until(lambda: not living(processes))


def test_no_descriptor_file_or_zombie_leaks(mode, tmp_path):
    def cycle():
        for tree in (ProcessTree.spawn(["sleep", "100"]), ProcessTree.fork(lambda: None)):
            tree.kill()
        with pytest.raises((OSError, ValueError)):
            ProcessTree.spawn(["true"], pass_fds=[999])

    cycle()
    me = psutil.Process()
    fds, children = me.num_fds(), set(me.children())
    for _ in range(3):
        cycle()
    assert me.num_fds() <= fds
    assert set(me.children()) <= children
    assert os.listdir(tmp_path) == []


def test_the_keeper_is_small_and_usage_covers_descendants(own):
    tree = own(ProcessTree.spawn(["sh", "-c", STUBBORN]))
    keeper = family(tree)[0]
    assert keeper.memory_info().rss < 15e6
    assert keeper.num_threads() == 1
    info = ProcessInfo("game", tree.pid, "running")
    assert measure(info).memory_bytes > psutil.Process(tree.pid).memory_info().rss
    assert measure(ProcessInfo("worker", os.getpid(), "running")).cpu_s > 0
    tree.kill()
    assert measure(info).memory_bytes == tree_memory_bytes(tree.pid) == 0


def test_windows_is_told_why_not(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="workers=0"):
        patch.setattr(sys, "platform", "win32")
        ProcessTree.spawn(["game"])

"""The public supervisor, around a small real server."""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from processes import living, owner, until

from vecenv import (
    ConfigError,
    GameFault,
    MissingPackageError,
    NotSteppingError,
    RestartLimitError,
)
from vecenv.supervisor import Command, Listening, Prints, State, Supervisor, env_context, ports

both_modes = pytest.mark.usefixtures("mode")

# Tells each client its pid, and closes first without SO_REUSEADDR, which blocks the port a while.
SERVER = """
import os, socket, sys, time
{before}
server = socket.socket()
server.bind(("127.0.0.1", int(sys.argv[1])))
server.listen()
print("serving", sys.argv[1], flush=True)
while True:
    with server.accept()[0] as client:
        try:
            word = client.recv(9)
            client.send(b"%d" % os.getpid())
        except OSError:
            continue
        if word == b"quit":
            sys.exit("asked to quit")
        if word == b"crash":
            os._exit(9)
"""


def server(port="{port}", before="", **options):
    return Command([sys.executable, "-S", "-c", SERVER.format(before=before), port], **options)


def shell(script, *words, **options):
    return Command(["sh", "-c", script, *words], **options)


def ask(port, word=b"pid"):
    with socket.create_connection(("127.0.0.1", port), 30) as client, client.makefile() as reply:
        client.send(word)
        return int(reply.read())


def gate(path):
    return f"while not os.path.exists({str(path)!r}): time.sleep(0.01)"


@contextlib.contextmanager
def env_scope(time_left_s=None):
    enrolled, seen = [], []

    def changed():
        seen.extend(enrolled[-1].describe())

    token = env_context.provider.set(
        lambda: env_context.EnvContext(
            4, enrolled.append, lambda *watched: None, changed, lambda: time_left_s
        )
    )
    try:
        yield enrolled, seen
    finally:
        env_context.provider.reset(token)
        for game in enrolled:
            game.stop()


@both_modes
def test_start_use_and_stop_leave_nothing(tmp_path):
    fds = psutil.Process().num_fds()
    game = Supervisor(server(), port_range=(30000, 30999))
    assert game.state is State.STOPPED
    with game:
        assert game.start().state is State.RUNNING
        assert 30000 <= game.port <= 30999
        (info,) = game.processes()
        assert (info.pid, info.state, info.ports) == (ask(game.port), "running", (game.port,))
        assert info.memory_bytes > 1e6
        assert game.check() is False
    game.stop()
    assert (game.state, game.pids, game.failure()) == (State.STOPPED, (), None)
    assert game.tail() == f"serving {game.port}"
    assert not psutil.pid_exists(info.pid)
    assert psutil.Process().num_fds() <= fds
    assert os.listdir(tmp_path) == []


def test_placeholders_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("DROPPED", "x")
    monkeypatch.setenv("KEPT", "y")
    program = tmp_path / "game"
    program.write_text('#!/bin/sh\necho "$* $ADMIN $KEPT$DROPPED $PWD end"; sleep 100')
    program.chmod(0o755)
    command = Command(
        ["./game", "-p={port}", '{"a": {port2}}', "${port}", 7],
        cwd=tmp_path,
        env={"ADMIN": "{admin_port}", "DROPPED": None},
        ready=Prints("-p={port}"),
    )
    with Supervisor(command) as game:
        first, second, admin = (game.ports[name] for name in ("port", "port2", "admin_port"))
        assert len({first, second, admin}) == 3
        assert game.tail() == f'-p={first} {{"a": {second}}} ${{port}} 7 {admin} y {tmp_path} end'


def test_a_probe_may_fail_until_the_game_is_up():
    command = server(before="time.sleep(0.1)", ready=lambda found: ask(found["port"]))
    with Supervisor(command) as game:
        assert game.pids == (ask(game.port),)


def test_a_hung_probe_meets_the_deadline_and_a_buggy_one_is_not_retried():
    release = threading.Event()
    hung = shell("sleep 100", ready=lambda _: release.wait())
    with pytest.raises(RestartLimitError, match="not ready within"):
        Supervisor(hung, start_timeout_s=0.5, max_restarts=0).start()
    release.set()
    game = Supervisor(shell("sleep 100", ready=lambda found: found.port))
    with pytest.raises(AttributeError):
        game.start()
    assert (game.state, game.pids, game.restarts) == (State.STOPPED, (), 0)


def test_an_early_exit_fails_at_once_and_spends_the_budget(tmp_path, caplog):
    command = shell("echo >> runs; echo no licence; exit 1", "{port}", cwd=tmp_path)
    game = Supervisor(command, max_restarts=2, start_timeout_s=None)
    with pytest.raises(RestartLimitError) as caught:
        game.start()
    for fact in ("exited with status 1", f"port={game.port}", "sh -c", "\n  no licence"):
        assert fact in str(caught.value)
    assert (tmp_path / "runs").read_text() == "\n" * 3
    assert [message[-5:] for message in caplog.messages] == ["0.0 s", "0.1 s"]
    assert game.state is State.FATAL


def test_a_game_that_never_listens_meets_the_deadline():
    game = Supervisor(shell("echo loading; sleep 100", "{port}"), start_timeout_s=2, max_restarts=0)
    with pytest.raises(RestartLimitError) as caught:
        game.start()
    for fact in ("2 s (start_timeout_s)", f"listening on port {game.port}", "sh -c", "  loading"):
        assert fact in str(caught.value)
    assert game.pids == ()


def test_a_program_that_cannot_run_is_not_retried(tmp_path):
    (tmp_path / "plain").write_text("")
    (tmp_path / "orphan").write_text("#!/no/such/interpreter\n")
    (tmp_path / "orphan").chmod(0o755)
    for program, cwd, error, text in [
        ("no-such-game", tmp_path, MissingPackageError, "on PATH"),
        ("./absent", tmp_path, MissingPackageError, str(tmp_path / "absent")),
        ("./orphan", tmp_path, MissingPackageError, "interpreter"),
        ("./plain", tmp_path, ConfigError, "chmod"),
        ("sh", tmp_path / "nowhere", ConfigError, "no such folder"),
    ]:
        game = Supervisor(Command([program], cwd=cwd, ready=None))
        with pytest.raises(error, match=text):
            game.start()
        assert (game.state, game.restarts) == (State.STOPPED, 0)


def test_a_pair_restarts_as_a_unit_a_bounded_number_of_times():
    pair = [server(name="host"), server("{guest_port}", name="guest")]
    with Supervisor(pair, max_restarts=1) as game:
        host, guest = game.pids
        os.kill(guest, signal.SIGKILL)
        assert game.check(wait_s=30) is True
        assert not psutil.pid_exists(host)
        assert game.pids == (ask(game.port), ask(game.ports["guest_port"]))
        host, guest = game.pids
        os.kill(host, signal.SIGKILL)
        with pytest.raises(RestartLimitError, match="host was killed by SIGKILL"):
            game.check(wait_s=30)
        assert not psutil.pid_exists(guest)
        assert (game.state, game.restarts) == (State.FATAL, 1)


def test_a_stable_run_refills_the_budget():
    with Supervisor(shell("sleep 100"), max_restarts=1, stable_after_s=0) as game:
        for _ in range(3):
            game.fail("no answer")
        assert (game.state, game.restarts) == (State.RUNNING, 3)
    with pytest.raises(NotSteppingError):
        game.fail("no answer")


def test_ten_restarts_without_reuseaddr_cost_no_budget(tmp_path):
    options = {"port_range": (31000, 31099), "max_restarts": 0, "log_dir": tmp_path}
    with Supervisor(server(name="game"), **options) as game:
        fds = psutil.Process().num_fds()
        for _ in range(10):
            assert game.pids == (ask(game.port),)
            before = game.port
            game.restart()
        assert psutil.Process().num_fds() <= fds
    assert sorted(os.listdir(tmp_path)) == ["game.log", "game.previous.log"]
    assert (tmp_path / "game.previous.log").read_text() == f"serving {before}\n"


def test_games_that_share_a_log_folder_have_a_capped_file_each(tmp_path):
    command = shell("echo up; seq 300000; echo $$ end; sleep 100", ready=Prints("up"))
    options = {"log_dir": tmp_path, "max_log_bytes": 1000}
    with Supervisor(command, **options) as first, Supervisor(command, **options) as second:
        for game, name in ((first, "sh.log"), (second, "sh-2.log")):
            log, ending = tmp_path / name, f"{game.pids[0]} end\n"
            until(lambda: log.read_text().endswith(ending))  # noqa: B023
            assert log.stat().st_size <= 1000


@both_modes
@pytest.mark.parametrize("on_clash", ["exits", "carries on"])
def test_a_lost_race_retries_on_another_port(tmp_path, on_clash):
    before = gate(tmp_path / "go")
    if on_clash == "carries on":
        before += "\nsys.excepthook = lambda *_: time.sleep(100)"
    # The two modes do not see each other's leases, and their tests may run side by side.
    low = 31200 if os.environ["VECENV_PORTABLE"] == "1" else 31400
    game = Supervisor(server(before=before), port_range=(low, low + 199), max_restarts=0)
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(game.stop)
        started = pool.submit(game.start)
        until(lambda: game.pids)
        stolen = game.port
        stack.enter_context(socket.create_server(("127.0.0.1", stolen)))
        (tmp_path / "go").touch()
        started.result(60)
        assert game.port != stolen
        assert game.pids == (ask(game.port),)


def test_two_jobs_start_eight_games_each_in_one_range():
    code = f"""
from concurrent.futures import ThreadPoolExecutor
from vecenv.supervisor import Command, Supervisor
command = Command({list(server().argv)!r})
games = [Supervisor(command, port_range=(31100, 31139), max_restarts=0) for _ in range(8)]
for game in ThreadPoolExecutor(8).map(Supervisor.start, games):
    print(game.port, *game.pids, flush=True)
time.sleep(100)
"""
    with owner(code) as first, owner(code) as second:
        rows = [job.stdout.readline().split() for job in (first, second) for _ in range(8)]
        assert len({port for port, _ in rows}) == 16
        assert [ask(int(port)) for port, _ in rows] == [int(pid) for _, pid in rows]
        games = [psutil.Process(int(pid)) for _, pid in rows]
    until(lambda: not living(games))


@both_modes
def test_a_lease_ends_with_its_holder_even_if_that_forked(tmp_path):
    code = """
from vecenv.supervisor import ports
leases = [ports.lease(range(31600, 32600)) for _ in range(2)]
if os.fork() == 0:
    print(leases[0][0], flush=True)
sys.stdin.read()
"""
    with owner(code) as holder:
        port = int(holder.stdout.readline())
        game = Supervisor(shell("sleep 100", "{port}", ready=None), port_range=(port, port))
        with pytest.raises(ConfigError, match="widen port_range"):
            game.start()
        holder.kill()
        holder.wait()
        with game:
            assert game.port == port
    assert os.listdir(tmp_path) == []


def test_default_ports_are_not_ephemeral():
    with open("/proc/sys/net/ipv4/ip_local_port_range") as file:
        low, high = map(int, file.read().split())
    assert not any(low <= port <= high for port in ports.default_ports())


@pytest.mark.slow
@both_modes
def test_starts_with_one_key_take_turns_across_jobs(tmp_path):
    options = {"max_concurrent_starts": 1, "start_key": str(tmp_path), "max_restarts": 0}
    code = f"""
from vecenv.supervisor import Command, Supervisor
def probe(ports):
    print("starting", flush=True)
    return input() == "go"
Supervisor(Command(["sleep", "100"], ready=probe), **{options!r}).start()
time.sleep(100)
"""
    with owner(code) as other:
        assert other.stdout.readline() == b"starting\n"
        with pytest.raises(RestartLimitError, match="no turn to start"):
            Supervisor(shell("sleep 100"), queue_timeout_s=0.1, **options).start()
        for change in ({"start_key": str(tmp_path / "b")}, {"max_concurrent_starts": 2}):
            with Supervisor(shell("sleep 100"), queue_timeout_s=0, **options | change) as game:
                assert game.state is State.RUNNING
        os.write(other.stdin.fileno(), b"go\n")
        with Supervisor(shell("sleep 100"), **options) as game:
            assert game.state is State.RUNNING


def test_stopping_asks_first_and_a_forked_copy_does_not():
    def quit_game(found):
        ask(found["port"], b"quit")

    with Supervisor(server(), ask_to_quit=quit_game, stop_timeout_s=30) as game:
        if (child := os.fork()) == 0:
            try:
                game.stop()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert game.pids == (ask(game.port),)
    assert game.tail().endswith("asked to quit")


def test_stopping_gets_past_a_hung_request_and_an_ignored_sigterm():
    release = threading.Event()
    command = shell("trap '' TERM; echo up; sleep 100", ready=Prints("up"))
    with Supervisor(command, ask_to_quit=lambda _: release.wait(), stop_timeout_s=0.1) as game:
        (pid,) = game.pids
    release.set()
    assert not psutil.pid_exists(pid)


def test_stop_from_another_thread_ends_a_start():
    game = Supervisor(shell("sleep 100", "{port}"), start_timeout_s=None)
    with ThreadPoolExecutor() as pool:
        started = pool.submit(game.start)
        (pid,) = until(lambda: game.pids)
        game.stop()
        with pytest.raises(GameFault, match="stopped"):
            started.result(30)
    assert game.state is State.STOPPED
    assert not psutil.pid_exists(pid)


def test_a_suspended_job_does_not_miss_its_deadline():
    code = """
from vecenv.supervisor import Command, Supervisor
import signal
calls = []
def probe(ports):
    calls.append(1)
    if len(calls) == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    return len(calls) == 3
print(Supervisor(Command(["sleep", "100"], ready=probe), start_timeout_s=3).start().restarts)
"""
    with owner(code) as job:
        until(lambda: psutil.Process(job.pid).status() == psutil.STATUS_STOPPED)
        time.sleep(3.2)  # the suspension itself
        job.send_signal(signal.SIGCONT)
        assert job.stdout.readline() == b"0\n"


def test_under_a_runner_a_death_is_a_fault_and_a_restart_is_not():
    with env_scope() as (enrolled, seen):
        game = Supervisor(server(name="game")).start()
        assert set(enrolled) == {game}
        assert (seen[-1].state, seen[-1].pid, seen[-1].env_ids) == ("running", ask(game.port), (4,))
        game.restart()
        assert game.failure(wait_s=0.01) is None
        with contextlib.suppress(ConnectionError):
            ask(game.port, b"crash")
        report = until(game.failure)
        assert report.splitlines()[0] == "game exited with status 9"
        assert f"  serving {game.port}" in report
        assert (seen[-1].state, seen[-1].pid, seen[-1].log_path) == ("failed", None, None)
        with pytest.raises(GameFault) as caught:
            game.check()
        assert str(caught.value) == report


def test_under_a_runner_a_hung_launch_is_announced_and_fails_in_time():
    with env_scope(time_left_s=3) as (_, seen):
        game = Supervisor(shell("sleep 100", "{port}"))
        with pytest.raises(GameFault, match=r"2\.5 s \(what was left of the runner's deadline"):
            game.start()
        starting = next(info for info in seen if info.log_path)
        assert (starting.state, starting.ports) == ("starting", (game.port,))
        assert starting.command[-1] == str(game.port)
        assert game.restarts == 0


@pytest.mark.parametrize(
    "build",
    [
        lambda: Command("./game --port {port}"),
        lambda: Command([]),
        lambda: Command(["game", None]),
        lambda: Command(["game"], env={"A=B": "c"}),
        lambda: Command(["game"], ready="started"),
        lambda: Command(["game"], ready=Listening),
        lambda: Prints(""),
        lambda: Supervisor(["game", "{port}"]),
        lambda: Supervisor([]),
        lambda: Supervisor(Command(["game", "{port}"], ready=Listening("admin_port"))),
        lambda: Supervisor(Command(["game", "{port}", "{port2}"]), port_range=(5000, 5000)),
        lambda: Supervisor(Command(["game"]), port_range=(6000, 5000)),
        lambda: Supervisor(Command(["game"]), port_range=(65000, 66000)),
        lambda: Supervisor(Command(["game"]), max_restarts=-1),
        lambda: Supervisor(Command(["game"]), max_concurrent_starts=0),
        lambda: Supervisor(Command(["game"]), start_timeout_s=float("nan")),
        lambda: Supervisor(Command(["game"]), ask_to_quit="quit"),
    ],
)
def test_bad_settings_are_refused(build):
    with pytest.raises(ConfigError):
        build()


@pytest.mark.parametrize("connect", [True, False])
def test_without_check_listener_another_process_may_listen_for_the_game(connect):
    command = shell("sleep 100", "{port}", ready=Listening(connect=connect))
    game = Supervisor(command, check_listener=False, max_restarts=0)
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(game.stop)
        started = pool.submit(game.start)
        pids, port = until(lambda: game.pids), game.port
        assert game.state is State.STARTING
        runtime = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        started.result(30)
        assert (game.state, game.pids, game.port) == (State.RUNNING, pids, port)
        assert bool(select.select([runtime], [], [], 30 * connect)[0]) == connect


def test_a_log_dir_that_cannot_be_written_is_not_retried(tmp_path):
    (tmp_path / "logs").touch()
    game = Supervisor(shell("sleep 100"), log_dir=tmp_path / "logs")
    with pytest.raises(ConfigError, match="choose another log_dir"):
        game.start()
    assert (game.state, game.pids, game.restarts) == (State.STOPPED, (), 0)
    (tmp_path / "logs").unlink()
    with game:
        assert os.listdir(tmp_path / "logs") == ["sh.log"]


def test_stop_from_another_thread_ends_a_back_off(monkeypatch, caplog):
    monkeypatch.setattr("vecenv.supervisor.restart_budget._FIRST_BACKOFF_S", 10)
    game = Supervisor(shell("exit 3", "{port}"))
    with ThreadPoolExecutor() as pool:
        started = pool.submit(game.start)
        until(lambda: "restarting in 10.0 s" in caplog.text)
        game.stop()
        with pytest.raises(GameFault, match=r"stopped before it could be restarted.*status 3"):
            started.result(30)
    assert (game.state, game.pids, game.restarts, game.failure()) == (State.STOPPED, (), 1, None)

"""When a command counts as ready, and when the next one of its match starts."""

import contextlib
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from processes import until

from vecenv import ConfigError, RestartLimitError
from vecenv.supervisor import Command, Listening, Prints, Supervisor, reserve_port

both_modes = pytest.mark.usefixtures("mode")

PRELUDE = """
import os, socket, sys, time
ports = [int(word) for word in sys.argv[1:]]
def listen(port, host="127.0.0.1"):
    return socket.create_server((host, port), family=socket.getaddrinfo(host, 0)[0][0])
def bind_udp(port, host="127.0.0.1"):
    bound = socket.socket(socket.getaddrinfo(host, 0)[0][0], socket.SOCK_DGRAM)
    bound.bind((host, port))
    return bound
def connect(port):
    return socket.create_connection(("127.0.0.1", port))
def keep_connecting(port):
    while True:
        try:
            return connect(port)
        except OSError:
            time.sleep(0.02)
def await_file(path):
    while not os.path.exists(path):
        time.sleep(0.02)
def say(text):
    print(text, flush=True)
"""


def program(code, *ports, **options):
    script = f"{PRELUDE}\n{code}\ntime.sleep(100)"
    return Command([sys.executable, "-S", "-c", script, *ports], **options)


def supervisor(*commands, **options):
    return Supervisor(commands, **{"max_restarts": 0, "start_timeout_s": 30, **options})


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("vecenv.supervisor.stalls._IDLE_S", 0.4)
    monkeypatch.setattr("vecenv.supervisor.readiness._TCP_FOLLOWS_S", 0.05)


@pytest.fixture(params=["127.0.0.1", "::1"])
def host(request):
    if request.param == "::1":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("no IPv6")
    return request.param


def assert_first_client_is_ours(host, **options):
    code = f"s = listen(ports[0], {host!r}); c = s.accept()[0]; s.close(); c.send(c.recv(1))"
    with (
        supervisor(program(code, "{port}"), **options) as game,
        socket.create_connection((host, game.port), 30) as client,
    ):
        client.send(b"x")
        assert client.recv(1) == b"x"


@both_modes
@pytest.mark.parametrize("check_listener", [True, False])
def test_a_game_with_a_single_client_is_not_connected_to(host, check_listener):
    assert_first_client_is_ours(host, check_listener=check_listener)


def test_nor_is_it_where_only_root_may_list_all_sockets(monkeypatch):
    def refuse(kind):
        raise psutil.AccessDenied

    monkeypatch.setenv("VECENV_PORTABLE", "1")
    monkeypatch.setattr(psutil, "net_connections", refuse)
    assert_first_client_is_ours("127.0.0.1")


@both_modes
def test_a_game_is_connected_to_on_request():
    code = "s = listen(ports[0]); s.accept(); say('visited')"
    with supervisor(program(code, "{port}", ready=Listening(connect=True))) as game:
        assert until(game.tail) == "visited"


@both_modes
@pytest.mark.parametrize("check_listener", [True, False])
def test_a_udp_game_is_ready_once_bound(host, check_listener):
    code = f"s = bind_udp(ports[0], {host!r}); s.sendto(*s.recvfrom(9))"
    with (
        supervisor(program(code, "{port}"), check_listener=check_listener) as game,
        socket.socket(socket.getaddrinfo(host, 0)[0][0], socket.SOCK_DGRAM) as client,
    ):
        client.settimeout(30)
        client.sendto(b"x", (host, game.port))
        assert client.recv(9) == b"x"


def test_tcp_is_awaited_when_it_follows_udp_on_the_same_port(monkeypatch):
    monkeypatch.setattr("vecenv.supervisor.readiness._TCP_FOLLOWS_S", 20)
    code = "u = bind_udp(ports[0]); time.sleep(0.3); s = listen(ports[0]); s.accept()[0].send(b'x')"
    with (
        supervisor(program(code, "{port}")) as game,
        socket.create_connection(("127.0.0.1", game.port), 30) as client,
    ):
        assert client.recv(1) == b"x"


@both_modes
def test_a_udp_port_that_a_stranger_takes_is_given_up(tmp_path):
    code = "await_file('go'); sys.excepthook = lambda *_: time.sleep(100); s = bind_udp(ports[0])"
    game = supervisor(program(code, "{port}", cwd=tmp_path))
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(game.stop)
        started = pool.submit(game.start)
        until(lambda: game.pids)
        stolen = game.port
        stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", stolen))
        (tmp_path / "go").touch()
        started.result(60)
        assert game.port != stolen


def test_a_probe_may_bind_the_udp_port_on_which_the_game_answers():
    code = "while True: bind_udp(0).sendto(b'x', ('127.0.0.1', ports[0])); time.sleep(0.02)"
    with socket.socket(type=socket.SOCK_DGRAM) as inbox:

        def probe(ports):
            inbox.bind(("127.0.0.1", ports["reply_port"]))
            return inbox.recv(1)

        with supervisor(program(code, "{reply_port}", ready=probe)) as game:
            assert game.port == inbox.getsockname()[1]


def test_a_port_that_is_bound_for_udp_is_not_leased(host):
    with socket.socket(socket.getaddrinfo(host, 0)[0][0], socket.SOCK_DGRAM) as stranger:
        stranger.bind((host, 0))
        port = stranger.getsockname()[1]
        with pytest.raises(ConfigError, match="widen port_range"):
            supervisor(program("", "{port}"), port_range=(port, port)).start()


@both_modes
def test_a_reserved_port_is_leased_to_nobody_until_the_block_ends():
    with reserve_port() as port:
        game = supervisor(program("", "{port}", ready=None), port_range=(port, port))
        with pytest.raises(ConfigError, match="widen port_range"):
            game.start()
    with game:
        assert game.port == port


LOBBY = "lobby = listen(ports[1]); guest = lobby.accept(); lobby.close()"
UDP_LOBBY = "lobby = bind_udp(ports[1]); lobby.recv(1)"
SERVE = "; s = listen(ports[0]); say('playing')"
JOIN = "c = connect(ports[0])"


@both_modes
@pytest.mark.parametrize(
    ("lobby", "join", "ready"),
    [
        (LOBBY, JOIN, Listening()),
        (LOBBY, JOIN, Prints("playing")),
        (UDP_LOBBY, "bind_udp(0).sendto(b'x', ('127.0.0.1', ports[0]))", Listening("port")),
    ],
    ids=["listens", "prints", "udp"],
)
def test_a_host_may_wait_for_its_guest(lobby, join, ready):
    first = program(lobby + SERVE, "{port}", "{lobby_port}", ready=ready)
    with supervisor(first, program(join, "{lobby_port}")) as match:
        socket.create_connection(("127.0.0.1", match.port)).close()
        assert (len(match.pids), match.restarts) == (2, 0)


def test_a_host_may_wait_for_two_guests_and_be_busy_meanwhile(monkeypatch):
    monkeypatch.setattr("vecenv.supervisor.stalls._IDLE_S", 100)
    monkeypatch.setattr("vecenv.supervisor.stalls._BUSY_S", 0.3)
    code = "lobby = listen(ports[1]); guests = lobby.accept(), lobby.accept()" + SERVE
    guest = program(JOIN, "{lobby_port}")
    with supervisor(program(code, "{port}", "{lobby_port}"), guest, guest) as match:
        socket.create_connection(("127.0.0.1", match.port)).close()
        assert len(match.pids) == 3


@both_modes
@pytest.mark.parametrize("ready", [Listening(), Prints("joined")], ids=["default", "prints"])
def test_the_first_command_may_be_a_client_of_the_second(ready):
    client = program("c = keep_connecting(ports[0]); say('joined')", "{port}", ready=ready)
    server = program("s = listen(ports[0]); c = s.accept(); s.close()", "{port}")
    with supervisor(client, server) as match:
        until(lambda: "joined" in match.tail())
        assert (len(match.pids), match.restarts) == (2, 0)


def test_matches_that_wait_take_their_turns_without_a_deadlock(tmp_path):
    commands = program(LOBBY + SERVE, "{port}", "{lobby_port}"), program(JOIN, "{lobby_port}")
    matches = [supervisor(*commands, max_concurrent_starts=1, start_key=tmp_path) for _ in range(2)]
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        for match in matches:
            stack.callback(match.stop)
        assert [len(match.pids) for match in pool.map(Supervisor.start, matches)] == [2, 2]


# The guest says whether its host was ready when it began.
LOAD = "open(f'{ports[0]}.loaded', 'w').close(); s = listen(ports[0])"
LOOK = "loaded = os.path.exists(f'{ports[0]}.loaded'); say(f'loaded: {loaded}')"


@pytest.mark.parametrize(
    ("before", "guest"),
    [
        ("time.sleep(1.5)", f"{LOOK}; loaded or sys.exit(1); say('up')"),
        ("time.sleep(1.5)", f"{LOOK}; say('up')"),
        ("lobby = listen(ports[1]); time.sleep(1.5)", f"{LOOK}; loaded or sys.exit(1); say('up')"),
    ],
    ids=["guest exits", "guest carries on", "lobby is open"],
)
def test_the_guest_of_a_host_that_is_only_slow_starts_after_it(tmp_path, before, guest):
    ports = "{port}", "{lobby_port}"
    first = program(f"{before}; {LOAD}", *ports, cwd=tmp_path)
    with supervisor(first, program(guest, *ports, cwd=tmp_path, ready=Prints("up"))) as match:
        assert "loaded: True" in match.tail() and match.restarts == 0


@pytest.mark.parametrize(
    ("before", "ready", "guests_port"),
    [
        ("while time.process_time() < 0.8: pass", Listening(), "{port}"),
        ("time.sleep(0.8)", Listening("port"), "{port}"),
        ("time.sleep(0.8)", Listening(), "{port2}"),
    ],
    ids=["busy", "names the port", "shares no port"],
)
def test_no_guest_is_started_early_without_a_sign(tmp_path, before, ready, guests_port):
    first = program(f"{before}\nopen('loaded', 'w')\n{LOAD}", "{port}", cwd=tmp_path, ready=ready)
    code = "print(os.path.exists('loaded'), file=open('seen', 'a'), flush=True); say('up')"
    with supervisor(first, program(code, guests_port, cwd=tmp_path, ready=Prints("up"))):
        assert (tmp_path / "seen").read_text() == "True\n"


def test_a_guest_that_cannot_join_is_named_when_its_host_runs_out_of_time():
    first = program(LOBBY + SERVE, "{port}", "{lobby_port}", name="host")
    guest = program("sys.exit('no licence')", "{lobby_port}", name="guest")
    with pytest.raises(RestartLimitError) as caught:
        supervisor(first, guest, start_timeout_s=3).start()
    for fact in ("host was not ready", "guest exited with status 1", "\n  no licence"):
        assert fact in str(caught.value)

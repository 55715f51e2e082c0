"""A real server: what it allows, what it refuses, and the standard ways to look at it."""

import enum
import inspect
import json
import os
import queue
import socket
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path
from unittest import mock

import grpc
import numpy as np
import pytest
import trustme
from command_line import invoke
from conformance import assert_same, contents, play
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from processes import until
from prometheus_client.parser import text_string_to_metric_families
from service_games import CRASH, SAMPLE
from serving import Server, allow

import vecenv
from vecenv.hosts.remote.grpc.channels import Target
from vecenv.hosts.remote.grpc.schema import SCHEMA, SERVICE
from vecenv.runner.runner import engine_of
from vecenv.servers.service.policy import Limits, Policy, Refusal
from vecenv.servers.service.server import Listener, Service

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
BATTLE, DIARY, SCREEN = "mock:battle", "python:service_games.Diary", "python:service_games.Screen"


@pytest.fixture(scope="module")
def server():
    limits = ("--max-envs", 16, "--max-workers", 4, "--max-request-mb", 1, "--max-batch-mb", 16)
    rights = (*allow("call", ["echo", "odd"]), "--allow-get", "*", "--set", f"{DIARY}/length=3")
    with Server(BATTLE, DIARY, SCREEN, "mock:footsies", *limits, *rights) as server:
        yield server


@pytest.fixture(scope="module")
def bystander(server):
    with vecenv.connect(server.address, DIARY, max_restarts=0) as envs:
        envs.reset()
        yield envs


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    source = [f"-I{Path(vecenv.__file__).parent}", "vecenv_v1.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *outputs, *source], check=True)
    return folder


def test_a_client_needs_only_the_proto(server, generated):
    (generated / "vecenv.py").write_text("raise ImportError('the client must do without')")
    printed = subprocess.check_output(
        [sys.executable, ROOT / "examples/bare_client.py", server.address, BATTLE],
        env={**os.environ, "PYTHONPATH": str(generated)},
        text=True,
    )
    expected = []
    with vecenv.make(BATTLE, 4, workers=0, seed=[0, 1, 2, 3]) as envs:
        batch = envs.reset()
        for _ in range(100):
            batch = envs.step(batch.avail_actions.argmax(-1))
            expected += [f"{e.env} {e.length} {e.returns[0]}" for e in batch.episodes]
    assert expected and sorted(printed.splitlines()) == sorted(expected)


def test_packed_answers_say_what_plain_ones_do(server):
    def answers(packed):
        outbox, ids = queue.SimpleQueue(), {"env_ids": [0, 1, 2]}
        with grpc.insecure_channel(server.address) as channel:
            play = SCHEMA.stub("Runner", channel)["Play"]
            call = play(iter(outbox.get, None), timeout=60, metadata=server.metadata)

            def ask(**request):
                outbox.put(SCHEMA["Request"](**request))
                return next(call).answer

            ask(open={"game": BATTLE, "num_envs": 3, "workers": 2, "packed": packed})
            ask(start={**ids, "seeds": [0, 1, 2]})
            found = [ask(reset={**ids, "seeds": [0, 1, 2]})]
            masks = [column.name.startswith("avail") for column in found[0].layout.view].index(True)
            shape = (3, *found[0].layout.view[masks].shape)
            for _ in range(100):
                actions = np.ndarray(shape, bool, found[-1].view[masks]).argmax(-1)
                found.append(ask(step={**ids, "actions": [actions.tobytes()]}))
            outbox.put(None)
            list(call)
        return found

    pairs = list(zip(answers(False), answers(True), strict=True))
    assert any(each.figures and each.outcome for plain, _ in pairs for each in plain.episodes)
    for plain, packed in pairs:
        assert plain.view == packed.view and not (plain.packed_env_ids or packed.episodes)
        assert np.frombuffer(packed.packed_env_ids, "<u4").tolist() == plain.env_ids
        assert np.frombuffer(packed.packed_shown, "<u4").tolist() == plain.shown
        columns, names = packed.packed_episodes, packed.packed_episodes.figure_names
        assert np.frombuffer(columns.env_ids, "<u4").tolist() == [e.env_id for e in plain.episodes]
        for at, each in enumerate(plain.episodes):
            returns = np.frombuffer(columns.returns, "<f8").reshape(len(plain.episodes), -1)[at]
            figures = np.frombuffer(columns.figures, "<f8").reshape(-1, len(names))[at]
            reported = np.frombuffer(columns.reported, "|b1").reshape(-1, len(names))[at]
            assert np.frombuffer(columns.lengths, "<i8")[at] == each.length
            absent = np.frombuffer(columns.absent, "|b1").reshape(-1, len(returns))[at]
            assert (~absent).sum() == (each.players or len(returns))
            assert ["", "win", "loss", "draw"][columns.outcomes[at]] == each.outcome
            assert returns.tolist() == each.returns and figures[reported].tolist() == each.figures
            assert np.array(names)[reported].tolist() == each.figure_names


def test_thousands_of_envs_give_the_local_values():
    game, settings = "mpe:simple_tag", {"workers": 2, "seed": 0, "game_kwargs": {"max_cycles": 3}}
    with (
        Server(game) as server,
        vecenv.connect(server.address, game, 4001, **settings) as remote,
        vecenv.make(game, 4001, **settings) as local,
    ):
        assert_same(list(map(contents, play(remote, 7))), list(map(contents, play(local, 7))))
        assert server.status()["games"][game]["stats"]["episodes"] == 2 * 4001


def test_connect_has_the_settings_of_make(server):
    _, *parameters = inspect.signature(vecenv.make).parameters.values()
    defaults = {each.name: each.default for each in parameters}
    for name in ("backend", "transforms", "start_method", "ray_actors", "ray_options"):
        with pytest.raises(TypeError, match=name):
            vecenv.connect(server.address, BATTLE, **{name: defaults.pop(name)})
    with (
        vecenv.connect(server.address, BATTLE) as bare,
        vecenv.connect(server.address, BATTLE, **defaults) as explicit,
    ):
        assert engine_of(bare).settings == engine_of(explicit).settings


def test_the_command_line_loads_no_grpc():
    code = "import sys, vecenv.cli; sys.exit('grpc' in sys.modules or 'ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_recycling_and_harmless_options_give_the_local_values(server):
    settings = {"seed": 1, "game_kwargs": {"map_name": "8m"}, "max_episode_steps": 3}
    settings |= {"workers": 1, "recycle_after_episodes": 2}
    with vecenv.make(BATTLE, 2, **settings) as local:
        expected = list(map(contents, play(local, 8)))
    with vecenv.connect(server.address, BATTLE, 2, **settings) as envs:
        assert_same(list(map(contents, play(envs, 8))), expected)
        assert [(info.kind, info.restarts) for info in envs.processes()] == [("worker", 1)]


def test_each_env_has_its_own_game_kwargs_and_options_under_the_same_rules(server):
    small = {"map_name": "3m"}
    with vecenv.connect(
        server.address, DIARY, game_kwargs=[{"child": False}, {"child": True}]
    ) as envs:
        assert [pid is None for pid in envs.get_attr("child")] == [True, False]
        envs.set_options({"level": 2})
        with pytest.raises(vecenv.GameError, match="the server refuses: option 'log_dir'"):
            envs.set_options({"log_dir": "here"})
    with pytest.raises(vecenv.ConfigError, match="option 'log_dir'"):
        vecenv.connect(server.address, BATTLE, game_kwargs=[small, {"log_dir": "here"}])
    with pytest.raises(vecenv.ConfigError, match="cannot pad envs that differ"):
        vecenv.connect(server.address, BATTLE, game_kwargs=[small, {"map_name": "8m"}], pad=True)


def test_a_supervised_game_runs_on_the_server(server):
    with vecenv.connect(server.address, "mock:footsies", workers=0) as envs:
        assert play(envs, 3)[-1].obs.any()
        (game,) = [info for info in envs.processes() if info.kind == "game"]
        assert game.pid in [process.pid for process in server.descendants()]
    assert game.pid not in [process.pid for process in server.descendants()]


def test_large_batches_arrive_whole_up_to_the_limit(server):
    with vecenv.connect(server.address, SCREEN, 9, workers=1) as envs:
        last = play(envs, 2)[-1]
    shades = np.arange(9, dtype=np.uint8).reshape(9, 1, 1, 1, 1)
    assert (last.obs == shades).all() and (last.final_obs == shades + 2).all()
    with pytest.raises(vecenv.ConfigError, match=r"16\.5 MB.*--max-batch-mb"):
        vecenv.connect(server.address, SCREEN, 12, workers=1)


@pytest.mark.parametrize("part", ["observation", "state", "action", "mask"])
def test_connect_refuses_a_server_that_describes_a_batch_past_the_limit(part):
    # A server applies its own limit only at the first reset, so this refusal is the client's.
    game = "python:service_games.Vast"
    with Server(game, "--allow-option", "part") as server:
        with pytest.raises(vecenv.ConfigError, match="2,048 GiB, past vecenv's limit of 64;"):
            vecenv.connect(server.address, game, 2, workers=1, game_kwargs={"part": part})
        until(lambda: not server.status()["clients"])


def test_values_cross_as_they_are_or_not_at_all(bystander, caplog, monkeypatch):
    monkeypatch.setattr("vecenv.values.plain._reported", set())  # a process warns only once
    assert_same(bystander.call("echo", SAMPLE), [SAMPLE])
    info = [bystander.step([[0]]) for _ in range(3)][-1].infos[0]
    assert_same(info, {"sample": SAMPLE, "odd": "range(0, 3)"})
    assert type(info["sample"]["scalar"]) is np.float32 and "holds a range" in caplog.text
    with pytest.raises(vecenv.GameError, match="a range cannot cross"):
        bystander.call("odd")
    for value, message in [(print, "cannot cross"), (np.zeros(2**20), "--max-request-mb")]:
        with pytest.raises(vecenv.ConfigError, match=message):
            bystander.call("echo", value)
    assert bystander.get_attr("t") == [0]


def test_only_what_the_operator_named_can_be_reached(bystander):
    for attempt, remedy in [
        (lambda: bystander.call("close"), "--allow-call close"),
        (lambda: bystander.set_attr("folder", "x"), "--allow-set folder"),
        (lambda: bystander.get_attr("__dict__"), "--allow-get __dict__"),
        (lambda: bystander.reset(options={"save": "x"}), "--allow-option save"),
    ]:
        with pytest.raises(vecenv.GameError, match=remedy):
            attempt()
    bystander.reset(options={"level": 2})
    assert bystander.get_attr("folder") == [None] and bystander.stats.summary()["faults"] == 0


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        ("python:games.Counter", {}, "does not serve 'python:games.Counter'"),
        ("mock:batle", {}, "Did you mean 'mock:battle'"),
        (DIARY, {"game_kwargs": {"folder": "x"}}, "could name a file"),
        (DIARY, {"game_kwargs": {"length": 9}}, "fixed by the operator"),
        (DIARY, {"game_kwargs": {"lenght": 9}}, "no option 'lenght'"),
        (DIARY, {"game_kwargs": {"child": object()}}, "cannot cross"),
        (DIARY, {"game_kwargs": {"child": enum.Enum("Kind", "A").A}}, "enum Kind cannot cross"),
        (DIARY, {"num_envs": 17}, "--max-envs"),
        (DIARY, {"num_envs": 5, "workers": 5}, "--max-workers"),
        (DIARY, {"num_envs": 3, "standby": 1}, "6 workers, counting standby games, are more"),
        (DIARY, {"autoreset": "often"}, "autoreset must be"),
        (DIARY, {"tls": "no/such/file"}, "cannot read"),
        (dict, {}, "must be the name"),
    ],
)
def test_connect_is_refused(server, game, settings, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        vecenv.connect(server.address, game, **settings)


@pytest.mark.parametrize(
    "options",
    [
        {"binary": "sh"},
        {"opponent": "policy"},
        {"map_name": "../3m"},
        {"log_dir": 1},
        {"extra_args": [1]},
        {"config": {"deep": [{"logdir": 2}]}},
        {"config": {"/tmp/x": 1}},
        {"name": b"x"},
        {"name": np.array("x")},
        {7: 1},
    ],
)
def test_no_option_can_name_a_file_by_default(options):
    with pytest.raises(Refusal):
        Policy(games={"game": {}}).game_kwargs("game", options)


def test_the_operator_widens_or_narrows_the_options():
    games, plain = {"game": {"binary": "ours"}}, {"N": 4, "size": (2, 0.5), "map_name": "8m"}
    assert Policy(games=games).game_kwargs("game", plain) == {"binary": "ours", **plain}
    strict = Policy(games=games, options=["bin*"], strict=True)
    assert strict.game_kwargs("game", {"binary": "theirs"}) == {"binary": "theirs"}
    with pytest.raises(Refusal, match="not among"):
        strict.game_kwargs("game", plain)


OPEN = {"open": {"game": DIARY, "num_envs": 2, "workers": 1}}
START = {"start": {"env_ids": [0], "seeds": [0]}}
RESET = {"reset": {"env_ids": [0]}}


def packed_step(*envs):
    return {"step": {"packed_env_ids": np.array(envs, "<u4").tobytes(), "actions": [bytes(16)]}}


def step(*actions, envs=(0,)):
    return {"step": {"env_ids": envs, "actions": [np.array(actions, np.int64).tobytes()]}}


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ([b"\xff\xff\xff"], "no Request"),
        ([b""], "begins with open"),
        ([step(0)], "begins with open"),
        ([{"open": {"game": DIARY}}], "0 envs"),
        ([{"open": {**OPEN["open"], "settings": {"json": "{"}}}], "cannot be read"),
        ([{"open": {**OPEN["open"], "settings": {"json": '{"infos":3}'}}}], "infos must be"),
        ([OPEN, OPEN], "not open"),
        ([OPEN, RESET], "start it first"),
        ([OPEN, {"start": {"env_ids": [2], "seeds": [0]}}], "below 2"),
        ([OPEN, {"start": {"env_ids": [1, 1], "seeds": [0, 0]}}], "distinct"),
        ([OPEN, {"start": {"env_ids": [0]}}], "0 seeds"),
        ([OPEN, bytes(2**20 + 1)], "larger than max"),
        ([OPEN, START, START], "has a game already"),
        ([OPEN, START, step(0)], "reset it first"),
        ([OPEN, START, RESET, step(0, 0)], "has 16 bytes"),
        ([OPEN, START, RESET, step(-1)], "outside Discrete"),
        ([OPEN, START, RESET, packed_step(0, 0)], "ascending"),
        ([OPEN, START, RESET, packed_step(0, 2**32 - 1)], "not empty and below 2"),
        ([OPEN, START, RESET, packed_step(0, 1)], "env 1 has no game"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_ends_only_its_own_stream(server, bystander, requests, message):
    outbox = queue.SimpleQueue()
    with grpc.insecure_channel(server.address) as channel:
        call = channel.stream_stream(f"/{SERVICE}/Play")(
            iter(outbox.get, None), timeout=60, metadata=server.metadata
        )
        with pytest.raises(grpc.RpcError) as caught:
            for request in requests:
                raw = isinstance(request, bytes)
                outbox.put(request if raw else SCHEMA["Request"](**request).SerializeToString())
                next(call)
        outbox.put(None)
    expected = "RESOURCE_EXHAUSTED" if "larger" in message else "INVALID_ARGUMENT"
    assert caught.value.code().name == expected and message in caught.value.details()
    assert not bystander.step([[0]]).faulted.any()
    until(lambda: len(server.status()["clients"]) == 1)


def test_an_env_takes_one_command_at_a_time(server):
    requests = [SCHEMA["Request"](**request) for request in (OPEN, START, RESET)]
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        list(
            SCHEMA.stub("Runner", channel)["Play"](
                iter(requests), timeout=60, metadata=server.metadata
            )
        )
    assert "env 0 has a command under way" in caught.value.details()


def test_a_stream_that_says_nothing_loses_its_place(monkeypatch):
    monkeypatch.setattr("vecenv.servers.service.session.OPEN_TIMEOUT_S", 0.1)
    limits = Limits(max_clients=1, max_envs=1, max_workers=1, max_request_mb=1, max_batch_mb=1)
    service, over = Service(Policy(games={}), limits, Listener(insecure=True)), threading.Event()

    def outcome():
        return SCHEMA.stub("Runner", channel)["Play"](iter(over.wait, True)).details()

    try:
        with grpc.insecure_channel(service.address) as channel:
            assert "no open came" in outcome()
            until(lambda: "no open came" in outcome())  # and not "its limit of 1 clients"
    finally:
        over.set()
        service.stop(0)


def test_the_standard_clients_find_health_and_reflection():
    with Server(BATTLE, "--insecure") as server, grpc.insecure_channel(server.address) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        for name in ("", SERVICE):
            reply = health.Check(health_pb2.HealthCheckRequest(service=name))
            assert reply.status == reply.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            health.Check(health_pb2.HealthCheckRequest(service="other"))
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = descriptor_pool.DescriptorPool(database)
        services = {name: pool.FindServiceByName(name) for name in database.get_services()}
        assert {"grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection"} < services.keys()
        assert [method.name for method in services[SERVICE].methods] == ["Play", "Status"]
        assert {service.file.name for service in services.values()} == {
            "vecenv_v1.proto",
            "grpc/health/v1/health.proto",
            "grpc/reflection/v1/reflection.proto",
            "grpc/reflection/v1alpha/reflection.proto",
        }
        with pytest.raises(KeyError):
            pool.FindServiceByName("other.Service")


def test_a_step_spent_on_a_reset_is_not_counted_even_after_a_call(server):
    def counted():
        return server.status()["games"][DIARY]["stats"]["steps"]

    before = counted()
    with vecenv.connect(server.address, DIARY, autoreset="next_step", infos="none") as envs:
        envs.reset()
        for _ in range(8):  # two episodes of three steps, and a reset after each
            envs.step([[0]])
            envs.get_attr("t")
    assert counted() - before == envs.stats.summary()["steps"] == 6


def test_metrics_and_status_tell_what_the_clients_did():
    with Server(BATTLE, DIARY, "--metrics-port", 0, "--max-clients", 2) as server:
        battle = vecenv.connect(server.address, BATTLE, 2, workers=1, autoreset="next_step")
        with battle, vecenv.connect(server.address, DIARY) as diary:
            with pytest.raises(vecenv.ServiceError, match="--max-clients"):
                vecenv.connect(server.address, DIARY)
            battle.set_tag('all "3m"')
            play(battle, 70)
            diary.reset()
            assert diary.step([[CRASH]]).faulted.all()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://{server.metrics}/metrics") as page:
                families = list(text_string_to_metric_families(page.read().decode()))
            status = json.loads(invoke(["status", server.address, "--json"]).output)
            text = invoke(["status", server.address]).output
    found = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    summary = battle.stats.summary()
    assert status["games"][BATTLE]["stats"] == pytest.approx(summary)
    assert found["vecenv_steps_total", BATTLE] == summary["steps"] < 140
    assert found["vecenv_statistic", BATTLE, "dead_allies"] == summary["dead_allies"] > 0
    tagged = battle.stats.by_tag()['all "3m"']
    assert status["games"][BATTLE]["by_tag"] == {'all "3m"': pytest.approx(tagged)}
    assert found["vecenv_tag_statistic", BATTLE, "episodes", 'all "3m"'] == tagged["episodes"] > 0
    assert found["vecenv_step_latency_seconds_count", BATTLE] == 70
    assert (found["vecenv_faults_total", BATTLE], found["vecenv_faults_total", DIARY]) == (0, 1)
    assert found["vecenv_game_memory_bytes", BATTLE] > 2**20
    assert found["vecenv_refusals_total",] == 1
    assert "2 of 2 clients" in text and "2 envs in 1 workers" in text and "win rate" in text


def test_tls_and_a_token(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    trusted, stranger, key, chain, token = (tmp_path / name for name in "abcde")
    authority.cert_pem.write_to_path(trusted)
    trustme.CA().cert_pem.write_to_path(stranger)
    certificate.private_key_pem.write_to_path(key)
    certificate.cert_chain_pems[0].write_to_path(chain)
    token.write_text("sesame\n")
    flags = ("--tls-key", key, "--tls-cert", chain, "--allow-call", "environment")
    with Server(DIARY, *flags, env={"VECENV_TOKEN": "sesame"}) as server:
        for settings, message in [
            ({"tls": trusted}, "token is missing or wrong"),
            ({"tls": trusted, "token": "barley"}, "token is missing or wrong"),
            ({"tls": stranger, "token": "sesame"}, "TLS"),
            ({"token": "sesame"}, "TLS"),
        ]:
            with pytest.raises(vecenv.ServiceError, match=message):
                vecenv.connect(server.address, DIARY, **settings)
        with vecenv.connect(server.address, DIARY, tls=trusted, token="sesame") as envs:
            assert envs.call("environment", "VECENV_TOKEN") == [None]
        status = ["status", server.address, "--tls-ca", str(trusted)]
        assert invoke(status).exit_code == 1
        assert invoke([*status, "--token-file", str(token)]).exit_code == 0
        with Target(server.address, None, trusted).channel(20) as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert reply.status == reply.SERVING


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "games.example", "127.1.example"])
def test_any_address_but_loopback_needs_tls_and_a_token(host):
    """Neither a Listener nor a Target opens a socket."""
    tls = (b"key", b"chain")
    for given in ({}, {"tls": tls}, {"token": "sesame"}):
        with pytest.raises(vecenv.ConfigError, match="--insecure"):
            Listener(host=host, **given)
    with pytest.raises(vecenv.ConfigError, match="metrics"):
        Listener(metrics_host=host, metrics_port=0)
    assert Listener(host=host, tls=tls, token="sesame") and Listener(host=host, insecure=True)
    assert all(Listener(host=near) for near in ("127.0.0.1", "::1", "localhost"))
    address = f"[{host}]:1" if ":" in host else f"{host}:1"
    assert Target(address, None, None).secure and not Target(address, None, False).secure


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mock:batle"], "mock:battle"),
        ([BATTLE, "--set", "mapname=8m"], "map_name"),
        ([BATTLE, "--set", "mock:other/N=1"], "--set takes"),
        ([BATTLE, "--tls-key", "key.pem"], "give both"),
        ([BATTLE, "--token-file", os.devnull], "not empty"),
        ([BATTLE, "--drain-s", "nan"], "not a number"),
        ([BATTLE], "check that it is free"),
    ],
)
def test_the_operators_mistakes(server, monkeypatch, arguments, message):
    monkeypatch.setattr(sys.modules["vecenv.cli.serve"], "_catch_signals", lambda: -1)
    result = invoke(["serve", "--port", str(server.port), *arguments])
    assert result.exit_code == 2 and message in result.output


def test_serve_reads_games_and_options_as_run_does_and_makes_room_for_workers(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("vecenv.servers.service.server.Service", service := mock.Mock())
    monkeypatch.setattr("resource.getrlimit", lambda _: (1024, 4096))
    monkeypatch.setattr("resource.setrlimit", setrlimit := mock.Mock())
    with open(os.devnull) as at_once:
        monkeypatch.setattr(sys.modules["vecenv.cli.serve"], "_catch_signals", at_once.fileno)
        invoke(["serve", "python:nearby.game", "--set", "flag=False"])
    assert service.call_args.args[0].games == {"python:nearby.game": {"flag": False}}
    assert sys.path[0] == str(tmp_path) and setrlimit.call_args.args[1] == (4096, 4096)


def test_no_server_and_a_mute_one():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(vecenv.ServiceError, match=address):
            vecenv.connect(address, BATTLE, connect_timeout_s=0.5)
        ours.listen()
        with pytest.raises(vecenv.ServiceError, match="connect_timeout_s"):
            vecenv.connect(address, BATTLE, connect_timeout_s=0.5)
    with pytest.raises(vecenv.ConfigError, match="host:port"):
        Target("127.0.0.1", None, None)

"""Real servers, clients and connections that crash, stall and stop."""

import contextlib
import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from processes import alive, until
from service_games import CRASH, PLAY, WAIT, notes
from serving import Relay, Server

import vecenv
from vecenv.hosts.remote.grpc import codec
from vecenv.hosts.remote.grpc.schema import SERVICE

pytestmark = pytest.mark.slow

DIARY = "python:service_games.Diary"
SAYER = "python:service_games.Sayer"
FLAGS = (DIARY, SAYER, "--allow-option", "folder", "--silence-timeout-s", 4)


@pytest.fixture(scope="module")
def server():
    with Server(*FLAGS, "--insecure") as server:
        yield server


def connect(peer, folder, num_envs=1, **settings):
    envs = vecenv.connect(
        peer.address, DIARY, num_envs, game_kwargs={"folder": str(folder)}, **settings
    )
    envs.reset()
    return envs


def begin_waiting(envs, folder):
    envs.step_async([[WAIT]])
    until(lambda: str(WAIT) in notes(folder))


def test_a_crash_or_a_hang_faults_only_its_own_worker(server, tmp_path):
    with connect(server, tmp_path, 2, workers=2, step_timeout_s=2) as envs:
        for _ in range(5):  # enough for the server to gather the workers' answers
            envs.step([[PLAY], [PLAY]])
        envs.send([[WAIT], [PLAY]])
        assert envs.recv(1).env_ids.tolist() == [1]
        hung = envs.recv(1)
        assert hung.faulted.all() and hung.final_obs[0, 0, 0] == 5
        batch = envs.step([[CRASH], [PLAY]])
        assert batch.faulted.tolist() == [True, False] and batch.obs[:, 0, 0].tolist() == [0, 7]
        first, second = [fault.cause for fault in envs.stats.faults]
        assert "step deadline" in first and "SIGKILL" in second


def test_a_lost_connection_is_a_fault_and_repeats_no_step(server, tmp_path):
    with Relay(server.port) as relay, connect(relay, tmp_path, 2, workers=1) as envs:
        before = envs.step([[PLAY], [PLAY]])
        envs.send([[WAIT]], [0])
        until(lambda: str(WAIT) in notes(tmp_path))
        relay.cut()
        cut = envs.recv(1)
        assert cut.faulted.all() and cut.truncated.all() and not cut.rewards.any()
        assert (cut.final_obs == before.obs[:1]).all() and cut.obs[0, 0, 0] == 0
        assert "lost the connection" in cut.infos[0]["fault"]
        until(lambda: not alive(int(before.obs[0, 0, 1])))
        # The env that was idle learns of it at its next step, which no game plays.
        assert envs.step([[PLAY], [PLAY]]).faulted.tolist() == [False, True]
        assert envs.step([[PLAY], [PLAY]]).obs[:, 0, 0].tolist() == [2, 1]
    assert notes(tmp_path, 0) == ["0", "2", "closed", "0", "0", "closed"]
    assert notes(tmp_path, 1) == ["0", "closed", "0", "closed"]


def test_both_ends_notice_silence_but_not_a_slow_game(server, tmp_path):
    with Relay(server.port) as relay, connect(relay, tmp_path, silence_timeout_s=3) as envs:
        begin_waiting(envs, tmp_path)
        assert not len(envs.recv(timeout_s=4).env_ids) and not envs.stats.faults
        relay.flowing.clear()
        until(lambda: not len(envs.recv(timeout_s=0.1).env_ids) and envs.stats.faults)
        until(lambda: "closed" in notes(tmp_path))
        relay.flowing.set()
        assert envs.step_wait().faulted.all()
        assert envs.step([[PLAY]]).obs[0, 0, 0] == 1


def test_a_killed_clients_games_are_released(server):
    code = f"""if True:
        import time, vecenv
        envs = vecenv.connect({server.address!r}, {DIARY!r}, game_kwargs={{"child": True}})
        print(flush=True)
        time.sleep(100)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as client:
        try:
            client.stdout.readline()
            started = {process.pid: process.name() for process in server.descendants()}
        finally:
            client.kill()
    assert "sleep" in started.values()
    until(lambda: not any(map(alive, started)) and not server.status()["clients"])


def test_ctrl_c_in_a_step_leaves_the_runner_usable(server, tmp_path):
    def interrupt():
        until(lambda: str(WAIT) in notes(tmp_path))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with connect(server, tmp_path) as envs:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            envs.step([[WAIT]])
        (tmp_path / "go").touch()
        envs.reset()
        assert envs.step([[PLAY]]).obs[0, 0, 0] == 1


def test_sigterm_drains_and_a_new_server_takes_over_within_the_budget(tmp_path):
    with Server(*FLAGS, "--drain-s", 60) as old, grpc.insecure_channel(old.address) as channel:
        envs = connect(old, tmp_path, max_restarts=2, connect_timeout_s=2)
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        begin_waiting(envs, tmp_path)
        old.process.terminate()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        with pytest.raises(vecenv.ServiceError, match="shutting down"):
            vecenv.connect(old.address, DIARY)
        (tmp_path / "go").touch()
        assert envs.step_wait().obs[0, 0, 0] == 1
        assert old.process.wait(60) == 0 and notes(tmp_path) == ["2", "closed"]
    with envs, Server(*FLAGS, port=old.port) as new:
        batch = envs.step([[PLAY]])
        assert batch.faulted.all() and "shutting down" in batch.infos[0]["fault"]
        new.process.kill()
        until(lambda: not alive(int(batch.obs[0, 0, 1])))
        with pytest.raises(vecenv.RestartLimitError, match=new.address):
            envs.step([[PLAY]])


def test_repairs_move_envs_apart_only_within_the_servers_limit_of_workers():
    game = "python:fault_games.Fragile"
    with (
        Server(game, "--max-workers", 2) as server,
        vecenv.connect(server.address, game, 3, workers=1) as envs,
    ):
        envs.reset()
        for env in (0, 1):
            envs.send([[1, 1]], [env])
            assert envs.recv().faulted.all()
        assert [info.env_ids for info in envs.processes()] == [(0,), (1, 2)]


@contextlib.contextmanager
def garbling(server, position, garble):
    """A server in front of `server`. It changes one response of its first stream."""
    streams = itertools.count()

    def play(requests, context):
        is_first, call = next(streams) == 0, upstream(requests)
        context.add_callback(call.cancel)
        responses = (codec.parse("Response", data) for data in call)
        with contextlib.suppress(grpc.RpcError):
            for index, response in enumerate(r for r in responses if not r.HasField("heartbeat")):
                if is_first and index == position:
                    garble(response.answer)
                yield response.SerializeToString()

    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(4) as pool:
        upstream = channel.stream_stream(f"/{SERVICE}/Play")
        methods = {"Play": grpc.stream_stream_rpc_method_handler(play)}
        front = grpc.server(pool, [grpc.method_handlers_generic_handler(SERVICE, methods)])
        port = front.add_insecure_port("127.0.0.1:0")
        front.start()
        try:
            yield SimpleNamespace(address=f"127.0.0.1:{port}")
        finally:
            front.stop(None).wait()


OPENED, STARTED, RESET, FIRST_STEP, SECOND_STEP = range(5)


@pytest.mark.parametrize(
    ("garble", "cause"),
    [
        (
            lambda answer: setattr(answer, "packed_env_ids", answer.packed_env_ids + b"\7\0\0\0"),
            "were not asked together",
        ),
        (lambda answer: answer.layout.view.add(name="other", dtype="<f4"), "its arrays are"),
        (lambda answer: answer.layout.view.add(name="other"), "is no dtype"),
        (lambda answer: answer.results.pop(), "got 3 arrays"),
        (lambda answer: answer.ClearField("packed_shown"), "neither rows nor a failure"),
    ],
)
def test_an_unusable_answer_is_a_fault_and_none_of_it_is_shown(server, tmp_path, garble, cause):
    with garbling(server, SECOND_STEP, garble) as front, connect(front, tmp_path) as envs:
        envs.step([[PLAY]])
        batch = envs.step([[PLAY]])
        assert batch.faulted.all() and cause in batch.infos[0]["fault"]
        assert (batch.final_obs[0, 0, 0], batch.obs[0, 0, 0], batch.rewards[0, 0]) == (1, 0, 0)
        assert envs.step([[PLAY]]).obs[0, 0, 0] == 1


def test_rows_in_the_answer_to_a_start_are_a_fault(server, tmp_path):
    with (
        garbling(
            server, STARTED, lambda answer: setattr(answer, "packed_shown", bytes(4))
        ) as front,
        pytest.raises(vecenv.RestartLimitError, match="rows that were not asked for"),
    ):
        connect(front, tmp_path, max_restarts=0)


def test_a_server_that_does_not_begin_with_opened_is_refused(server, tmp_path):
    with (
        garbling(server, OPENED, lambda answer: answer.SetInParent()) as front,
        pytest.raises(vecenv.ServiceError, match="did not begin with Opened"),
    ):
        connect(front, tmp_path)


def test_a_space_of_the_games_own_arrives_by_name_and_its_values_whole(server):
    with vecenv.connect(server.address, SAYER, 2, workers=1) as envs:
        space = envs.spec.observation_space
        assert repr(space["said"]) == "OpaqueSpace(Words)" and {"said": ("step", 0)} in space
        assert envs.reset().obs["said"].tolist() == [[("step", 0)]] * 2
        envs.step([[PLAY]] * 2)
        assert envs.step([[PLAY]] * 2).final_obs["said"].tolist() == [[("step", 2)]] * 2

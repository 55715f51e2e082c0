"""A real cluster of two nodes: placement, shipping, and losing actors, a node and the driver."""

import os
import signal
import subprocess
import sys

import gymnasium
import psutil
import pytest
from local_cluster import node
from processes import alive, until
from service_games import CRASH, PLAY, WAIT, Diary, notes

import vecenv
from vecenv.hosts.remote import ray as ray_link

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.timeout(300)]


def make(num_envs=2, folder=None, **settings):
    options = {"folder": folder and str(folder), "child": True}
    envs = vecenv.make(Diary, num_envs, game_kwargs=options, backend="ray", **settings)
    envs.reset()
    return envs


def lineage(envs):
    """For each env: its game's child, its worker, the keeper, the actor, and the node's raylet."""
    children = map(psutil.Process, envs.get_attr("child"))
    return [[child.pid] + [parent.pid for parent in child.parents()[:4]] for child in children]


def raylet(ray_node):
    return ray_node.all_processes["raylet"][0].process.pid


def test_workers_are_dealt_to_an_actor_on_each_node_and_closed(cluster, tmp_path):
    with make(5, tmp_path, workers=4) as envs:
        lines = lineage(envs)
        assert [len({line[level] for line in lines}) for level in (1, 3)] == [4, 2]
        assert {line[4] for line in lines} == set(map(raylet, cluster.list_all_nodes()))
        listed = envs.processes()
        workers = [info.env_ids for info in listed if info.kind == "worker"]
        assert workers == [(0,), (1,), (2,), (3, 4)]
        games = [(info.env_ids, info.pid) for info in listed if info.kind == "game"]
        assert games == [((env,), line[0]) for env, line in enumerate(lines)]
    assert all(notes(tmp_path, env) == ["closed"] for env in range(5))
    until(lambda: not any(alive(pid) for line in lines for pid in line[:4]))


def test_a_step_costs_one_call_for_each_actor(monkeypatch):
    monkeypatch.setattr("vecenv.hosts.remote.host._LOCK_STEP_RUN", 0)
    with make(4, workers=4) as envs:
        calls, send = [], ray_link.RayLink.send
        monkeypatch.setattr(ray_link.RayLink, "send", lambda *args: calls.append(1) or send(*args))
        counts = []
        for _ in range(50):
            calls.clear()
            envs.step([[PLAY]] * 4)
            counts.append(len(calls))
    assert min(counts) == 2  # more only where the machine's load made a worker late


def test_ray_places_by_the_options_and_ships_the_code(cluster):
    (second,) = cluster.worker_nodes
    gymnasium.register("Shipped-v0", lambda: gymnasium.make("CartPole-v1").unwrapped)
    options = {"resources": {"second": 1}, "runtime_env": {"env_vars": {"MARK": "set"}}}

    class Local(Diary):
        def where(self):
            made = gymnasium.make("Shipped-v0")
            return psutil.Process().parents()[2].pid, os.environ["MARK"], made.spec.id

    with vecenv.make(Local, 2, backend="ray", ray_actors=1, ray_options=options) as envs:
        assert envs.call("where") == [(raylet(second), "set", "Shipped-v0")] * 2
        assert len(envs.processes()) == 1  # a worker for this node's CPU, and none for the other's


def test_bad_settings():
    for settings, message in [
        ({"ray_options": {"max_task_retries": 1}}, "cannot set max_task_retries"),
        ({"ray_options": {"num_cups": 1}}, "num_cups"),
        ({"ray_actors": 3}, "more than the 2"),
        ({"start_method": "fork"}, "fork"),
    ]:
        with pytest.raises(vecenv.ConfigError, match=message):
            make(**settings)
    with pytest.raises(vecenv.RestartLimitError, match="waiting for resources"):
        make(ray_options={"resources": {"nowhere": 1}}, start_timeout_s=1, max_restarts=0)


def test_a_lost_worker_or_actor_faults_only_its_own_envs(tmp_path):
    with make(2, tmp_path) as envs:
        assert envs.step([[CRASH], [PLAY]]).faulted.tolist() == [True, False]
        lost = lineage(envs)[0]
        envs.step_async([[WAIT], [PLAY]])
        until(lambda: str(WAIT) in notes(tmp_path))
        os.kill(lost[3], signal.SIGKILL)
        batch = envs.step_wait()
        assert batch.faulted.tolist() == [True, False] and batch.obs[:, 0, 0].tolist() == [0, 2]
        until(lambda: not any(map(alive, lost[:4])))
        assert envs.step([[PLAY]] * 2).obs[:, 0, 0].tolist() == [1, 3]
        assert [word for word in notes(tmp_path) if word != "closed"] == ["1", "2", "0"]


def test_a_silent_actor_is_replaced_but_not_one_with_a_slow_game(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_link, "_SILENCE_TIMEOUT_S", 5.0)
    with make(1, tmp_path) as envs:
        (stopped,) = lineage(envs)
        envs.send([[WAIT]])
        assert not len(envs.recv(timeout_s=7).env_ids) and not envs.stats.faults
        os.kill(stopped[3], signal.SIGSTOP)
        assert "no sign of life" in envs.recv().infos[0]["fault"]
        until(lambda: not any(map(alive, stopped[:4])))


def test_nothing_is_left_on_any_node_after_the_driver_dies(cluster):
    code = f"""if True:
        import time, ray, vecenv, service_games
        ray.init({cluster.address!r}, log_to_driver=False)
        envs = vecenv.make(service_games.Diary, 2, game_kwargs={{"child": True}}, backend="ray")
        print(*envs.get_attr("child"), flush=True)
        time.sleep(200)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as driver:
        try:
            children = [psutil.Process(int(pid)) for pid in driver.stdout.readline().split()]
            lines = [[child, *child.parents()[:4]] for child in children]
        finally:
            driver.kill()
    assert len({line[4].pid for line in lines}) == 2
    until(lambda: not any(alive(process.pid) for line in lines for process in line[:4]))


def test_the_envs_of_a_removed_node_restart_on_the_other(cluster):
    (second,) = cluster.worker_nodes
    with make(4) as envs:
        lines = lineage(envs)
        doomed = [line[4] == raylet(second) for line in lines]
        assert sum(doomed) == 2
        envs.step([[PLAY]] * 4)
        cluster.remove_node(second, allow_graceful=False)
        played = []
        until(lambda: played.append(envs.step([[PLAY]] * 4)) or played[-1].faulted.any())
        assert played[-1].faulted.tolist() == doomed
        clocks = envs.step([[PLAY]] * 4).obs[:, 0, 0].tolist()
        assert clocks == [1 if gone else len(played) + 2 for gone in doomed]
        assert {line[4] for line in lineage(envs)} == {raylet(cluster.head_node)}
        orphans = [pid for line, gone in zip(lines, doomed, strict=True) if gone for pid in line]
        until(lambda: not any(map(alive, orphans)))
    cluster.add_node(**node("second"))
    cluster.wait_for_nodes()

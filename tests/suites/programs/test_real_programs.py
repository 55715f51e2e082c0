"""SUMO and ViZDoom, whose libraries launch the programs, under a runner's default settings.

Only the deadlines are shorter, where a test waits for one.
"""

import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import real_programs
from processes import alive, kill, owner, until
from real_programs import Striking, frames

import vecenv

every_game = pytest.mark.parametrize("name", ["traffic", "doom", "duel"])
every_blow = pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["kill", "stop"])
PROGRAMS = {"traffic": 1, "doom": 1, "duel": 2}


def make(name, num_envs=2, blow=None, **settings):
    if blow == signal.SIGSTOP:
        settings.update(step_timeout_s=2, reset_timeout_s=8)
    game, seeds = getattr(real_programs, name), [5, 6][:num_envs]
    return vecenv.make(game, num_envs, workers=1, seed=seeds, transforms=[Striking], **settings)


def plan_for(envs, steps):
    return np.random.default_rng(0).integers(0, 3, (steps, envs.num_envs, len(envs.spec.agents)))


def programs(envs, env=None):
    found = [info for info in envs.processes() if info.kind == "game" and not info.standby]
    return [info.pid for info in found if env in (None, *info.env_ids)]


def files_of(pids):
    """ViZDoom's, which may be gone by now."""
    commands = " ".join(word for pid in pids for word in psutil.Process(pid).cmdline())
    ids = re.findall(r"viz_instance_id (\w+)", commands)
    return [Path(f"/dev/shm/ViZDoom{kind}{id}") for id in ids for kind in ("SM", "MQCtr", "MQDoom")]


class Traces:
    """All the programs and files that a runner has had."""

    def __init__(self):
        self.pids, self.files = set(), set()

    def note(self, pids):
        self.pids.update(pids)
        self.files.update(files_of(pids))
        return pids

    def left(self):
        return [*filter(psutil.pid_exists, self.pids), *filter(Path.exists, self.files)]


@every_game
def test_values_are_those_of_a_plain_loop(name):
    with make(name) as envs:
        plan = plan_for(envs, 6)
        batches = [envs.reset(), *map(envs.step, plan)]
        assert [len(programs(envs, env)) for env in (0, 1)] == [PROGRAMS[name]] * 2
    for env, seed in enumerate([5, 6]):
        alone = list(getattr(real_programs, f"{name}_alone")(seed, plan[:, env]))
        assert np.array_equal([frames(each.obs)[env] for each in batches], [o for o, _ in alone])
        assert np.allclose([each.rewards[env] for each in batches], [r for _, r in alone])
    assert not np.array_equal(frames(batches[0].obs), frames(batches[-1].obs))


@every_game
@every_blow
def test_a_blow_costs_one_episode_of_one_env(name, blow):
    traces = Traces()
    with make(name, blow=blow) as envs:
        worker, (actions,) = envs.processes()[0].pid, plan_for(envs, 1)
        envs.reset()
        for count, moment in enumerate(["idle", "step", "reset"], 1):
            envs.step(actions)
            traces.note(programs(envs))
            victim, neighbours = programs(envs, 0)[-count % PROGRAMS[name]], programs(envs, 1)
            if moment == "idle":
                kill(victim, blow)
            else:
                Path("blow").write_text(f"{moment} {victim} {int(blow)}")
            if moment == "reset":
                envs.reset(env_ids=[0])
            assert envs.step(actions).faulted.tolist() == [moment != "reset", False]
            assert [fault.env for fault in envs.stats.faults] == [0] * count
            cause = envs.stats.faults[-1].cause
            assert (f"(pid {victim})" if blow == signal.SIGKILL else "deadline") in cause
            assert not alive(victim) and programs(envs, 1) == neighbours
        assert envs.processes()[0].pid == worker
        traces.note(programs(envs))
    assert not traces.left()


@every_game
@every_blow
def test_a_blow_while_it_is_being_launched_costs_no_episode(name, blow):
    with make(name, 1, blow=blow) as envs:
        worker = envs.processes()[0].pid
        Path("blow").write_text(f"launch 0 {int(blow)}")
        envs.reset()
        assert not envs.step(*plan_for(envs, 1)).faulted.any()
        assert envs.processes()[0].pid == worker and len(programs(envs)) == PROGRAMS[name]
        # traci launches another by itself.
        assert len(envs.stats.faults) == 1 or (name, blow) == ("traffic", signal.SIGKILL)


@every_game
def test_resuming_is_exact(name):
    runs = []
    for is_struck in (False, True):
        with make(name, 1, on_fault="resume") as envs:
            runs.append([envs.reset()])
            for step, actions in enumerate(plan_for(envs, 12)):
                if is_struck and step in (3, 10):
                    kill(programs(envs)[-1])
                runs[-1].append(envs.step(actions))
            summary = envs.stats.summary()
        assert (summary["resumed"], summary["faults"]) == (2 * is_struck, 0)
    for calm, struck in zip(*runs, strict=True):
        assert np.array_equal(frames(calm.obs), frames(struck.obs))
        assert np.array_equal(calm.rewards, struck.rewards) and calm.done == struck.done


def test_sumos_own_relaunching_is_no_fault_and_a_standbys_loss_costs_no_episode():
    with make("traffic", 1, standby=1) as envs:
        envs.reset()
        for step, actions in enumerate(plan_for(envs, 26)):
            if step == 6:
                until(lambda: envs.get_attr("render_mode") and waiting_sumo(envs))
                kill(waiting_sumo(envs)[0])
            assert not envs.step(actions).faulted.any()
        assert envs.stats.summary()["episodes"] == 3
        assert all(fault.cause.startswith("a standby game") for fault in envs.stats.faults)
        assert len(envs.stats.faults) == 1


def waiting_sumo(envs):
    """The standby's, once its client has connected."""
    pids = [info.pid for info in envs.processes() if info.kind == "game" and info.standby]
    return [
        pid
        for pid in filter(alive, pids)
        if "-r" in psutil.Process(pid).cmdline()
        and any(each.status == "ESTABLISHED" for each in psutil.Process(pid).net_connections())
    ]


@every_game
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("state", ["idle", "stepping", "hung"])
def test_nothing_is_left_when_the_trainer_is_killed(name, workers, state):
    code = (
        f"sys.path[:] = {sys.path!r}\nimport vecenv, real_programs\n"
        f"envs = vecenv.make(real_programs.{name}, 1, workers={workers}); envs.reset()\n"
        "print('ready', *[i.pid for i in envs.processes() if i.kind == 'game'], flush=True)\n"
        "sys.stdin.readline()\n"
        "while True: print('stepping', flush=True); envs.step(envs.sample_actions())"
    )
    traces = Traces()
    with owner(code, text=True) as trainer:
        ready = next(line for line in trainer.stdout if line.startswith("ready"))
        pids = traces.note(list(map(int, ready.split()[1:])))
        if state == "hung":
            os.kill(pids[0], signal.SIGSTOP)
        if state != "idle":
            print(file=trainer.stdin, flush=True)
            next(line for line in trainer.stdout if line.startswith("stepping"))
        family = [each.pid for each in psutil.Process(trainer.pid).children(recursive=True)]
        trainer.kill()
        trainer.wait()
        until(lambda: not any(map(alive, [*pids, *family])), 20)
    left = [path for path in traces.files if path.exists()]
    for path in left:
        path.unlink()
    # Without a worker, no process is left that could close the game.
    assert not left or (workers, name) == (0, "doom")


def play_libsumo():
    with make("traffic") as envs:
        plan = plan_for(envs, 6)
        batches = [envs.reset(), *map(envs.step, plan)]
        assert [info.kind for info in envs.processes()] == ["worker", "worker"]
    for env, seed in enumerate([5, 6]):
        alone = [obs for obs, _ in real_programs.traffic_alone(seed, plan[:, env])]
        assert np.array_equal([each.obs[env] for each in batches], alone)
    with pytest.raises(vecenv.ConfigError, match="one_per_process"):
        vecenv.make(real_programs.traffic, 2, workers=0)


def test_libsumo_gets_a_worker_for_each_env(monkeypatch):
    monkeypatch.setenv("LIBSUMO_AS_TRACI", "1")  # it is read at import, so in a new process
    code = f"sys.path[:] = {sys.path!r}\nimport {__name__} as tests\ntests.play_libsumo()"
    with owner(code) as trainer:
        trainer.communicate()
    assert trainer.returncode == 0

"""Rollouts and evaluations at each env's own pace, and repairs that hold up nobody."""

import dataclasses

import games
import numpy as np
import pytest
from fault_games import Clock, Clocks, T, note, noted, pids, send, step
from making import make
from processes import until
from vector_envs import cart_poles

import vecenv
from vecenv.faults import Inject
from vecenv.rollout import Collector, Rollout

MODES = ["same_step", "next_step", "disabled"]


class Recurrent:
    """Without chance. It remembers, and reads all that a batch has."""

    def __init__(self, count):
        self.memory = np.zeros(count, int)

    def clear(self, env_ids):
        self.memory[env_ids] = 0

    def __call__(self, batch):
        self.memory[batch.env_ids] += 1
        memory = self.memory[batch.env_ids]
        ended = [sum(each.env == env for each in batch.episodes) for env in batch.env_ids]
        extras = {"memory": memory, "rewards": batch.rewards, "ended": ended, "done": batch.done}
        extras |= {"infos": list(map(len, batch.infos)), "final": batch.final_alive}
        scores = batch.avail_actions * (1 + (np.arange(3) + memory[:, None, None]) % 3)
        return scores.argmax(-1), {key: np.array(value) for key, value in extras.items()}


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("autoreset", MODES)
@pytest.mark.parametrize(
    "game", [lambda: games.Counter([2, 3, 5]), games.Turns], ids=["counter", "turns"]
)
def test_a_policy_without_chance_gets_the_lock_step_rollouts(game, autoreset, copy):
    def collected(first_ready):
        fault = Inject("lose", step=2, episode=2, env_ids=1)
        with make(game, 3, fault, autoreset=autoreset, copy=copy) as envs:
            policy = Recurrent(3)
            collector = Collector(envs, policy, first_ready=first_ready, on_reset=policy.clear)
            return [collector.collect(steps) for steps in (9, 1, 6)]

    for expected, actual in zip(collected(False), collected(True), strict=True):
        for field in dataclasses.fields(Rollout):
            pair = getattr(actual, field.name), getattr(expected, field.name)
            np.testing.assert_equal(*pair, err_msg=field.name)
        assert expected.faulted.any() or len(expected.done) < 9


def held_until(folder, count):
    class Held(Clock):
        """Env 0's second reset waits until env 1 has taken `count` steps."""

        def reset(self, seed, options):
            if self.env_id == 0 and self.episode == 1:
                until(lambda: noted(folder, "stepped").count("1") >= count)
            return super().reset(seed, options)

        def step(self, actions):
            note(folder, "stepped")
            return super().step(actions)

    return lambda: Held(length=2)


@pytest.mark.parametrize("autoreset", MODES)
def test_nobody_waits_for_another_envs_reset_and_nothing_runs_ahead(autoreset, tmp_path):
    with make(held_until(tmp_path, 8), autoreset=autoreset) as envs:
        rollout = Collector(envs, lambda _: envs.sample_actions(), first_ready=True).collect(8)
        assert noted(tmp_path, "stepped") == ["0"] * 8 + ["1"] * 8
        assert rollout.obs[:, :, 0, T].T.tolist() == [[0, 1] * 4] * 2
        step(envs)  # no step was left under way


@pytest.mark.parametrize("autoreset", MODES)
def test_an_evaluation_can_go_first_ready(autoreset, tmp_path):
    with make(held_until(tmp_path, 6), autoreset=autoreset) as envs:
        result = vecenv.evaluate(envs, envs.sample_actions, 6, first_ready=True)
        assert (result["episodes"], result["mean_return"]) == (6, 2)
        assert noted(tmp_path, "stepped") == ["0"] * 6 + ["1"] * 6


@pytest.mark.parametrize("autoreset", MODES)
def test_an_evaluation_steps_only_envs_that_owe_but_shows_the_policy_all(autoreset):
    def policy(batch):
        assert batch.env_ids.tolist() == [0, 1, 2]
        return envs.sample_actions()

    begun = []
    with make(lambda: games.Counter([2, 9, 3]), 3, workers=0, autoreset=autoreset) as envs:
        assert vecenv.evaluate(envs, policy, 4, on_reset=begun.extend)["steps"] == 16
        assert list(map(len, envs.get_attr("actions"))) == [4, 9, 3]
    assert sorted(begun) == [0, 0, 0, 1, 2, 2]


def test_first_ready_is_refused_with_the_reason():
    whole = vecenv.make(cart_poles, 2, workers=0, autoreset="next_step")
    with whole as envs, pytest.raises(vecenv.ConfigError, match="the others"):
        Collector(envs, envs.sample_actions, first_ready=True)
    with make(Clock, workers=0) as envs, pytest.raises(vecenv.ConfigError, match="overlap out"):
        Collector(envs, envs.sample_actions, first_ready=True, overlap=True)


def test_a_repair_does_not_hold_up_the_other_envs_of_its_worker(tmp_path):
    def build():
        note(tmp_path, "built")
        until(lambda: len(noted(tmp_path, "built")) < 3 or (tmp_path / "go").exists())
        return Clock(length=99)

    with make(build, 2, Inject("lose", step=1, env_ids=0, once=True), workers=1) as envs:
        envs.reset()
        send(envs, [0, 1])
        for t in range(1, 4):
            batch = envs.recv()
            assert batch.env_ids.tolist() == [1] and batch.obs[0, 0, T] == t
            send(envs, [1])
        (tmp_path / "go").touch()
        assert envs.recv(2).faulted.tolist() == [True, False]
        assert step(envs).obs[:, 0, T].tolist() == [1, 5] and len(pids(envs, "worker")) == 2


def test_in_lock_step_a_repair_needs_no_new_worker():
    with make(Clock, 2, Inject("lose", step=1, env_ids=0, once=True), workers=1) as envs:
        envs.reset()
        before = pids(envs, "worker")
        assert step(envs).faulted[0] and pids(envs, "worker") == before


def test_a_batched_game_is_rebuilt_whole():
    with make(Clocks, 3, Inject("lose", step=1, env_ids=0, once=True), workers=1) as envs:
        envs.reset()
        send(envs, [0, 1, 2])
        until(lambda: len(envs.recv(timeout_s=0.01)))
        assert len(pids(envs, "worker")) == 1


def test_a_runner_a_batch_and_a_rollout_print_their_sizes():
    with vecenv.make("python:games.Counter", 3, workers=0, game_kwargs={"length": 1}) as envs:
        assert repr(envs) == "Runner('python:games.Counter', num_envs=3)"
        batch = envs.step(envs.sample_actions(envs.reset()))
        rollout = Collector(envs, envs.sample_actions).collect(4)
    assert repr(envs) == "Runner('python:games.Counter', num_envs=3, closed)"
    assert repr(batch) == f"Batch(envs=3, groups={list(batch.groups)}, done=3)"
    assert repr(rollout) == "Rollout(steps=4, envs=3, agents=2, extras=[])"

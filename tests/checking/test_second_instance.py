"""A game whose library holds one state for the whole process."""

import os
import threading

import gymnasium
import pytest
from gymnasium.spaces import Discrete

import vecenv

pytestmark = pytest.mark.slow


class Jealous(gymnasium.Env):
    observation_space = action_space = Discrete(2)

    def __init__(self, failure, *, forgets=True):
        self.failure, self.forgets = failure, forgets
        os.environ["JEALOUS"] = os.environ.get("JEALOUS", "") + "+"
        if failure == "hang when built":
            self.object()

    def object(self):
        if os.environ["JEALOUS"] == "+":
            return
        if self.failure == "crash":
            os._exit(3)
        if self.failure == "error":
            raise RuntimeError("a simulation is running")
        threading.Event().wait()

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.object()
        return 0, 0.0, True, False, {}

    def close(self):
        if self.forgets:
            os.environ["JEALOUS"] = os.environ["JEALOUS"][1:]


@pytest.mark.parametrize("failure", ["hang", "hang when built", "crash", "error"])
def test_a_second_instance_is_named_as_the_cause(failure):
    report = vecenv.check(lambda: Jealous(failure), steps=5, timeout_s=3)
    [finding] = report.findings
    assert (finding.kind, finding.second_instance) == (failure.split()[0], True)
    assert "beside a second instance" in finding.problem
    assert "one_per_process = True" in finding.remedy


def test_an_instance_that_fails_after_a_closed_one_is_told_apart():
    [finding] = vecenv.check(lambda: Jealous("crash", forgets=False), steps=5).findings
    assert "after another had played and closed" in finding.problem
    assert not finding.second_instance


@pytest.mark.parametrize("layer", ["inner", "outer"])
def test_a_game_that_declares_it_plays_alone(layer):
    def build():
        env = gymnasium.Wrapper(Jealous("crash"))
        (env if layer == "outer" else env.env).one_per_process = True
        return env

    report = vecenv.check(build, steps=5)
    assert report.sound and report.replayable, str(report)

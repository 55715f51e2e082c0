"""Observations with parts that are no arrays. The conformance suite has the ordinary cases."""

import tracemalloc

import pytest
from conformance import play
from games import Letters
from gymnasium import spaces

import vecenv
from vecenv.faults import Inject
from vecenv.rollout import Collector
from vecenv.transforms import FrameStack, StateFromObservations


def texts(obs):
    return obs["text"][..., 0].tolist()


@pytest.mark.parametrize("kind", ["lose", "crash"])
def test_a_fault_shows_the_last_good_text(kind):
    fault = Inject(kind, step=2, env_ids=1, once=True)
    with vecenv.make(Letters, 2, workers=2, start_method="fork", transforms=[fault]) as envs:
        batch = play(envs, 2)[-1]
    assert texts(batch.final_obs) == [None, "1é1"] and texts(batch.obs) == ["0é2", "1é0"]


def test_an_env_that_waits_keeps_its_text_and_old_texts_are_freed():
    with vecenv.make(Letters, 2, workers=0) as envs:
        envs.reset()
        sizes = []
        tracemalloc.start()
        for _ in range(3):
            for _ in range(300):
                envs.send([[0, 0]], [0])
                envs.recv()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        assert texts(envs.observe().obs) == ["0é0", "1é0"]
    assert sizes[2] - sizes[1] < 150_000  # all 300 frames would take several times that


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_a_rollout_holds_objects(autoreset):
    with vecenv.make(Letters, workers=0, autoreset=autoreset) as envs:
        rollout = Collector(envs, envs.sample_actions).collect(4)
    assert texts(rollout.obs) == [["0é0"], ["0é1"], ["0é2"], ["0é0"]]
    assert texts(rollout.final_obs) == [[None], [None], ["0é3"], [None]]
    assert texts(rollout.last_obs) == ["0é1"]


def test_a_whole_observation_may_be_text():
    class Says(vecenv.Game):
        spec = vecenv.GameSpec(["a", "b"], spaces.Text(3), spaces.Discrete(2))

        def reset(self, seed, options):
            return vecenv.Timestep(["1", "22"])

        step = None

    with vecenv.make(Says, workers=0) as envs:
        assert envs.reset().obs.tolist() == [["1", "22"]]


def test_transforms_pass_objects_on_or_say_why_not():
    with vecenv.make(Letters, workers=0, transforms=[FrameStack(2)]) as envs:
        obs = play(envs, 2)[-1].obs
    assert obs["t"][0, 0].tolist() == [1, 2] and texts(obs) == ["0é2"]
    with pytest.raises(vecenv.GameError, match="cannot be flattened into a state"):
        vecenv.make(Letters, workers=0, transforms=[StateFromObservations(replace=True)])

"""DI-engine's own training entry point and env manager."""

import gym
import numpy as np
import pytest
import torch
from ding.entry import serial_pipeline_onpolicy
from ding.envs import BaseEnv, BaseEnvManager, BaseEnvTimestep
from doc_examples import run_page
from easydict import EasyDict
from learning_task import LEARNED, NOT_LEARNED, Cues, ShiftedCues, UnmaskedCues
from xuance_stand_in import assert_same

import vecenv
from vecenv.adapters import ding
from vecenv.faults import Inject

pytestmark = pytest.mark.timeout(600)  # training, on a machine that may be busy
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Walk(BaseEnv):
    """One of DI-engine's single-agent envs: a seeded walk that ends three steps from home."""

    observation_space = gym.spaces.Box(-9, 9, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)
    reward_space = gym.spaces.Box(0, 1, (1,), np.float32)

    def __init__(self):
        self.rng = np.random.default_rng()

    def __repr__(self):
        return "Walk"

    def seed(self, seed, dynamic_seed=True):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        self.place, self.earned = 0, 0.0
        return self.look()

    def step(self, action):
        self.place += 2 * action.item() - 1
        self.earned += action.item()
        done = abs(self.place) == 3
        info = {"eval_episode_return": self.earned} if done else {}
        return BaseEnvTimestep(self.look(), action.astype(np.float32), done, info)

    def look(self):
        return np.array([self.place, self.rng.random()], np.float32)

    def close(self):
        pass


def test_equal_to_its_own_manager():
    theirs = BaseEnvManager([Walk] * 3, EasyDict(BaseEnvManager.default_config(), episode_num=4))
    ours = ding.wrap(vecenv.make(Walk, 3, workers=0), episode_num=4)
    for manager in (ours, theirs):
        manager.seed([5, 6, 7])
        manager.launch()
    rng = np.random.default_rng(0)
    while not theirs.done:
        assert not ours.done
        assert_same(ours.ready_obs, theirs.ready_obs)
        actions = {env: rng.integers(2, size=1) for env in ours.ready_obs if rng.random() < 0.8}
        timesteps, expected = ours.step(actions), theirs.step(actions)
        for timestep in timesteps.values():
            assert not timestep.info.pop("TimeLimit.truncated", False)
        assert_same({env: BaseEnvTimestep(**t._asdict()) for env, t in timesteps.items()}, expected)
    assert ours.done and ours.runner.stats.summary()["episodes"] == 12


@pytest.mark.parametrize("game", [Cues, ShiftedCues, UnmaskedCues])
def test_mappo_learns_through_a_crash_but_not_from_wrong_data(game, monkeypatch):
    runners = []

    def make(*args, **kwargs):
        runners.append(vecenv.make(*args, **kwargs))
        return runners[-1]

    monkeypatch.setattr(ding, "make", make)
    ding.register()
    crash = Inject("crash", episode=10, step=2, env_ids=15, once=True)
    sizes = {"agent_num": 2, "agent_obs_shape": 4, "global_obs_shape": 11, "action_shape": 6}
    config = EasyDict(
        exp_name="cues",
        env={
            "stop_value": 2,
            "n_evaluator_episode": 2,
            "manager": {"agent_specific_state": True, "settings": {"workers": 2}},
        },
        policy={
            "multi_agent": True,
            "model": {**sizes, "actor_head_hidden_size": 32, "critic_head_hidden_size": 32},
            "learn": {"epoch_per_collect": 4, "batch_size": 128, "learning_rate": 0.01},
            "collect": {"n_sample": 256, "discount_factor": 0.3},
        },
    )
    types = EasyDict(env={"type": "cues"}, env_manager={"type": "vecenv"}, policy={"type": "ppo"})
    factory = crash.around(lambda cfg: game())
    serial_pipeline_onpolicy(
        (config, types), env_setting=[factory, [{}] * 16, [{}] * 2], max_env_step=3500
    )
    for runner in runners:
        runner.close()
    collecting, evaluating = [runner.stats for runner in runners]
    assert collecting.summary()["faults"] == 8 and evaluating.summary()["episodes"] >= 2
    earned = collecting.recent()["mean_return"]
    assert earned > LEARNED if game is Cues else earned < NOT_LEARNED


def test_the_docs_examples_run(tmp_path):
    assert run_page("trainers/ding.md")["manager"].runner.stats.summary()["episodes"] == 8
    assert (tmp_path / "battle" / "result.pkl").exists()

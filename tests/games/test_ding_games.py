"""DI-engine-style envs as games, on stand-ins."""

from collections import namedtuple

import numpy as np
import pytest
from gymnasium import spaces

import vecenv

Step = namedtuple("Step", "obs reward done info")


class Single:
    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(3)
    fail_at = None

    def seed(self, seed, dynamic_seed=True):
        self.seeded = [*getattr(self, "seeded", []), (seed, dynamic_seed)]
        np.random.seed(seed)

    def view(self):
        return np.random.random(2)

    def reset(self):
        self.steps, self.total = 0, 0
        return self.view()

    def step(self, action):
        assert action.dtype == np.int64 and action.ndim == 1
        self.steps += 1
        self.total += action.sum()
        if self.steps == self.fail_at:
            return Step(None, None, True, {"abnormal": True})
        done = self.steps == 3
        info = {"eval_episode_return": np.array([10.0 * self.total])} if done else {}
        return Step(self.view(), np.array([action.sum()], np.float32), done, info)


class FootballTeam(Single):
    """Declares its spaces on the first reset, and wrongly, as some of DI-engine's own do."""

    episode_limit = 3

    @property
    def action_space(self):
        return self._action_space

    @property
    def observation_space(self):
        return self._action_space

    def view(self):
        self._action_space = spaces.Dict({i: spaces.Discrete(3) for i in range(2)})
        return {
            "agent_state": np.random.random((2, 4)),
            "global_state": np.full((2, 5), self.steps),
            "action_mask": np.array([[1, 1, 0], [0, 1, 1]], np.float32),
        }

    def step(self, action):
        result = super().step(action)
        result.info["score_reward"] = int(result.done and action[0] == 1)
        return result


def rollout(workers):
    with vecenv.make(Single, 3, workers=workers, seed=[4, 5, 6]) as envs:
        seen = [envs.reset().obs] + [envs.step([[2]] * 3).obs for _ in range(6)]
        assert envs.get_attr("seeded")[1] == [(5, True)]
        return np.array(seen), envs.stats.summary()


def test_envs_that_use_numpys_global_generator_do_not_share_it():
    before = np.random.get_state()[1].copy()
    together, summary = rollout(workers=0)
    assert np.array_equal(np.random.get_state()[1], before)
    assert np.array_equal(together, rollout(workers=2)[0])
    assert np.allclose(together[:3, 1, 0], np.random.RandomState(5).random((3, 2)))
    assert not np.array_equal(together[0], together[3])
    assert (summary["episodes"], summary["mean_return"]) == (6, 6)
    assert summary["eval_episode_return"] == 6 * 60


def test_a_team_has_state_masks_time_limits_and_its_games_statistics():
    with vecenv.make(FootballTeam, 2, workers=0, seed=0) as envs:
        batch = envs.reset()
        assert batch.obs.shape == (2, 2, 4)
        assert batch.avail_actions[0].tolist() == [[True, True, False], [False, True, True]]
        for _ in range(3):
            batch = envs.step([[1, 2], [0, 2]])
        summary = envs.stats.summary()
    assert batch.rewards.tolist() == [[3, 3], [2, 2]]
    assert (batch.final_state == 3).all()
    assert batch.terminated[:, 0].tolist() == [True, False]
    assert batch.truncated[:, 0].tolist() == [False, True]
    assert (summary["battles_game"], summary["battles_won"], summary["score_reward"]) == (2, 1, 1)


def test_options_are_not_dropped():
    with (
        vecenv.make(Single, workers=0) as envs,
        pytest.raises(vecenv.VecEnvError, match="takes no options"),
    ):
        envs.reset(options={"level": 2})


def test_an_abnormal_step_is_a_fault():
    with vecenv.make(Single, 2, workers=0, seed=0) as envs:
        envs.reset()
        envs.set_attr("fail_at", 2, env_ids=[1])
        envs.step([[0], [0]])
        assert envs.step([[0], [0]]).faulted.tolist() == [False, True]
        assert not envs.step([[0], [0]]).faulted.any()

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


def still(seen, action_space, observation_space=None):
    """A game that always shows `seen`, and whose info has the action that it got."""

    class Still(Single):
        def view(self):
            return seen

        def step(self, action):
            info = {"got": action.tolist(), "eval_episode_return": np.array([1.0, 4.0])}
            return Step(seen, 0, True, info)

    Still.action_space, Still.observation_space = action_space, observation_space
    return vecenv.make(Still, workers=0)


def test_one_agents_dict_gives_up_its_mask_and_a_lone_observation_is_unwrapped():
    seen = {"observation": [1, 2], "action_mask": [0, 1, 1], "chance": None}
    with still(seen, spaces.Discrete(3)) as envs:
        batch = envs.reset()
    assert batch.obs.tolist() == [[[1, 2]]] and batch.obs.dtype == np.float32
    assert batch.avail_actions.tolist() == [[[False, True, True]]]


def test_one_agents_dict_keeps_its_other_entries():
    seen = {"observation": np.uint8([255]), "action_mask": None, "more": {"to_play": -1}}
    with still(seen, spaces.Discrete(3)) as envs:
        batch = envs.reset()
    assert set(batch.obs) == {"observation", "more"} and batch.avail_actions.all()
    assert batch.obs["observation"].dtype == np.uint8 and batch.obs["observation"].item() == 255
    assert batch.obs["more"]["to_play"].tolist() == [[-1]]


@pytest.mark.parametrize(
    ("team", "member", "actions"),
    [
        (spaces.Tuple([spaces.Discrete(3)] * 2), spaces.Discrete(3), [2, 0]),
        (spaces.MultiDiscrete([3, 3]), spaces.Discrete(3), [2, 0]),
        (spaces.MultiDiscrete([3, 3], start=[-1, -1]), spaces.Discrete(3, start=-1), [1, -1]),
        (spaces.MultiDiscrete([[2, 3]] * 2), spaces.MultiDiscrete([2, 3]), [[1, 2], [0, 1]]),
        (spaces.Box(-1, 1, (2, 3)), spaces.Box(-1, 1, (3,)), [[1, 0, 0.5], [-1, 0, 0]]),
    ],
)
def test_a_teams_action_space_is_split_among_its_members(team, member, actions):
    with still({"agent_state": np.eye(2)}, team) as envs:
        envs.reset()
        assert envs.spec.action_space == member
        assert envs.step([actions]).infos[0]["got"] == actions
        assert envs.stats.summary()["eval_episode_return"] == 2.5


@pytest.mark.parametrize("declared", [None, spaces.Box(0, 9, (2, 3))])
def test_an_array_with_a_row_for_each_branch_is_a_teams(declared):
    with still(np.arange(6).reshape(2, 3), spaces.MultiDiscrete([4, 4]), declared) as envs:
        assert envs.reset().obs.tolist() == [[[0, 1, 2], [3, 4, 5]]]
        assert envs.step([[3, 1]]).infos[0]["got"] == [3, 1]


@pytest.mark.parametrize(
    ("seen", "actions", "message"),
    [([0], None, "no action_space"), ({"task": "go"}, spaces.Discrete(2), "cannot batch 'go'")],
)
def test_what_cannot_be_batched_is_refused(seen, actions, message):
    with pytest.raises(vecenv.VecEnvError, match=message):
        still(seen, actions)

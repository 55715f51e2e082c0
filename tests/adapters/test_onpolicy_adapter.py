"""The share-vec-env convention. The trainers themselves cannot be installed from a registry."""

import sys

import games
import learning_task
import numpy as np
import pytest
from gymnasium import spaces

import vecenv
from vecenv.adapters import sb3
from vecenv.adapters.onpolicy import wrap
from vecenv.faults import Inject


def view(game, num_envs=2, **settings):
    return wrap(vecenv.make(game, num_envs, **{"workers": 0, "seed": 0, **settings}))


def first_legal(masks):
    return masks.argmax(axis=2)[..., None]


def test_battles_follow_the_convention():
    env = view("mock:battle", 3)
    assert env.n_agents == len(env.action_space) == 3
    obs, shared, masks = env.reset()
    assert obs.shape == (3, 3, *env.observation_space[0].shape) and masks.shape == (3, 3, 9)
    assert shared.shape == (3, 3, *env.share_observation_space[0].shape)
    played, won, dead = np.zeros(3, int), np.zeros(3, int), np.zeros((3, 3), bool)
    deaths = 0
    for _ in range(100):
        last_legal = masks.shape[2] - 1 - masks[..., ::-1].argmax(axis=2)
        actions = np.where(last_legal > 5, last_legal, first_legal(masks)[..., 0])
        actions[0] = first_legal(masks)[0, :, 0]  # this team never shoots
        obs, shared, rewards, dones, infos, masks = env.step(actions[..., None])
        assert rewards.shape == (3, 3, 1) and (dones >= dead).all()
        ended = dones.all(axis=1)
        dead = dones & ~ended[:, None]
        deaths += dead.sum()
        np.testing.assert_array_equal(dead, masks[..., 0] == 1)  # only the dead have the no-op
        played += ended
        won += [info[0].get("battle_won", False) for info in infos]
        for row, info in enumerate(infos):
            assert (info[0]["battles_game"], info[0]["battles_won"]) == (played[row], won[row])
            assert info[0]["won"] == info[0].get("battle_won", False)
            assert ("original_obs" in info[0]) == ended[row]
            assert [each["bad_transition"] for each in info] == [False] * 3
    assert deaths and played.all() and won[0] == 0 < won[1]


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", ["same_step", "next_step", "disabled"])
def test_endings_time_limits_and_faults(mode, copy):
    env = view(
        games.Counter,
        4,
        game_kwargs={"length": [2, 9, 9, 1]},
        max_episode_steps=2,
        transforms=[Inject("lose", step=2, env_ids=2, once=True)],
        autoreset=mode,
        copy=copy,
    )
    *_, masks = env.reset()
    steps = []
    for _ in range(6):  # the earlier results must outlast these
        steps.append(env.step(first_legal(masks)))
        masks = steps[-1][-1]
    obs, shared, _, dones, infos, masks = steps[1]
    assert steps[0][2].tolist() == [[[1], [1]]] * 4
    assert steps[0][3][:, 0].tolist() == [False, False, False, True] and dones.all()
    assert [info[1]["bad_transition"] for info in infos] == [False, True, True, False]
    assert shared[:, 1].tolist() == obs[:, 0, :2].tolist() == [[1, 0], [1, 0], [0, 0], [2, 0]]
    assert masks.tolist() == [[[0, 1, 1]] * 2] * 4
    last = [info[0] for info in infos]
    assert [each["original_state"][1].tolist() for each in last] == [[0, 2], [0, 2], [0, 1], [1, 1]]
    assert last[1]["original_obs"][:, 1].tolist() == [2, 2]
    assert last[1]["original_avail_actions"].tolist() == [[1, 1, 0]] * 2
    assert "injection" in last[2]["fault"] and "battles_game" not in last[0]


def test_without_a_state_observations_are_shared_and_actions_count_from_zero():
    env = view(games.Roster, 1)
    assert env.action_space[0] == spaces.Discrete(2)
    env.reset()
    steps = [env.step(np.ones((1, 3, 1), np.float32)) for _ in range(3)]
    assert steps[2][1].tolist() == [[[13, 0, 13]] * 3]
    assert steps[2][1][0, 0] in env.share_observation_space[0]
    assert [step[3][0].tolist() for step in steps] == [[0, 0, 1], [0, 1, 1], [0, 1, 0]]


def test_a_reset_gives_up_a_step_that_was_never_waited_for():
    env = view(games.Counter)
    env.step_async(first_legal(env.reset()[2]))
    assert env.reset()[1][:, 0].tolist() == [[1, 0]] * 2


def test_an_empty_field_is_not_the_end_of_an_episode():
    class Interval(games.Scripted):
        def step(self, actions):
            return super().step(actions)._replace(alive=[False, False], done=False)

    env = view(Interval, 1, game_kwargs={"infos": [[{}] * 3]})
    env.reset()
    assert not env.step(np.zeros((1, 2, 2)))[3].any()


def test_nested_observations_are_flattened_as_gymnasium_does():
    class Showing(vecenv.Game):
        space = games.Mirror.SPACE
        spec = vecenv.GameSpec(["a"], space, spaces.Box(-1, 1, (1,)), spaces.Box(0, 9, (2, 3, 3)))

        def reset(self, *_):
            self.shown = self.space.sample()
            return vecenv.Timestep([self.shown], state=np.ones((2, 3, 3)))

        step = reset

    env = view(Showing, 4)
    env.reset()
    obs, shared, *_, masks = env.step(np.zeros((4, 1, 1)))
    expected = [[spaces.flatten(Showing.space, shown)] for shown in env.runner.get_attr("shown")]
    np.testing.assert_allclose(obs, expected, rtol=1e-6)
    assert obs[0, 0] in env.observation_space[0] and shared.shape == (4, 1, 2, 3, 3)
    assert masks.tolist() == [None] * 4


@pytest.mark.parametrize(
    ("game", "learns"),
    [
        (learning_task.Cues, True),
        (learning_task.ShiftedCues, False),
        (learning_task.UnmaskedCues, False),
    ],
)
def test_a_learner_reaches_the_optimum_through_a_fault_but_not_on_wrong_data(game, learns):
    env = view(game, 8, transforms=[Inject("lose", step=2, episode=9, env_ids=1, once=True)])
    rng = np.random.default_rng(0)
    paid, tried = np.zeros((3, 6)), np.full((3, 6), 1e-9)
    obs, _, masks = env.reset()
    for step in range(200):
        cues = obs[..., :3].argmax(axis=2)
        scores = rng.random(masks.shape) if step < 100 else (paid / tried)[cues]
        actions = np.where(masks, scores, -1).argmax(axis=2)
        obs, _, rewards, _, _, masks = env.step(actions[..., None])
        np.add.at(paid, (cues, actions), rewards[..., 0])
        np.add.at(tried, (cues, actions), 1)
    result = env.runner.stats.recent()
    assert result["faults"] == 1
    if learns:
        assert result["mean_return"] == learning_task.OPTIMUM
    else:
        assert result["mean_return"] < learning_task.NOT_LEARNED


@pytest.mark.parametrize("adapt", [wrap, sb3.wrap])
def test_runners_that_cannot_meet_the_convention_are_refused(adapt):
    with pytest.raises(vecenv.GroupError, match="pad=True"):
        adapt(vecenv.make(games.Unlike, workers=0))


def test_a_missing_trainer_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    with pytest.raises(vecenv.MissingPackageError, match="-m pip install stable-baselines3"):
        sb3.wrap(vecenv.make(games.Counter, workers=0))

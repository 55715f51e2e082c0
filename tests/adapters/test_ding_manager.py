"""The contract of DI-engine's env manager. Its own suite trains with the real package."""

import games
import numpy as np
import pytest
from learning_task import Cues

import vecenv
from vecenv.adapters import ding
from vecenv.faults import Inject

MODES = ["same_step", "next_step", "disabled"]


def launched(game, num_envs=2, options=None, **settings):
    manager = ding.wrap(vecenv.make(game, num_envs, workers=0, **settings), **options or {})
    manager.launch()
    return manager


def clock(obs):
    """Counter's (episode, t)."""
    return tuple(obs["agent_state"][0, :2].astype(int))


@pytest.mark.parametrize("mode", MODES)
def test_a_timestep_has_the_last_observation_and_ready_obs_the_next(mode):
    manager = launched(lambda: games.Counter([2, 3], truncate=True), autoreset=mode, copy=False)
    steps, ready = [], []
    for _ in range(4):
        ready.append(manager.ready_obs)
        legal = {env: obs["action_mask"].argmax(axis=1) for env, obs in ready[-1].items()}
        steps.append(manager.step(legal))
    assert [clock(obs[0]) for obs in ready] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [clock(step[0].obs) for step in steps] == [(0, 1), (0, 2), (1, 1), (1, 2)]
    assert [step[1].done for step in steps] == [False, False, True, False]
    assert [step[1].reward.tolist() for step in steps] == [[1], [0], [0], [1]]
    obs, _, _, info = steps[2][1]
    assert info["eval_episode_return"] == 1 and info["TimeLimit.truncated"]
    assert obs["global_state"].tolist() == [0, 3]
    assert obs["action_mask"].tolist() == [[0, 1, 1]] * 2
    assert obs in manager.observation_space


def test_any_subset_steps_and_resets():
    manager = launched(games.Counter, 3)
    assert list(manager.step({2: [1, 1], 0: [2, 2]})) == [2, 0]
    assert manager.step({}) == {}
    manager.reset({0: None, 1: {"level": 5}})
    assert [clock(obs) for obs in manager.ready_obs.values()] == [(1, 0), (1, 0), (0, 1)]
    assert [obs["agent_state"][0, 2] for obs in manager.ready_obs.values()] == [0, 5, 0]
    assert manager.ready_imgs[2].max() == 1


def test_envs_stop_after_episode_num():
    manager = launched(lambda: games.Counter([1, 3]), options={"episode_num": 2})
    stepped = []
    while not manager.done:
        stepped.append(list(manager.step(manager.random_action())))
    assert stepped == [[0, 1]] * 2 + [[1]] * 4
    assert manager.ready_obs == {}


@pytest.mark.parametrize("dynamic", [None, False])
def test_a_seed_holds_once_or_for_every_reset(dynamic):
    manager = ding.wrap(vecenv.make(games.Counter, 2, workers=0))
    manager.seed([4, 9], dynamic_seed=dynamic)
    assert manager.closed
    manager.launch()
    assert not manager.closed
    manager.reset()
    manager.seed({1: 3})
    manager.reset({1: None})
    again = [None, None] if dynamic is None else [4, 9]
    assert manager.runner.get_attr("seeds") == [[4, again[0]], [9, again[1], 3]]
    manager.close()
    assert manager.closed and manager.runner.closed


@pytest.mark.parametrize("mode", MODES)
def test_a_fault_is_abnormal_and_the_env_is_ready_again(mode):
    lose = Inject("lose", step=2, env_ids=1, once=True)
    manager = launched(games.Counter, autoreset=mode, transforms=[lose])
    manager.step(manager.random_action())
    healthy, lost = manager.step(manager.random_action()).values()
    assert lost.info["abnormal"] and "abnormal" not in healthy.info
    assert "eval_episode_return" not in lost.info
    manager.reset({1: None})  # as DI-engine's collectors do
    assert clock(manager.step(manager.random_action())[1].obs)[1] == 1


@pytest.mark.parametrize("stepped", [[0, 1, 2], [1, 2]])
@pytest.mark.parametrize("mode", MODES)
def test_a_reset_recovers_from_a_game_error(mode, stepped):
    error = Inject("raise", step=2, env_ids=1, once=True)
    manager = launched(lambda: games.Counter([1, 5, 5]), 3, autoreset=mode, transforms=[error])
    manager.step(manager.random_action())
    with pytest.raises(vecenv.GameError, match="injected"):
        manager.step({env: manager.random_action()[env] for env in stepped})
    manager.reset()
    assert [clock(step.obs)[1] for step in manager.step(manager.random_action()).values()] == [
        1
    ] * 3


@pytest.mark.parametrize("mode", MODES)
def test_a_reset_begins_anew_after_someone_else_has_used_the_runner(mode):
    manager = launched(lambda: games.Counter([2, 5]), autoreset=mode)
    for _ in range(2):
        manager.step(manager.random_action())
    vecenv.evaluate(manager.runner, manager.runner.sample_actions, 2)
    manager.reset()
    assert [clock(obs)[1] for obs in manager.ready_obs.values()] == [0, 0]


def test_the_forms_of_an_observation():
    manager = launched(Cues, options={"agent_specific_state": True})
    obs = manager.ready_obs[0]
    state = manager.runner.observe().state[0]
    assert np.array_equal(obs["global_state"], [[*own, *state] for own in obs["agent_state"]])
    assert obs in manager.observation_space

    manager = launched(games.Unlike, pad=True)  # it has no state
    obs = manager.ready_obs[0]
    assert np.array_equal(obs["global_state"], obs["agent_state"].ravel())

    manager = launched("gym:CartPole-v1")
    timesteps = manager.step({0: np.array([1]), 1: 0})
    assert timesteps[0].obs.shape == (4,) and timesteps[0].reward.shape == (1,)


def test_bad_input():
    with pytest.raises(vecenv.GroupError, match="pad=True"):
        launched(games.Unlike)
    with pytest.raises(vecenv.ConfigError, match="one agent"):
        launched(Cues, options={"team": False})
    with pytest.raises(vecenv.ConfigError, match="runner"):
        ding.wrap(Cues())
    manager = ding.wrap(vecenv.make(games.Counter, workers=0))
    with pytest.raises(vecenv.NotSteppingError, match="launch"):
        manager.step({0: [1, 1]})
    manager.launch()
    with pytest.raises(vecenv.ConfigError, match="no env 3"):
        manager.step({3: [1, 1]})
    for actions in ([[1, 1]], {0: [1, 1, 1]}, {0: [0, 0]}):
        with pytest.raises(vecenv.ActionError):
            manager.step(actions)
    assert clock(manager.step({0: [1, 1]})[0].obs) == (0, 1)


def test_random_actions_are_the_same_in_every_mode():
    def drawn(mode):
        manager, actions = launched(games.Counter, autoreset=mode, seed=0), []
        for _ in range(10):
            manager.step(chosen := manager.random_action())
            actions.append([action.tolist() for action in chosen.values()])
        return actions

    assert drawn("next_step") == drawn("same_step") == drawn("disabled")


def test_an_episode_that_terminates_at_its_limit_is_not_said_to_be_truncated():
    class Both(games.Counter):
        def step(self, actions):
            obs, rewards, ends, _, infos = super().step(actions)
            return obs, rewards, ends, ends, infos

    manager = launched(Both)
    last = [manager.step(manager.random_action()) for _ in range(3)][-1][0]
    assert last.done and last.info["TimeLimit.truncated"] is False

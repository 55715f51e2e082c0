from types import SimpleNamespace

import numpy as np
import pytest

import vecenv
from vecenv import ActionError, ConfigError, NotSteppingError
from vecenv.games import mock_battle, mock_football
from vecenv.games.mock_battle import Battle
from vecenv.games.mock_football import Football


def win_rate(name, policy=None, episodes=60, **game_kwargs):
    with vecenv.make(name, 6, workers=0, seed=0, game_kwargs=game_kwargs) as envs:
        batch = envs.reset()
        while envs.stats.summary()["episodes"] < episodes:
            batch = envs.step(policy(batch) if policy else envs.sample_actions())
        return envs.stats.summary()["win_rate"]


@pytest.mark.parametrize("map_name", ["3m", "8m"])
def test_random_play_rarely_wins_a_battle_and_the_script_usually_does(map_name):
    assert win_rate("mock:battle", map_name=map_name) < 0.1
    assert win_rate("mock:battle", mock_battle.scripted_policy, map_name=map_name) > 0.85


def test_random_play_rarely_scores_and_the_script_usually_does():
    assert win_rate("mock:football") < 0.1
    assert win_rate("mock:football", mock_football.scripted_policy) > 0.6


@pytest.mark.parametrize(
    ("map_name", "sizes"), [("3m", (3, 30, 48, 9, 60)), ("8m", (8, 80, 168, 14, 120))]
)
def test_battle_has_smacs_sizes(map_name, sizes):
    agents, obs_size, state_size, actions, limit = sizes
    battle = Battle(map_name)
    obs, state = battle.reset()
    assert np.shape(obs) == (agents, obs_size)
    assert state.shape == (state_size,)
    assert np.shape(battle.get_avail_actions()) == (agents, actions)
    assert battle.get_env_info()["episode_limit"] == limit


def test_a_won_battle_returns_twenty_and_the_dead_have_only_no_op():
    battle, deaths, wins = Battle(seed=1), 0, 0
    for _ in range(10):
        battle.reset()
        total, over = 0, False
        while not over:
            view = SimpleNamespace(obs=battle.get_obs(), avail_actions=battle.get_avail_actions())
            reward, over, info = battle.step(mock_battle.scripted_policy(view))
            total += reward
            dead = battle.get_state()[0:12:4] == 0
            masks = np.array(battle.get_avail_actions())
            assert dead.sum() == info["dead_allies"]
            assert (masks[:, 0] == dead).all()
            assert not masks[dead, 1:].any()
            assert not np.array(battle.get_obs())[dead].any()
        assert (total == pytest.approx(20)) == info["battle_won"]
        deaths += info["dead_allies"]
        wins += info["battle_won"]
    assert deaths and wins


def play(envs, batch):
    seen = [batch.obs]
    for step in range(120):
        masks = batch.avail_actions
        batch = envs.step((masks * np.roll(np.arange(1, masks.shape[-1] + 1), step)).argmax(-1))
        seen.append(batch.obs)
    assert envs.stats.summary()["episodes"] >= 2
    return np.array(seen)


@pytest.mark.parametrize("name", ["mock:battle", "mock:football"])
def test_a_seed_gives_one_stream_however_it_is_given(name):
    with vecenv.make(name, 2, workers=2, seed=5) as envs:
        first = play(envs, envs.reset())
        assert np.array_equal(first, play(envs, envs.reset(seed=5)))
        assert not np.array_equal(first, play(envs, envs.reset(seed=6)))
    with vecenv.make(name, 2, workers=0) as envs:
        envs.reset()
        assert np.array_equal(first, play(envs, envs.reset(seed=5)))
    assert not np.array_equal(first[:, 0], first[:, 1])


@pytest.mark.parametrize("game", [Battle, Football])
def test_the_constructors_seed_equals_that_of_reset(game):
    assert np.array_equal(game(seed=3).reset()[0], game().reset(seed=3)[0])


@pytest.mark.parametrize("name", ["mock:battle", "mock:football"])
def test_pictures_follow_the_game(name):
    with vecenv.make(name, workers=0, seed=0) as envs:
        envs.reset()
        [before] = envs.render()
        envs.step(envs.sample_actions())
        [after] = envs.render()
    assert before.dtype == np.uint8 and before.ndim == 3 and before.shape[2] == 3
    assert 0 < (before != after).mean() < 0.1


def test_the_mocks_refuse_misuse():
    with pytest.raises(ConfigError, match="3m"):
        Battle("3n")
    with pytest.raises(ConfigError, match="representation"):
        Football(representation="pixels")
    for game, wrong in ((Battle(), [6, 1, 1]), (Football(), [19, 0, 0])):
        with pytest.raises(NotSteppingError):
            game.step([1, 1, 1])
        game.reset()
        for actions in (wrong, [1, 1]):
            with pytest.raises(ActionError):
                game.step(actions)

"""Built-in level-based foraging, against lbforaging itself."""

import gymnasium
import lbforaging  # noqa: F401 - registers its ids
import numpy as np
import pytest
from twins import assert_same_batch, both

import vecenv

REGISTERED = sorted(key for key in gymnasium.registry if key.startswith("Foraging"))
SMALL = "lbf:Foraging-6x6-3p-2f-v3"


def forage(obs, foods, rng):
    """Each player makes for the first food that it sees and loads it, but strays now and then."""
    down, right = np.moveaxis(obs[..., :2] - obs[..., 3 * foods : 3 * foods + 2], -1, 0)
    is_upright = abs(down) > rng.random(down.shape) * (abs(down) + abs(right))
    moves = np.where(is_upright, 1 + (down > 0), 3 + (right > 0))
    actions = np.where(abs(down) + abs(right) == 1, 5, moves)
    strays = (obs[..., 2] == 0) | (rng.random(down.shape) < 0.15)
    return np.where(strays, rng.integers(6, size=down.shape), actions)


def assert_as_lbforaging(name, options=None, steps=110, seed=0, **settings):
    """Gives the batches."""
    rng, batches = np.random.default_rng(seed), []
    with both(name, options, seed=seed, **settings) as (ours, theirs):
        foods = theirs.get_attr("max_num_food")[0]
        assert_same_batch(batch := ours.reset(), theirs.reset())
        for _ in range(steps):
            actions = forage(batch.obs, foods, rng)
            assert_same_batch(batch := ours.step(actions), theirs.step(actions))
            batches.append(batch)
    return batches


def count(batches, found):
    return sum(np.count_nonzero(found(batch)) for batch in batches)


@pytest.mark.parametrize("draw", [0, *[pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3)]])
def test_random_ids_and_seeds_give_the_originals_episodes(draw):
    rng, batches = np.random.default_rng(draw), []
    for game in rng.choice(REGISTERED, 20 if draw else 8):
        batches += assert_as_lbforaging(f"lbf:{game}", seed=int(rng.integers(2**31)))
    assert count(batches, lambda batch: batch.rewards > 0) > 50
    assert count(batches, lambda batch: batch.terminated.all(1)) > 5
    assert count(batches, lambda batch: batch.truncated.all(1)) > 5


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": 0.6, "force_coop": True},
        {"sight": 1, "observe_agent_levels": False},
        {"sight": 0, "field_size": (4, 4), "normalize_reward": False},
        {"max_player_level": 4, "min_food_level": 2, "max_food_level": 5, "players": 5},
        {"min_player_level": [1, 3, 2], "max_player_level": [1, 5, 2], "max_food_level": [2, 7]},
        {"field_size": (9, 9), "max_num_food": 7, "players": 1, "max_food_level": 1},
        {"field_size": (3, 3), "players": 4},
        {"field_size": (4, 4), "sight": 2},
    ],
    ids=str,
)
def test_options_mean_what_they_do_in_the_original(options):
    batches = assert_as_lbforaging(SMALL, options)
    assert count(batches, lambda batch: batch.rewards > 0)
    assert bool(count(batches, lambda batch: batch.rewards < 0)) == ("penalty" in options)


@pytest.mark.parametrize("autoreset", ["same_step", "next_step"])
def test_a_win_on_the_last_step_is_flagged_as_under_gym(autoreset):
    batches = assert_as_lbforaging(SMALL, {"max_episode_steps": 7}, 150, autoreset=autoreset)
    assert count(batches, lambda batch: batch.terminated & batch.truncated)

    with both("lbf:Foraging-5x5-2p-1f", {"max_food_level": 1}) as runners:
        rng, batches = np.random.default_rng(0), [runner.reset() for runner in runners]
        for step in range(50):
            actions = forage(batches[0].obs, 1, rng)
            actions = np.where(actions == 5, 0, actions) if step < 49 else np.full((2, 2), 5)
            assert_same_batch(*(batches := [runner.step(actions) for runner in runners]))
        assert batches[0].terminated.all() and not batches[0].truncated.any()


def test_ids_that_the_release_does_not_register_stand_for_options():
    options = {"max_num_food": 5, "max_food_level": 1, "penalty": 0.1}
    with (
        vecenv.make("lbf:Foraging-2s-8x8-3p-5f-coop-ind-pen", 2, workers=0, seed=1) as ours,
        vecenv.make(
            "gym:Foraging-2s-8x8-3p-1f-coop", 2, workers=0, seed=1, game_kwargs=options
        ) as theirs,
    ):
        assert ours.get_attr("penalty") == theirs.get_attr("penalty")
        assert_same_batch(ours.reset(), theirs.reset())


def test_a_seeded_reset_is_a_fresh_games():
    with both("lbf:Foraging-5x5-9p-1f-v3", envs=8) as (ours, theirs):
        assert_same_batch(ours.reset(seed=3), fresh := theirs.reset(seed=3))
        assert_same_batch(ours.reset(), theirs.reset())
        assert_same_batch(ours.reset(seed=3), fresh)
        assert (theirs.reset(seed=3).obs != fresh.obs).any()


def test_the_limit_and_the_penalty_can_change():
    with vecenv.make("lbf:Foraging-5x5-9p-1f-coop", 16, workers=0, seed=0) as envs:
        envs.set_attr("max_episode_steps", 60)
        envs.set_attr("penalty", 2)
        envs.reset()
        batches = [envs.step(np.tile([5, *[0] * 8], (16, 1))) for _ in range(60)]
        assert [batch.done.any() for batch in batches] == [False] * 59 + [True]
        assert set(batches[0].rewards.flat) == {0, -2}
        with pytest.raises(vecenv.GameError, match="give it in game_kwargs"):
            envs.set_attr("sight", 1)


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        ("Foraging-8x8-2p-1f-v2", {}, "use gym:Foraging-8x8-2p-1f-v2"),
        ("Foraging-grid-8x8-2p-1f-v3", {}, "use gym:Foraging-grid"),
        ("Foraging-8x9-2p-1f-v3", {}, "An id has the form"),
        *[
            ("Foraging-8x8-2p-1f", options, message)
            for options, message in [
                ({"colour": 1}, "no option 'colour'.*use gym:Foraging-8x8-2p-1f-v3"),
                ({"grid_observation": True}, "no grid observations; use gym:"),
                ({"field_size": (8, 9)}, "square"),
                ({"field_size": 8}, "a pair"),
                ({"field_size": (3, 3), "players": 5}, "two cells for each"),
                ({"players": 10**9}, "limit of 1,000"),
                ({"force_coop": "false"}, "True or False"),
                ({"penalty": float("inf")}, "finite"),
                ({"min_player_level": 3}, "above its max_player_level"),
                ({"min_food_level": 2, "max_food_level": 1}, "above its max_food_level"),
                ({"min_food_level": 3}, "needs a max_food_level"),
                ({"max_player_level": [1, 2, 3]}, "a list of 2"),
                ({"max_episode_steps": 100}, "can only shorten"),
            ]
        ],
    ],
)
def test_what_it_lacks_is_refused(game, options, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        vecenv.make(f"lbf:{game}", game_kwargs=options)

"""The built-in particle games, against mpe2 itself."""

from importlib import metadata

import numpy as np
import pytest
from gymnasium import spaces

import vecenv
from vecenv.games.mpe import GAMES

OTHER_OPTIONS = {
    "simple_adversary": {"N": 4},
    "simple_reference": {"local_ratio": 0.2},
    "simple_spread": {"N": 5, "local_ratio": 0.9},
    "simple_tag": {"num_good": 3, "num_adversaries": 2, "num_obstacles": 0},
    "simple_world_comm": {
        "num_good": 3,
        "num_adversaries": 2,
        "num_obstacles": 2,
        "num_food": 3,
        "num_forests": 3,
    },
}
FIELDS = "rewards terminated truncated done alive acting state final_state final_alive".split()  # noqa: SIM905


def assert_as_mpe2(name, options, steps, envs=2, choose=None):
    settings = {"workers": 0, "seed": 7, "game_kwargs": options}
    with (
        vecenv.make(f"mpe:{name}", envs, **settings) as ours,
        vecenv.make(f"pettingzoo:{name}", envs, **settings) as theirs,
    ):
        if ours.spec.name != theirs.spec.name.replace("pettingzoo", "mpe"):
            assert metadata.version("mpe2").startswith(("0.", "1.0.", "1.1."))
            pytest.skip(f"this mpe2 has only the older {theirs.spec.name}")
        for field in ("agents", "groups", "state_space", "max_episode_steps", "family"):
            assert getattr(ours.spec, field) == getattr(theirs.spec, field)
        batches, rewards = (ours.reset(), theirs.reset()), []
        for _ in range(steps):
            pairs = [(*batches, FIELDS)] + [
                (group, batches[1].groups[key], ["obs", "final_obs"])
                for key, group in batches[0].groups.items()
            ]
            for own, other, fields in pairs:
                for field in fields:
                    np.testing.assert_allclose(
                        getattr(own, field), getattr(other, field), 0, 1e-5, False, field
                    )
            actions = ours.sample_actions() if choose is None else choose(batches[0])
            batches = ours.step(actions), theirs.step(actions)
            rewards.append(batches[1].rewards)
        assert ours.stats.summary() == pytest.approx(theirs.stats.summary(), nan_ok=True)
    return np.array(rewards)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", GAMES)
def test_the_same_episodes_as_mpe2(name, continuous):
    assert_as_mpe2(name, {"continuous_actions": continuous}, 55)
    options = {"continuous_actions": continuous, "max_cycles": 7, **OTHER_OPTIONS.get(name, {})}
    assert_as_mpe2(name, options, 20, envs=1)


def toward(ways):
    """The discrete move that shortens each of (..., 2) ways most."""
    x, y = ways[..., 0], ways[..., 1]
    return np.where(abs(x) > abs(y), 1 + (x > 0), 3 + (y > 0))


@pytest.mark.parametrize("name", ["simple_spread", "simple_tag", "simple_world_comm"])
def test_long_crowded_episodes_do_not_drift(name):
    def to_the_middle(batch):
        return {key: toward(-group.obs[..., 2:4]) for key, group in batch.groups.items()}

    rewards = assert_as_mpe2(name, {"max_cycles": 200}, 200, 1, to_the_middle)
    assert np.count_nonzero(abs(np.diff(rewards, axis=0)) > 0.4) > 10, "too few collisions"


@pytest.mark.parametrize("name", ["simple_tag", "simple_world_comm"])
def test_prey_that_leaves_the_map_pays(name):
    def to_the_right(batch):
        return {key: np.full(group.alive.shape, 2) for key, group in batch.groups.items()}

    assert assert_as_mpe2(name, {"max_cycles": 50}, 45, 1, to_the_right).min() <= -10


@pytest.mark.parametrize("name", ["simple_reference", "simple_crypto"])
def test_continuous_actions_are_clipped_and_silence_is_free(name):
    rng = np.random.default_rng(0)

    def wild(batch):
        width = 15 if name == "simple_reference" else 4
        return rng.normal(-0.5, 1.5, (*batch.alive.shape, width)).astype(np.float32)

    assert_as_mpe2(name, {"continuous_actions": True}, 30, choose=wild)


def test_it_has_a_picture_before_a_reset_and_takes_any_limit():
    with vecenv.make("mpe:simple", workers=0, game_kwargs={"max_cycles": 10**19}) as envs:
        assert envs.render()[0].shape == (400, 400, 3)
        envs.reset()
        assert not envs.step(envs.sample_actions()).done[0]


@pytest.mark.parametrize("name", GAMES)
def test_each_env_has_a_picture_of_its_own(name):
    with vecenv.make(f"mpe:{name}", 2, workers=0, seed=0) as envs:
        envs.reset()
        first, second = envs.render()
    assert (first.shape, first.dtype) == ((400, 400, 3), np.uint8)
    assert (first != second).any()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("simple_spred", {}, "Did you mean 'simple_spread'"),
        ("simple_spread_v3", {}, "version 4; try pettingzoo:simple_spread_v3"),
        ("simple_spread", {"curriculum": True}, "'curriculum'.*use pettingzoo:simple_spread"),
        ("simple_spread", {"N": 0}, "N must be"),
        ("simple_spread", {"local_ratio": 2}, "from 0 to 1"),
        ("simple_spread", {"continuous_actions": "no"}, "True or False"),
        ("simple_world_comm", {"num_food": 0}, "num_food must be"),
    ],
)
def test_what_it_lacks_is_refused(name, options, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        vecenv.make(f"mpe:{name}", game_kwargs=options)


def test_xuances_classes_play_it_as_they_play_mpe2():
    def played(source):
        names = [f"{source}:simple_speaker_listener"] * 2
        with vecenv.DummyVecMultiAgentEnv(names, 3) as envs:
            assert envs.action_space["speaker_0"] == spaces.Discrete(3)
            envs.reset()
            steps = [envs.step([dict.fromkeys(envs.agents, t % 3)] * 2) for t in range(30)]
        return [(obs, rewards, *flags) for obs, rewards, *flags, _ in steps]

    np.testing.assert_equal(played("mpe"), played("pettingzoo"))

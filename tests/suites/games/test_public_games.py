"""Waterworld from PettingZoo 1.25, MAgent2, MiniGrid, and gym 0.17 with its `seed()`."""

import contextlib
import functools

import gym
import gymnasium
import minigrid  # noqa: F401 - registers its games
import numpy as np
import pytest
from magent2.environments import tiger_deer_v4
from pettingzoo.sisl import waterworld_v4
from plain_loops import (
    assert_repeats_by_seed,
    assert_replays,
    old_gym_loop,
    parallel_loop,
    plain_run,
)
from serving import Server

import vecenv

SEEDS = [3, 4]
FETCH = "MiniGrid-Fetch-5x5-N2-v0"  # its mission changes with the episode
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
either_way = pytest.mark.parametrize("by_name", [True, False])


def make(name, build, by_name, options, **settings):
    game = name if by_name else build
    return vecenv.make(game, 2, seed=SEEDS, workers=int(by_name), game_kwargs=options, **settings)


@either_way
def test_waterworld(by_name, caplog):
    # Two pursuers cannot eat what takes three. Otherwise, a meal under way at a reset draws from
    # the game's generator whenever Python collects the old world, so no two runs need agree.
    build, options = waterworld_v4.parallel_env, {"max_cycles": 15, "n_coop": 3}
    run = plain_run(functools.partial(build, **options), parallel_loop, SEEDS, 35)
    with make("pettingzoo:waterworld", build, by_name, options) as envs:
        assert assert_replays(envs, run) == (0, 8)
        assert_repeats_by_seed(envs, 17)
    assert not caplog.records


@either_way
def test_magent2s_state_stays_as_it_was_once_a_team_is_wiped_out(by_name, caplog):
    # Without `seed=0` a factory would be given the env's, which moves the walls of the state.
    build, options = tiger_deer_v4.parallel_env, {"map_size": 16, "seed": 0}
    run = plain_run(functools.partial(build, **options), parallel_loop, SEEDS, 230)
    last_states = [row["final_state"] for step in run for row, _ in step if "done" in row]
    assert len(last_states) > 2 and all(map(np.any, last_states))
    with make("pettingzoo:tiger_deer", build, by_name, options) as envs:
        assert_replays(envs, run)
        assert_repeats_by_seed(envs, 5)
    (warning,) = caplog.messages
    assert "state() raised ValueError" in warning and "state=False" in warning


def test_magent2_without_its_state(caplog):
    with make("pettingzoo:tiger_deer", None, True, {"map_size": 16}, state=False) as envs:
        batch = envs.reset()
        while not batch.done.any():
            batch = envs.step(envs.sample_actions())
        assert envs.spec.state_space is batch.state is batch.final_state is None
    assert not caplog.records


@pytest.mark.parametrize("place", ["factory", "here", "workers", "server"])
def test_minigrid_with_its_missions(place, caplog):
    name, settings = f"gym:{FETCH}", {"seed": SEEDS, "infos": "all"}
    with contextlib.ExitStack() as stack:
        if place == "server":
            envs = vecenv.connect(stack.enter_context(Server(name)).address, name, 2, **settings)
        else:
            game = (lambda: gymnasium.make(FETCH)) if place == "factory" else name
            envs = vecenv.make(game, 2, workers=0 if place == "here" else 2, **settings)
        stack.enter_context(envs)
        bare = [gymnasium.make(FETCH) for _ in SEEDS]
        seen = [env.reset(seed=seed)[0] for env, seed in zip(bare, SEEDS, strict=True)]
        batch, missions = envs.reset(), set()
        for _ in range(300):
            for index, obs in enumerate(seen):
                assert_shows(batch.obs, index, obs)
                missions.add(obs["mission"])
            batch = envs.step(actions := envs.sample_actions())
            for index, env in enumerate(bare):
                seen[index], reward, *flags, _ = env.step(actions[index, 0])
                assert batch.rewards[index, 0] == np.float32(reward)
                assert [batch.terminated[index, 0], batch.truncated[index, 0]] == flags
                if any(flags):
                    assert_shows(batch.final_obs, index, seen[index])
                    seen[index], _ = env.reset()
        assert len(missions) > 3
        assert_repeats_by_seed(envs, 20)
    assert not caplog.records


def assert_shows(arrays, index, obs):
    assert arrays.keys() == obs.keys() and type(arrays["mission"][index, 0]) is str
    for key, part in obs.items():
        np.testing.assert_array_equal(arrays[key][index, 0], part)


@either_way
@pytest.mark.parametrize(
    ("env_id", "flags"), [("Pendulum-v0", [False, True]), ("FrozenLake-v0", [True, False])]
)
def test_old_gym_envs(env_id, flags, by_name, caplog):
    build = functools.partial(gym.make, env_id)
    with make(f"gym:gym:{env_id}", build, by_name, {}) as envs:
        totals = assert_replays(envs, plain_run(build, old_gym_loop, SEEDS, 210))
        assert list(map(bool, totals)) == flags and envs.spec.name == f"gym:{env_id}"
        assert_repeats_by_seed(envs, 20)
    assert not caplog.records

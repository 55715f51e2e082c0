"""ale-py's and EnvPool's vector envs against themselves."""

import signal

import envpool
import gymnasium
import numpy as np
import pytest
from pools import pong, pool
from vector_envs import (
    SEEDS,
    assert_plays_as,
    assert_same_episodes,
    assert_survives,
    command,
    episodes_of,
)

import vecenv
from vecenv import ConfigError, GameError

SAME, NEXT, OFF = MODES = "same_step", "next_step", "disabled"
SHORT = {"max_episode_steps": 15}
UNEVEN = {"max_num_frames_per_episode": 60}  # each episode begins with some idle frames


def make(game, options=None, **settings):
    return vecenv.make(game, 4, game_kwargs=options, **{"workers": 0, "seed": SEEDS, **settings})


def test_atari_plays_as_it_does_alone():
    bare = pong(4, **UNEVEN)
    with make(pong, UNEVEN, autoreset=NEXT) as envs:
        ends, cuts = assert_plays_as(envs, bare, bare.reset(seed=np.array(SEEDS))[0], 40)
    assert cuts and not ends


def test_atari_has_the_same_episodes_in_every_mode_that_works():
    expected = episodes_of(make(pong, UNEVEN, autoreset=NEXT), 40)
    for own, mode in [("NextStep", SAME), ("NextStep", OFF), ("SameStep", SAME), ("SameStep", OFF)]:
        envs = make(pong, {**UNEVEN, "autoreset_mode": own}, autoreset=mode)
        assert_same_episodes(episodes_of(envs, 40), expected)
    with pytest.raises(ConfigError, match='pass autoreset="same_step"'):
        make(pong, {"autoreset_mode": "SameStep"}, autoreset=NEXT)


@pytest.mark.parametrize(
    ("task", "wrap"),
    [
        ("CartPole-v1", lambda env: env),
        ("CartPole-v1", lambda env: gymnasium.wrappers.vector.ClipReward(env, 0, 0.5)),
        ("Pendulum-v1", lambda env: env),
    ],
)
def test_a_pool_plays_as_it_does_alone(task, wrap):
    bare = wrap(pool(4, task, seed=SEEDS, **SHORT))
    with make(lambda num_envs: wrap(pool(num_envs, task, **SHORT)), autoreset=NEXT) as envs:
        assert envs.spec.max_episode_steps == 15
        ends, cuts = assert_plays_as(envs, bare, bare.reset()[0], 100)
    assert cuts and (ends or task == "Pendulum-v1")


@pytest.mark.parametrize(("mode", "workers"), [(SAME, 0), (OFF, 0), (SAME, 2)])
def test_a_pools_episodes_depend_on_neither_mode_nor_workers(mode, workers):
    expected = episodes_of(make(pool, SHORT, autoreset=NEXT), 60)
    envs = make(pool, {**SHORT, "num_threads": 2}, autoreset=mode, workers=workers)
    assert_same_episodes(episodes_of(envs, 60), expected)


def test_a_pool_steps_some_envs():
    with make(pool, {"render_mode": "rgb_array"}) as envs:
        first = envs.reset().obs
        stepped = envs.step(np.ones((4, 1), int)).obs
        assert not np.array_equal(envs.reset(seed=1).obs, first)
        np.testing.assert_array_equal(envs.reset(seed=SEEDS).obs, first)
        envs.send(np.ones((2, 1), int), [3, 1])
        envs.recv(2)
        np.testing.assert_array_equal(envs.observe().obs[1::2], stepped[1::2])
        np.testing.assert_array_equal(envs.observe().obs[::2], first[::2])
        assert envs.render([2])[0].shape[2] == 3


def test_one_env_of_a_pool_is_seeded_while_the_others_play_on():
    push = np.ones((4, 1), int)
    with make(pool, {"render_mode": "rgb_array"}, infos="all") as envs:
        shown = [envs.reset().obs, *(envs.step(push).obs for _ in range(3))]
        envs.reset(seed=SEEDS)
        envs.step(push)
        envs.reset(seed=[SEEDS[2]], env_ids=[2])
        for step in (1, 2):
            batch = envs.step(push)
            np.testing.assert_array_equal(batch.obs[2], shown[step][2])
            np.testing.assert_array_equal(batch.obs[[0, 1, 3]], shown[step + 1][[0, 1, 3]])
        assert [info["elapsed_step"] for info in batch.infos] == [3, 3, 2, 3]
        assert envs.render([2])[0].shape[2] == 3
        np.testing.assert_array_equal(envs.reset(seed=SEEDS).obs, shown[0])
        np.testing.assert_array_equal(envs.step(push).obs, shown[1])


@pytest.mark.parametrize("mode", MODES)
def test_a_pool_with_a_journal_has_the_same_episodes_for_any_number_of_workers(mode):
    ours, theirs = (
        episodes_of(make(pool, SHORT, journal=True, autoreset=mode, workers=n), 50) for n in (0, 4)
    )
    assert ours == theirs


@pytest.mark.parametrize(("game", "name"), [(pool, "max_episode_steps"), (pong, "batch_size")])
def test_a_setting_that_the_engine_would_not_read_is_refused(game, name):
    with make(game) as envs, pytest.raises(vecenv.VecEnvError, match="would not change the game"):
        envs.set_attr(name, 5)


def test_a_wrapper_around_a_pool_takes_settings():
    def scaled(num_envs):
        return gymnasium.wrappers.vector.TransformReward(pool(num_envs), abs)

    with make(scaled, autoreset=NEXT) as envs:
        envs.reset()
        envs.set_attr("func", np.negative)
        assert (envs.step(envs.sample_actions()).rewards == -1).all()


@pytest.mark.parametrize("task", ["Cleaner-v0", "JobShop-v0", "MultiCVRP-v0"])
def test_an_action_of_several_parts_has_a_mask_for_each(task):
    with make(pool, {"task": task}) as envs:
        batch = envs.reset()
        for _ in range(20):
            theirs, actions = batch.obs["action_mask"], envs.sample_actions()
            allowed = np.take_along_axis(theirs, actions[..., None], axis=-1)[..., 0]
            assert (allowed | ~theirs.any(axis=-1)).all()
            batch = envs.step(actions)
        assert not batch.action_masks.all()


@pytest.mark.parametrize("task", ["Tetris-v0", "Minesweeper-v0", "FlatPack-v0"])
def test_an_action_whose_parts_share_one_mask_is_one_choice(task):
    bare = pool(4, task, seed=SEEDS)
    theirs = bare.reset()[0]
    with make(pool, {"task": task}, autoreset=NEXT) as envs:
        batch = envs.reset()
        for _ in range(3):
            masks = theirs.pop("action_mask")
            playing = ~batch.done
            assert (batch.avail_actions[:, 0] == masks.reshape(4, -1))[playing].all()
            assert all((batch.obs[key][:, 0] == theirs[key]).all() for key in theirs)
            batch = envs.step(actions := envs.sample_actions())
            theirs = bare.step(np.transpose(np.unravel_index(actions[:, 0], masks.shape[1:])))[0]


def test_an_env_that_begins_walled_in_plays_on():
    seeds = list(range(100))
    stuck = ~pool(100, "Maze-v0", seed=seeds).reset()[0]["action_mask"].any(axis=1)
    with vecenv.make(pool, 100, game_kwargs={"task": "Maze-v0"}, workers=0, seed=seeds) as envs:
        assert stuck.any() and (envs.reset().avail_actions[stuck].sum(axis=-1) == 1).all()
        assert envs.step(envs.sample_actions()).done[stuck].all()


def test_a_pool_with_nested_observations():
    bare = pool(4, "MiniGrid-Empty-Random-5x5-v0", seed=SEEDS)
    with make(pool, {"task": "MiniGrid-Empty-Random-5x5-v0"}) as envs:
        np.testing.assert_array_equal(envs.reset().obs["image"][:, 0], bare.reset()[0]["image"])


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda num_envs: pool(num_envs, "TicTacToe-v1"), "several players"),
        (lambda num_envs: pool(num_envs, batch_size=2), "leave batch_size out"),
        (lambda num_envs: pong(num_envs, batch_size=2), "leave batch_size out"),
        (lambda num_envs: envpool.make_dm("CartPole-v1", num_envs=num_envs), "make_gymnasium"),
        (lambda: pool(1), "required parameter num_envs"),
    ],
)
def test_an_engine_given_in_a_wrong_way_is_told_the_right_one(factory, message):
    with pytest.raises(GameError, match=message):
        make(factory)


@pytest.mark.parametrize(("game", "options"), [(pong, {}), (pool, {"max_episode_steps": 5})])
def test_a_crash_and_a_hang_are_survived(game, options):
    with make(game, options, workers=2, step_timeout_s=2) as envs:
        assert_survives(envs, signal.SIGKILL)
        assert_survives(envs, signal.SIGSTOP)


@pytest.mark.parametrize("name", ["python:pools.pong", "python:pools.pool"])
def test_the_commands_work(name, request):
    here = request.path.parent
    assert command("run", name, "--steps", 50, "--envs", 2, "--workers", 0, folder=here)["episodes"]
    assert not command("check", name, "--steps", 100, folder=here)["findings"]

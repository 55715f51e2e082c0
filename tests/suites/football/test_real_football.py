"""The Football adapter on the real engine."""

import functools
import os
import pickle
import signal

import numpy as np
import psutil
import pytest
from gfootball.env import create_environment
from gfootball.env.observation_preprocessing import generate_smm
from gfootball.env.wrappers import Simple115StateWrapper

import vecenv
from vecenv import ConfigError, VecEnvError

LEFT, RIGHT = "number_of_left_players_agent_controls", "number_of_right_players_agent_controls"
THREE = "academy_3_vs_1_with_keeper"
GO_LEFT, GO_RIGHT, SHOT = 1, 5, 12

pytestmark = pytest.mark.timeout(600)


def simple115v2(raw):
    return Simple115StateWrapper.convert_observation(raw, True)


def bare_engine(scenario, seed, **options):
    config = {"game_engine_random_seed": seed}
    env = create_environment(scenario, representation="raw", other_config_options=config, **options)
    return env.unwrapped


def attack(envs, step):
    """Random play with enough runs and shots to end episodes soon, and to score now and then."""
    actions = envs.sample_actions()
    if step % 4:
        actions[:] = SHOT if step % 12 == 11 else GO_RIGHT
    return actions


@pytest.mark.parametrize(
    ("representation", "left", "right", "convert"),
    [
        ("simple115v2", 3, 0, simple115v2),
        ("extracted", 1, 0, generate_smm),
        ("raw", 2, 1, simple115v2),
    ],
)
def test_step_for_step_as_the_unwrapped_engine(representation, left, right, convert):
    """Each episode is replayed on a new engine that is given only that episode's seed."""
    players = {LEFT: left, RIGHT: right}
    options = {"representation": representation, **players}
    name, seeds, goals = f"football:{THREE}", [], []
    with vecenv.make(name, workers=1, seed=[6], infos="all", game_kwargs=options) as envs:
        assert len(envs.agents) == left + right
        batch = envs.reset()
        while len(seeds) < 3 or len({seed % 2 for seed in seeds}) < 2:
            start, played = batch, []
            while not played or not batch.done[0]:
                actions = attack(envs, len(played))
                batch = envs.step(actions)
                played.append((actions[0].tolist(), batch))
            seeds.append(batch.infos[0]["engine_seed"])
            engine = bare_engine(THREE, seeds[-1], **players)
            assert np.array_equal(start.obs[0], convert(engine.reset()))
            for actions, ours in played:
                raw, rewards, done, _ = engine.step(actions)
                obs, state = (ours.final_obs, ours.final_state) if done else (ours.obs, ours.state)
                assert ours.done[0] == done
                assert np.array_equal(obs[0], convert(raw))
                assert np.array_equal(state[0, :97], simple115v2(raw)[0, :97])
                assert np.array_equal(ours.rewards[0], rewards)
                if representation == "raw":
                    assert np.array_equal(ours.infos[0]["raw_obs"][2]["ball"], raw[2]["ball"])
            goals.append(raw[0]["score"][0] - raw[0]["score"][1])
            engine.close()
        summary = envs.stats.summary()
    assert seeds[0] == 6 and len(set(seeds)) == len(seeds)
    assert summary["battles_game"] == len(goals)
    assert summary["score_reward"] == sum(goals)
    assert summary["battles_won"] == sum(goal > 0 for goal in goals)


def episodes(envs, batch, count):
    found = [[batch.obs[0]]]
    while len(found) <= count:
        batch = envs.step([[SHOT if len(found[-1]) > 3 else GO_RIGHT]] * envs.num_envs)
        if batch.done[0]:
            found.append([])
        found[-1].append(batch.obs[0])
    return [np.array(episode).tobytes() for episode in found[:count]]


def test_a_seed_repeats_a_run_whose_episodes_differ():
    name = "academy_empty_goal_close"
    with vecenv.make(f"football:{name}", 2, workers=1, seed=3) as envs:
        first = episodes(envs, envs.reset(), 3)
        assert len(set(first)) == 3
        assert episodes(envs, envs.reset(seed=4), 3) != first
        assert episodes(envs, envs.reset(seed=3), 3) == first
        summary = envs.stats.summary()
        assert summary["battles_won"] == summary["score_reward"] > 0
    with vecenv.make(lambda: create_environment(name, representation="simple115v2")) as envs:
        assert episodes(envs, envs.reset(seed=3), 3) == first


def test_the_time_limit_is_a_truncation_on_the_engines_own_last_step():
    options = {LEFT: 3, RIGHT: 2, "raw_in_info": True}
    with vecenv.make("football:test_example_multiagent", seed=0, game_kwargs=options) as envs:
        batch = envs.reset()
        while not batch.done[0]:
            batch = envs.step(np.zeros((1, 5), int))
    assert batch.episodes[0].length == 101
    assert batch.infos[0]["raw_obs"][0]["steps_left"] == 0
    assert batch.truncated.all() and not batch.terminated.any()


@pytest.mark.parametrize(("left", "right"), [(1, 0), (0, 1)])
def test_a_full_match_goes_by_the_final_score_of_the_agents_team(left, right):
    options = {LEFT: left, RIGHT: right, "raw_in_info": True}
    with vecenv.make("football:1_vs_1_easy", seed=1, game_kwargs=options) as envs:
        batch = envs.reset()
        while not batch.done[0]:
            batch = envs.step([[GO_LEFT]])  # into its own goal
        summary = envs.stats.summary()
    ours, theirs = batch.infos[0]["raw_obs"][0]["score"]
    assert theirs > ours
    assert batch.truncated.all()
    assert summary["score_reward"] == summary["mean_return"] == ours - theirs
    assert (summary["battles_game"], summary["battles_won"], summary["draws"]) == (1, 0, 0)


def test_only_the_chosen_envs_write_replays(tmp_path):
    options = {"write_full_episode_dumps": True, "logdir": tmp_path, "dump_env_ids": [1]}
    name = "football:academy_empty_goal_close"
    with vecenv.make(name, 2, workers=1, seed=0, game_kwargs=options) as envs:
        batch = envs.reset()
        while not batch.done[1]:
            batch = envs.step([[SHOT]] * 2)
    [dump] = tmp_path.rglob("*.dump")
    assert dump.parent.name == "env_1"
    assert batch.infos[1]["dumps"][0]["dump"] == str(dump)
    with dump.open("rb") as file:
        assert "ball" in pickle.load(file)["observation"]


def test_an_engine_killed_in_mid_episode_is_replaced():
    with vecenv.make(f"football:{THREE}", 2, workers=2, seed=0) as envs:
        assert envs.reset().obs.shape == (2, 3, 115)
        envs.step(envs.sample_actions())
        engines = [
            child
            for child in psutil.Process().children(recursive=True)
            if any("gameplayfootball" in region.path for region in child.memory_maps())
        ]
        assert len(engines) == 2
        os.kill(engines[0].pid, signal.SIGKILL)
        [[victim]] = np.nonzero(envs.step(envs.sample_actions()).faulted)
        assert envs.stats.summary()["battles_game"] == 0
        for step in range(402):
            if envs.step(attack(envs, step)).done[victim]:
                break
        summary = envs.stats.summary(int(victim))
    assert (summary["faults"], summary["battles_game"]) == (1, 1)


def test_every_env_of_a_worker_has_a_picture():
    with vecenv.make("football:5_vs_5", 2, workers=1, seed=0) as envs:
        assert envs.reset().obs.shape == (2, 4, 115)
        for _ in range(10):
            envs.step(envs.sample_actions())
        one, other = envs.render()
    assert one.shape == (192, 432, 3) and not np.array_equal(one, other)


def test_a_team_that_is_handed_over_whole_still_has_one_reward_for_each_agent():
    options = {LEFT: 1, RIGHT: 1}
    with vecenv.make("football:tests.multiagent_wrapper", seed=0, game_kwargs=options) as envs:
        envs.reset()
        assert list(envs.agents) == ["left_0", "right_0"]
        assert envs.step(envs.sample_actions()).rewards.shape == (1, 2)


def test_what_would_end_the_process_is_refused():
    with pytest.raises(ConfigError, match=THREE):
        vecenv.make("football:academy_3_vs_1")
    with pytest.raises(VecEnvError, match="4 left players"):
        vecenv.make(f"football:{THREE}", game_kwargs={LEFT: 5})


@pytest.mark.parametrize(("seed", "chosen"), [(1, False), (2, True)])
@pytest.mark.parametrize("by_name", [True, False])
def test_the_users_order_of_the_teams_is_kept(seed, chosen, by_name):
    config = {"reverse_team_processing": chosen}
    options = {"representation": "simple115v2", "other_config_options": config}
    if by_name:
        options["other_config_options"] = {"episode_number": 0, **config}
    game = f"football:{THREE}" if by_name else functools.partial(create_environment, THREE)
    with vecenv.make(game, workers=0, seed=[seed], game_kwargs=options) as envs:
        envs.reset()
        assert envs.get_attr("_config")[0].ScenarioConfig().reverse_team_processing == chosen


def test_envs_that_draw_pictures_get_a_worker_each():
    options = {"render": True, "other_config_options": {"render_resolution_x": 128}}
    name = "football:academy_empty_goal_close"
    with vecenv.make(name, 2, workers=1, game_kwargs=options) as envs:
        assert [info.env_ids for info in envs.processes()] == [(0,), (1,)]


def test_pixels_go_on_in_episodes_that_are_not_dumped(tmp_path):
    small = {"render_resolution_x": 128, "render_resolution_y": 72}
    options = {"representation": "pixels", "render": True, "other_config_options": small}
    options |= {"write_full_episode_dumps": True, "logdir": tmp_path, "dump_frequency": 2}
    name = "football:academy_empty_goal_close"
    with vecenv.make(name, workers=1, seed=0, game_kwargs=options, reset_timeout_s=500) as envs:
        for _ in range(2):
            assert envs.reset().obs.std() > 0
            assert envs.step([[GO_RIGHT]]).obs.std() > 0

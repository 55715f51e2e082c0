"""Our classes under the real xuance: against its own subprocess class, and under its trainers."""

import copy
import functools
from argparse import Namespace

import numpy as np
import pytest
import torch
import xuance
from doc_examples import run_page
from learning_task import LEARNED, NOT_LEARNED
from spread_scores import PAIR, assert_spread_is_learned
from xuance.environment import XuanCeMultiAgentEnvWrapper, make_envs, vector_envs
from xuance_stand_in import Skirmish, assert_same, move_on, random_actions

import vecenv
from vecenv.adapters.xuance import register
from vecenv.faults import Inject

pytestmark = pytest.mark.timeout(600)  # training, on a machine that may be busy
torch.set_num_threads(1)
# Forked workers spare each test the seconds that importing xuance takes.
QUICK = {"context": "fork", "in_series": 4}
MEMBERS = (
    *("num_envs", "num_agents", "agents", "max_episode_steps", "env_info", "groups_info"),
    *("observation_space", "action_space", "state_space", "num_enemies", "num_adversaries"),
)
CHANGING = (
    *("buf_obs", "buf_state", "buf_avail_actions", "buf_info"),
    *("battles_game", "battles_won", "dead_allies_count", "dead_enemies_count"),
)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compare(ours, theirs, steps, mend=lambda infos: None):
    try:
        for name in MEMBERS:
            assert getattr(ours, name, None) == getattr(theirs, name, None), name
        rng, ends = np.random.default_rng(0), 0
        assert_same(ours.reset(), theirs.reset())
        for step in range(steps):
            actions = random_actions(theirs, rng)
            results, expected = ours.step(copy.deepcopy(actions)), theirs.step(actions)
            mend(expected[4])
            assert_same(results, expected)
            for name in CHANGING:
                assert_same(getattr(ours, name, None), getattr(theirs, name, None), name)
            move_on(ours, results[4])
            move_on(theirs, expected[4])
            ends += sum("reset_obs" in info for info in results[4])
            if step == 2:
                assert_same(ours.reset(), theirs.reset())
        assert ends >= ours.num_envs
    finally:
        # Its workers first: they were forked with our pipes open.
        theirs.close()
        ours.close()


@pytest.mark.parametrize("name", ["VecMultiAgentEnv", "VecEnv_StarCraft2", "VecEnv_Football"])
@pytest.mark.parametrize("ours", ["Subproc", "Dummy"])
@pytest.mark.parametrize("kind", ["discrete", "continuous", "unlike"])
def test_all_six_equal_its_subprocess_classes(ours, name, kind):
    class GoldenGoal(Skirmish):
        """xuance counts a Football match rightly only where no goal comes before its last step."""

        def step(self, actions):
            *_, terminated, truncated, info = results = super().step(actions)
            info["score_reward"] *= truncated or all(terminated.values())
            return results

    def factory(env_seed):
        return XuanCeMultiAgentEnvWrapper(GoldenGoal(env_seed, kind, reuse=False))

    arguments = ([factory] * 4, 11, "fork", 2)
    theirs = getattr(vector_envs, f"Subproc{name}")
    compare(getattr(vecenv, ours + name)(*arguments), theirs(*arguments), 30)


@pytest.fixture
def forking(monkeypatch):
    register(**QUICK)
    registry = vector_envs.REGISTRY_VEC_ENV
    for name in ("SubprocVecMultiAgentEnv", "Subproc_StarCraft2"):
        monkeypatch.setitem(registry, name, functools.partial(registry[name], context="fork"))


def both(vectorize, **config):
    return [
        make_envs(Namespace(vectorize=name, parallels=2, env_seed=5, render_mode=None, **config))
        for name in (f"vecenv_{vectorize}", vectorize)
    ]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("game", ["simple_spread_v3", "simple_speaker_listener_v4"])
def test_mpe_equals_its_subprocess_class(forking, game, continuous):
    def mend(theirs):
        # xuance sends this dict after the reset has cleared it.
        for other in theirs:
            if "reset_obs" in other:
                assert not any(other["individual_episode_rewards"].values())
                other["individual_episode_rewards"] = other["episode_score"]

    config = {"env_name": "mpe", "env_id": game, "continuous_action": continuous}
    compare(*both("SubprocVecMultiAgentEnv", **config), 60, mend)


def test_a_named_game_equals_itself_under_its_subprocess_class(forking):
    config = {"env_name": "vecenv", "env_id": "mock:battle", "game_kwargs": {"map_name": "8m"}}
    ours, theirs = both("Subproc_StarCraft2", **config)
    assert ours.num_enemies == 8
    compare(ours, theirs, 130)


def test_make_takes_its_mpe_bare_and_wrapped():
    config = Namespace(env_name="mpe", env_id="simple_spread_v3", continuous_action=False)
    config.render_mode, config.env_seed = "rgb_array", 1

    def bare():
        return xuance.environment.REGISTRY_MULTI_AGENT_ENV["mpe"](config)

    with vecenv.make([bare, lambda: XuanCeMultiAgentEnvWrapper(bare())], workers=0) as envs:
        envs.reset()
        for _ in range(25):
            batch = envs.step(np.ones((2, 3), int))
        assert batch.truncated.all() and not batch.terminated.any()
        assert np.array_equal(*batch.final_obs) and np.array_equal(*batch.state)
        assert envs.render()[1].shape[2] == 3


def trainer(config_env, config_id, **changes):
    """xuance's MAPPO with the config that it ships for a game, and some changes."""
    return xuance.get_runner("mappo", config_env, config_id, parser_args=Namespace(**changes))


def test_mappo_ends_with_the_same_weights_as_under_its_subprocess_class(forking):
    weights = []
    for name in ("vecenv", "SubprocVecMultiAgentEnv"):
        runner = trainer("mpe", "simple_spread_v3", vectorize=name, parallels=4, buffer_size=100)
        before = copy.deepcopy(runner.agent.policy.state_dict())
        runner.agent.train(100)
        runner.envs.close()
        weights.append(runner.agent.policy.state_dict())
    assert not all(torch.equal(before[key], weights[1][key]) for key in before)
    assert all(torch.equal(weights[0][key], weights[1][key]) for key in before)


@pytest.mark.parametrize("game", ["lbf:Foraging-5x5-2p-1f-v3", "rware:rware-tiny-2ag-v2"])
def test_qmix_trains_on_a_game_without_a_state(forking, game):
    changes = Namespace(vectorize="vecenv", env_name="vecenv", env_id=game, parallels=2)
    vars(changes).update(buffer_size=200, start_training=20, batch_size=8, training_frequency=1)
    runner = xuance.get_runner("qmix", "mpe", "simple_spread_v3", parser_args=changes)
    before = copy.deepcopy(runner.agent.policy.state_dict())
    with runner.envs as envs:
        runner.agent.train(30)
        assert envs.state_space.shape == (2 * envs.observation_space["agent_0"].shape[0],)
    after = runner.agent.policy.state_dict()
    assert not all(torch.equal(before[key], after[key]) for key in before)


@pytest.mark.parametrize("game", ["Cues", "ShiftedCues", "UnmaskedCues"])
def test_mappo_learns_through_a_crash_but_not_from_wrong_data(game):
    crash = Inject("crash", episode=10, step=2, env_ids=0, once=True)
    register(context="fork", in_series=8, transforms=[crash])
    runner = trainer(
        "mpe",
        "simple_spread_v3",
        vectorize="vecenv",
        env_name="vecenv",
        env_id=f"python:learning_task.{game}",
        policy="Categorical_MAAC_Policy",
        use_actions_mask=True,
        parallels=16,
        buffer_size=128,
        n_epochs=4,
        learning_rate=0.01,
        gamma=0.3,
    )
    with runner.envs as envs:
        runner.agent.train(200)
    stats = envs.runner.stats
    assert stats.summary()["faults"] == 8
    earned = stats.recent()["mean_return"]
    assert earned > LEARNED if game == "Cues" else earned < NOT_LEARNED


def test_mappos_score_rises_on_simple_spread():
    register(context="fork", in_series=20, stats_window=40)
    runner = trainer(
        "mpe",
        "simple_spread_v3",
        vectorize="vecenv",
        env_name="vecenv",
        env_id="mpe:simple_spread",
        policy="Categorical_MAAC_Policy",
        continuous_action=False,
        game_kwargs=PAIR,
        parallels=40,
        buffer_size=1000,
        use_value_norm=False,
        use_value_clip=False,
        n_epochs=4,
        n_minibatch=2,
        learning_rate=0.005,
        gamma=0.9,
    )
    scores = []
    with runner.envs as envs:
        for _ in range(30):
            runner.agent.train(25)  # an episode in each env
            scores.append(envs.runner.stats.recent()["mean_return"])
    assert_spread_is_learned(scores)


def test_recurrent_mappo_trains_on_battles_with_masks_counters_and_faults():
    # One fault on an episode's first step, one later: xuance files steps by their number.
    faults = [Inject("lose", step=2 * env + 1, env_ids=env, once=True) for env in (0, 1)]
    register(**QUICK, transforms=faults)
    runner = trainer(
        "sc2",
        "3m",
        vectorize="vecenv_Subproc_StarCraft2",
        env_name="vecenv",
        env_id="mock:battle",
        buffer_size=16,
        n_epochs=2,
        render=False,
    )
    with runner.envs as envs:
        before = copy.deepcopy(runner.agent.policy.state_dict())
        runner.agent.train(200)  # the mock raises on any masked action
        *_, win_rate = runner.test_episodes(0, 1)
    after, summary = runner.agent.policy.state_dict(), envs.runner.stats.summary()
    assert all(after[key].isfinite().all() for key in after)
    assert not all(torch.equal(before[key], after[key]) for key in after)
    assert summary["faults"] == 2 and 0 <= win_rate <= 1
    games, won, allies, enemies = runner.get_battles_info()
    assert (games, won) == (summary["episodes"], summary["battles_won"])
    assert (allies, enemies) == (summary["dead_allies"], summary["dead_enemies"])
    assert games > 16 and allies > games


def test_the_docs_examples_run():
    names = run_page("trainers/xuance.md")
    assert names["stats"].summary()["episodes"] == 32

"""RLlib's own PPO, env runner and checker. Only the tests that train start Ray."""

import tempfile

import games
import numpy as np
import pytest
import ray
import torch
from adapter_games import Errand, Locks, Walk, assert_errand
from doc_examples import run_page
from interrupting import check_interrupts
from learning_task import LEARNED, NOT_LEARNED, Cues, ShiftedCues, UnmaskedCues
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.vector.sync_vector_multi_agent_env import SyncVectorMultiAgentEnv
from ray.rllib.env.vector.vector_multi_agent_env import VectorMultiAgentEnv
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from ray.rllib.utils.pre_checks.env import check_multiagent_environments
from spread_scores import PAIR, assert_spread_is_learned
from xuance_stand_in import assert_same

import vecenv
from vecenv.adapters.rllib import EnvRunner, GameEnv, wrap
from vecenv.faults import Inject

pytestmark = pytest.mark.timeout(600)  # training, on a machine that may be busy
torch.set_num_threads(1)
MODES = ["same_step", "next_step", "disabled"]


@pytest.fixture(scope="module")
def local_ray():
    """An `Algorithm` calls `ray.put` even with no remote runner, so it needs one local node."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", folder)
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", folder)
        ray.init(
            address="local",
            num_cpus=1,
            include_dashboard=False,
            object_store_memory=100 * 2**20,
            _node_ip_address="127.0.0.1",
        )
        try:
            yield
        finally:
            ray.shutdown()


def ppo(game, num_envs=4, runner=EnvRunner, **env_config):
    config = (
        PPOConfig()
        .environment(GameEnv, env_config={"game": game, "workers": 0, **env_config})
        .env_runners(env_runner_cls=runner, num_env_runners=0, num_envs_per_env_runner=num_envs)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *args, **kwargs: "shared")
        .training(train_batch_size=256, minibatch_size=128, num_epochs=4)
        .rl_module(model_config={"fcnet_hiddens": [32]})
        .debugging(seed=0)
    )
    if env_config.get("masks"):
        config.rl_module(rl_module_spec=RLModuleSpec(module_class=ActionMaskingTorchRLModule))
    return config


def train(config, iterations):
    """Gives each iteration's result, and the statistics of the first runner."""
    algorithm = config.build_algo()
    runner = algorithm.env_runner.env.envs[0].unwrapped.runner
    try:
        before = [array.copy() for array in algorithm.get_module("shared").get_state().values()]
        results = [algorithm.train() for _ in range(iterations)]
        after = list(algorithm.get_module("shared").get_state().values())
    finally:
        algorithm.stop()
    assert runner.closed
    assert all(np.isfinite(array).all() for array in after)
    assert not all(map(np.array_equal, before, after))
    return [result["env_runners"] for result in results], runner.stats


@pytest.mark.parametrize("mode", MODES)
def test_equal_to_its_own_vector_env(mode):
    from mpe2 import simple_adversary_v3 as game

    def factory():
        return game.parallel_env(max_cycles=4)

    theirs = SyncVectorMultiAgentEnv([lambda: ParallelPettingZooEnv(factory())] * 2)
    ours = wrap(vecenv.make(factory, 2, workers=1, autoreset=mode, copy=False))
    assert isinstance(ours, VectorMultiAgentEnv) and isinstance(ours.envs[1], MultiAgentEnv)
    assert ours.single_observation_spaces == dict(theirs.single_observation_spaces)
    assert ours.single_action_spaces == dict(theirs.single_action_spaces)
    assert_same(ours.reset(seed=[3, 4]), theirs.reset(seed=[3, 4]))
    rng, kept = np.random.default_rng(0), []
    for step in range(12):
        agents = [] if step % 5 == 4 else ours.runner.agents
        actions = [{agent: rng.integers(5) for agent in agents} for _ in range(2)]
        kept.append((ours.step(actions), [list(column) for column in theirs.step(actions)]))
    ours.close()
    for (obs, rewards, *rest), expected in kept:
        assert_same([obs, *rest], [expected[0], *expected[2:]])
        assert rewards == [pytest.approx(by_agent) for by_agent in expected[1]]
    assert ours.runner.closed and ours.runner.stats.summary()["episodes"] == 4


@pytest.mark.parametrize("mode", MODES)
def test_an_ended_env_rests_for_one_step_and_loses_no_action(mode):
    runner = vecenv.make(lambda: games.Counter([2, 3]), 2, workers=0, autoreset=mode)
    env = wrap(runner, masks=True, state=True)
    obs, seen = env.reset()[0], []
    for _ in range(5):
        actions = [{agent: one[agent]["action_mask"].argmax() for agent in one} for one in obs]
        obs = env.step(actions)[0]
        assert obs[0]["a"] in env.single_observation_spaces["a"]
        seen.append([one["a"]["state"].tolist() for one in obs])
    assert [first for first, _ in seen] == [[0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]
    assert [second for _, second in seen] == [[0, 1], [0, 2], [0, 3], [1, 0], [1, 1]]
    assert list(map(len, runner.get_attr("actions"))) == [4, 4]


@pytest.mark.parametrize(
    ("game", "masks"), [("mock:battle", True), (games.Turns, True), ("mock:football", False)]
)
def test_its_episodes_have_our_returns_and_lengths(game, masks):
    sampler = EnvRunner(ppo(game, 2, masks=masks))
    episodes, runner = sampler.sample(num_episodes=4), sampler.env.runner
    sampler.stop()
    assert len(episodes) == 4
    for theirs, ours in zip(episodes, runner.stats.episodes, strict=False):
        assert len(theirs) == ours.length
        returns = [theirs.agent_episodes[agent].get_return() for agent in runner.agents]
        # RLlib drops what an agent earns before its first move: q's -1.
        assert returns == pytest.approx(np.add(ours.returns, (0, 1) if game is games.Turns else 0))


@pytest.mark.parametrize("game", [Cues, ShiftedCues, UnmaskedCues])
def test_ppo_learns_through_a_crash_but_not_from_wrong_data(game, local_ray):
    crash = Inject("crash", episode=10, step=2, env_ids=0, once=True)
    config = ppo(game, 16, workers=2, masks=True, transforms=[crash]).training(lr=0.02, gamma=0.3)
    _, stats = train(config, 10)
    assert stats.summary()["faults"] == 8
    earned = stats.recent()["mean_return"]
    assert earned > LEARNED if game is Cues else earned < NOT_LEARNED


def test_ppos_score_rises_on_simple_spread_and_it_reports_our_returns(local_ray):
    config = ppo("mpe:simple_spread", 50, workers=2, game_kwargs=PAIR)
    config.reporting(metrics_num_episodes_for_smoothing=50)
    config.training(train_batch_size=1250, minibatch_size=250, lr=0.003, gamma=0.8, lambda_=1.0)
    model = {"fcnet_hiddens": [64], "fcnet_activation": "relu", "vf_share_layers": False}
    config.rl_module(model_config=model)
    results, stats = train(config.training(vf_clip_param=100, use_kl_loss=False), 20)
    scores = [result["episode_return_mean"] / 2 for result in results]  # it adds up the agents'
    assert sum(result["num_episodes"] for result in results) == stats.summary()["episodes"]
    assert np.mean(scores) == pytest.approx(stats.summary()["mean_return"])
    assert_spread_is_learned(scores)


def test_a_remote_env_runner_starts_a_worker_for_each_cpu_that_it_reserves(local_ray):
    config = ppo("pettingzoo:simple_spread", workers=None).env_runners(num_env_runners=1)
    algorithm = config.env_runners(sample_timeout_s=400).build_algo()
    try:
        assert algorithm.train()["env_runners"]["num_episodes"] >= 8
        assert algorithm.env_runner_group.foreach_env_runner(
            lambda runner: len(runner.env.runner.processes()), local_env_runner=False
        ) == [1]
    finally:
        algorithm.stop()


def test_footsies_is_a_multi_agent_env():
    env = GameEnv({"game": "mock:footsies"})
    try:
        check_multiagent_environments(env)
        obs, _ = env.reset(seed=0)
        rng, over = np.random.default_rng(0), False
        while not over:
            assert all(obs[agent] in env.get_observation_space(agent) for agent in env.agents)
            actions = {agent: rng.integers(env.get_action_space(agent).n) for agent in obs}
            obs, _, terminated, truncated, _ = env.step(actions)
            over = terminated["__all__"] or truncated["__all__"]
        assert len(obs) == 2 and env.runner.stats.summary()["battles_game"] == 1
    finally:
        env.close()


def test_ppo_trains_on_footsies_under_its_own_env_runner(local_ray):
    _, stats = train(ppo("mock:footsies", 1, runner=None), 1)
    assert stats.summary()["steps"] >= 256


def test_its_masking_module_keeps_to_the_masks_of_multi_discrete_actions():
    sampler = EnvRunner(config=ppo(Locks, masks=True))
    episodes = sampler.sample(num_episodes=20)
    sampler.stop()
    assert {episode.get_return() for episode in episodes} == {4}


def test_parts_that_are_no_arrays_arrive_as_the_game_gave_them():
    env = GameEnv({"game": Errand, "workers": 0})
    assert_errand(env.reset()[0]["agent_0"], 0)
    assert_errand(env.step({"agent_0": torch.ones(1, requires_grad=True)})[0]["agent_0"], 1)


def test_an_interrupt_at_any_line_loses_no_step_and_a_reset_follows():
    env = wrap(vecenv.make(lambda: Walk(2), 2, workers=0))

    def step():
        shown = env.step([{"agent_0": 0}] * 2)[0][0]["agent_0"].item()
        assert shown, "the episode's last step was lost"
        return shown

    check_interrupts(lambda: env.reset()[0][0]["agent_0"].item(), step)


def test_bad_input():
    for config in ({}, {"game": Cues, "num_envs": 2}, {"game": Cues, "seed": 1}):
        with pytest.raises(vecenv.ConfigError, match="env_config"):
            GameEnv(config)
    with pytest.raises(vecenv.ConfigError, match="state=True"):
        GameEnv({"game": games.Unlike, "workers": 0, "state": True})
    env = wrap(vecenv.make(games.Counter, workers=0))
    env.reset()
    for actions in ([{"a": 1}], [], {"a": 1}, [{"a": 0, "b": 0}]):
        with pytest.raises(vecenv.ActionError):
            env.step(actions)
    assert env.step([{"a": 1, "b": 2}])[1] == [{"a": 1, "b": 2}]


def test_the_docs_example_runs(local_ray):
    assert run_page("trainers/rllib.md")["algorithm"].iteration == 1

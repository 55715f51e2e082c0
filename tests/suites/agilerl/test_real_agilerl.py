import dataclasses
import pickle

import games
import numpy as np
import pytest
import torch
from adapter_games import Locks, Shifts, Walk
from agilerl.algorithms import IPPO, MADDPG
from agilerl.training.train_multi_agent_on_policy import train_multi_agent_on_policy
from agilerl.vector import AsyncPettingZooVecEnv
from doc_examples import run_page
from learning_task import LEARNED, NOT_LEARNED, Cues, ShiftedCues
from mpe2 import simple_speaker_listener_v4

import vecenv
from vecenv.adapters.pettingzoo import wrap
from vecenv.faults import Inject

torch.set_num_threads(1)

WIDER = {"transforms": [vecenv.transforms.AgentId()]}  # IPPO fails on observations of shape (1,)


def view(game, num_envs=4, **settings):
    return wrap(vecenv.make(game, num_envs, **{"workers": 0, "seed": 0, **settings}))


def learner(kind, env, **settings):
    torch.manual_seed(0)
    np.random.seed(0)
    seen = list(map(env.single_observation_space, env.agents))
    return kind(seen, list(map(env.single_action_space, env.agents)), env.agents, **settings)


def trained(env, steps, **settings):
    """The runner raises on a masked `Discrete` action."""
    agent = learner(IPPO, env, **settings)
    with env:
        fitness = train_multi_agent_on_policy(
            env, "game", "IPPO", [agent], max_steps=steps, evo_steps=steps, verbose=False
        )[1]
    return fitness[0], env.runner.stats.recent()


def score(kind, **settings):
    def game():
        """IPPO shares a policy between agent_0 and agent_1, and then mixes up their advantages."""
        task = kind()
        task.spec = dataclasses.replace(task.spec, agents=["left", "right"])
        return task

    options = {"learn_step": 256, "batch_size": 128, "lr": 3e-3, "gamma": 0.5}
    return trained(view(game, 16, **settings), 8192, **options)


def test_the_page_runs():
    assert run_page("trainers/any-trainer.md")["env"].runner.stats.summary()["steps"] > 512


def test_ippo_learns_through_a_crash():
    crash = Inject("crash", step=2, episode=20, env_ids=1, once=True)
    fitness, result = score(Cues, workers=1, transforms=[crash], copy=False)
    assert result["faults"] and result["mean_return"] > LEARNED and fitness > 2 * LEARNED


def test_ippo_does_not_learn_from_late_observations():
    assert score(ShiftedCues)[1]["mean_return"] < NOT_LEARNED


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        (Shifts, WIDER),
        (games.Turns, WIDER),
        (games.Unlike, {}),
        (games.Unlike, {"pad": True}),
        (games.Counter, {"num_envs": 1}),
        ("mpe:simple_speaker_listener", {"game_kwargs": {"continuous_actions": True}}),
    ],
)
def test_ippo_trains_on_and_sees_the_episodes_of(game, settings):
    fitness, result = trained(view(game, **settings), 32, learn_step=32)
    assert np.isfinite(fitness) and result["episodes"]


@pytest.mark.parametrize("actions", ["branches", "bits"])
def test_ippo_obeys_masks_beyond_discrete(actions):
    env = view(lambda: Locks(actions), 32)
    chosen = learner(IPPO, env).get_action(*env.reset())[0]
    assert chosen["agent_0"].shape == (32, 2) and not chosen["agent_0"].any()


def test_actions_that_the_game_defines_are_taken():
    class Bossy(Walk):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"env_defined_actions": vecenv.current_env_id()}

    env = view(Bossy, 3, infos="all")
    assert learner(IPPO, env).get_action(*env.reset())[0]["agent_0"].tolist() == [0, 1, 2]


def test_maddpg_obeys_masks():
    env = view(Cues)
    agent, (obs, infos) = learner(MADDPG, env), env.reset()
    for _ in range(8):
        obs, *_, infos = env.step(agent.get_action(obs, infos)[0])
    assert env.runner.stats.summary()["episodes"] == 8


def test_results_equal_those_of_agilerls_own_vector_env():
    def game():
        return simple_speaker_listener_v4.parallel_env(max_cycles=3)

    theirs, ours = AsyncPettingZooVecEnv([game] * 2), view(game, 2)
    try:
        results = [(theirs.reset(seed=5)[:1], ours.reset(seed=[5, 6])[:1])]
        for _ in range(7):
            actions = {agent: theirs.action_space(agent).sample() for agent in theirs.agents}
            results.append((theirs.step(actions)[:4], ours.step(actions)[:4]))
    finally:
        theirs.close()
    for agent in theirs.agents:
        assert ours.observation_space(agent) == theirs.observation_space(agent)
        assert ours.action_space(agent) == theirs.action_space(agent)
        for expected, actual in results:
            for one, other in zip(expected, actual, strict=True):
                np.testing.assert_allclose(other[agent], one[agent], rtol=1e-6)


def test_it_takes_the_calls_of_its_base_class():
    env = view("mpe:simple_spread", 2)
    _, infos = env.reset()
    env.step_async([dict.fromkeys(env.agents, action) for action in (1, 2)])
    speeds = env.step_wait()[0]["agent_0"][:, 0]
    assert speeds[0] < 0 < speeds[1]
    assert type(pickle.loads(pickle.dumps(infos["agent_0"]["action_mask"]))) is np.ndarray
    env.close(terminate=True)
    assert env.closed

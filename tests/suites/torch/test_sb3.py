import games
import gymnasium
import numpy as np
import pytest
import torch
from doc_examples import run_page
from learning_task import LEARNED, NOT_LEARNED, Cues, ShiftedCues, UnmaskedCues
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

import vecenv
from vecenv.adapters.sb3 import wrap
from vecenv.faults import Inject

torch.set_num_threads(1)


def view(game, num_envs=2, **settings):
    return wrap(vecenv.make(game, num_envs, **{"workers": 0, "seed": 0, **settings}))


def trained(algorithm, env):
    settings = {"n_steps": 16, "batch_size": 128, "n_epochs": 4, "learning_rate": 5e-3}
    model = algorithm("MlpPolicy", env, gamma=0.5, seed=0, device="cpu", **settings)
    model.learn(8000)
    env.close()
    return model, env.runner.stats.recent()


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO])
def test_it_learns_through_a_crash_on_a_default_runner(algorithm):
    crash = Inject("crash", step=2, episode=40, env_ids=1, once=True)
    options = {"locks": algorithm is MaskablePPO}
    model, result = trained(
        algorithm, wrap(vecenv.make(Cues, 8, game_kwargs=options, transforms=[crash]))
    )
    assert result["faults"] and result["mean_return"] > LEARNED
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) > LEARNED


def test_it_trains_on_a_batched_game_and_reports_our_returns():
    env = view("mpe:simple_spread", 4)
    model = PPO("MlpPolicy", env, n_steps=50, batch_size=100, n_epochs=1, device="cpu").learn(600)
    returns = [episode["r"] for episode in model.ep_info_buffer]
    assert len(returns) == 24
    assert np.mean(returns) == pytest.approx(env.runner.stats.summary()["mean_return"])


def test_it_learns_from_lent_arrays_in_next_step_mode_with_time_limits():
    env = view(Cues, 8, game_kwargs={"truncate": True}, copy=False, autoreset="next_step")
    assert trained(MaskablePPO, env)[1]["mean_return"] > LEARNED


@pytest.mark.parametrize(
    ("algorithm", "game"),
    [(PPO, ShiftedCues), (MaskablePPO, ShiftedCues), (MaskablePPO, UnmaskedCues)],
)
def test_it_does_not_learn_from_wrong_data(algorithm, game):
    env = view(game, 8, game_kwargs={"locks": algorithm is MaskablePPO})
    assert trained(algorithm, env)[1]["mean_return"] < NOT_LEARNED


def cartpole():
    return gymnasium.make("CartPole-v1", max_episode_steps=14)


@pytest.mark.parametrize(
    "outer", [lambda env: env, lambda env: VecNormalize(VecFrameStack(env, 2))]
)
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_equal_to_dummy_vec_env(mode, copy, outer):
    pushes = np.random.default_rng(0).binomial(1, [0.5, 0.7, 1], (60, 3))

    def play(env):
        env.seed(3)
        return [env.reset(), *map(env.step, pushes)]

    ours = play(outer(view(cartpole, 3, autoreset=mode, copy=copy)))
    theirs = play(outer(DummyVecEnv([cartpole] * 3)))
    endings = set()
    for step in ours[1:]:
        for info in step[3]:
            if info.pop("episode", None):
                endings.add(info["TimeLimit.truncated"])
    np.testing.assert_equal(ours, theirs)
    assert endings == {True, False}


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_episode_records_are_those_of_vec_monitor():
    def records(env):
        env.reset()
        infos = [env.step(env.action_masks().argmax(axis=1))[3] for _ in range(7)]
        return [
            [[info.get("episode", {}).get(key) for key in "rl"] for info in step] for step in infos
        ]

    ours = records(view(Cues))
    assert ours == records(VecMonitor(view(Cues))) and ours[3][0][1] == 4


def test_a_fault_is_a_truncation_and_no_episode():
    lose = Inject("lose", step=2, env_ids=1, once=True)
    env = view(games.Counter, transforms=[lose])
    env.reset()
    before, *_ = env.step(np.full(4, 1))
    _, rewards, dones, infos = env.step(np.full(4, 2))
    assert rewards.tolist() == [2, 2, 0, 0] and dones.tolist() == [False, False, True, True]
    assert infos[3]["TimeLimit.truncated"] and "fault" in infos[3] and "episode" not in infos[3]
    np.testing.assert_array_equal(infos[3]["terminal_observation"], before[3])

    env = view(Cues, transforms=[Inject("lose", step=2, env_ids=1, once=True)])
    model = MaskablePPO("MlpPolicy", env, device="cpu")
    assert evaluate_policy(model, env, 8, return_episode_rewards=True)[1] == [4] * 8
    assert env.runner.stats.summary()["faults"] == 1


def test_methods_attributes_and_options_reach_each_game_once():
    env = view(games.Counter)
    env.set_options([{"level": 10}, {"level": 10}, {}, {}])
    assert env.reset()[:, 2].tolist() == [10, 11, 0, 1]
    env.set_attr("length", 9, indices=3)
    assert env.get_attr("length") == [3, 3, 9, 9] and env.get_attr("length", [2, 0]) == [9, 3]
    assert env.env_method("add", 1, y=2, indices=[0, 1]) == [3, 3]
    assert env.has_attr("length") and not env.has_attr("no_such_thing")
    assert env.env_method("action_masks", indices=1)[0].tolist() == [False, True, True]
    assert env.render().shape == (8, 6, 3)
    assert is_masking_supported(env) and not is_masking_supported(view("gym:Pendulum-v1"))


@pytest.mark.parametrize(
    ("algorithm", "game", "settings"),
    [
        (MaskablePPO, "mock:battle", {}),
        (MaskablePPO, games.Unlike, {"pad": True}),
        (MaskablePPO, games.Roster, {}),
        (PPO, "gym:Pendulum-v1", {"max_episode_steps": 20}),
    ],
)
def test_other_kinds_of_game_train(algorithm, game, settings):
    env = view(game, **settings)
    algorithm("MlpPolicy", env, n_steps=64, n_epochs=1, device="cpu").learn(1)
    assert env.runner.stats.summary()["episodes"] >= 2


def test_the_docs_example_runs():
    assert run_page("trainers/sb3.md")["model"].num_timesteps >= 3000

import games
import gymnasium
import numpy as np
import pytest
import torch
from adapter_games import (
    Errand,
    Ladders,
    Lives,
    Locks,
    Offset,
    Reach,
    Shifts,
    Walk,
    assert_errand,
    open_values,
)
from doc_examples import run_page
from gymnasium import spaces
from interrupting import check_interrupts
from learning_task import LEARNED, NOT_LEARNED, Cues, ShiftedCues, UnmaskedCues
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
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
@pytest.mark.parametrize("mode", ["same_step", "next_step", "disabled"])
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


class BranchCues(Cues):
    """One agent, whose two branches are the choices of the two agents of `Cues`."""

    def __init__(self):
        super().__init__()
        self.spec = vecenv.GameSpec(["both"], spaces.Box(0, 1, (8,)), spaces.MultiDiscrete([6, 6]))

    def step(self, actions):
        return super().step(actions[0])

    def timestep(self, cues, masks, results):
        both = super().timestep(cues, masks, results)
        obs, masks, reward = [both.obs.ravel()], [masks.ravel()], np.mean(both.rewards)
        return both._replace(obs=obs, rewards=reward, state=None, avail_actions=masks)


def test_maskable_ppo_learns_multi_discrete_actions_with_their_masks():
    assert trained(MaskablePPO, view(BranchCues, 16))[1]["mean_return"] > LEARNED


def test_maskable_ppo_keeps_to_the_masks_of_bits():
    env = view(lambda: Locks("bits"))
    MaskablePPO("MlpPolicy", env, n_steps=32, n_epochs=1, device="cpu").learn(1)
    assert {episode.returns for episode in env.runner.stats.episodes} == {(2,)}
    assert env.get_attr("action_masks", 1)[0]().tolist() == open_values(32 % 3, [2, 2])


class Twos:
    def predict(self, obs, **_):
        return np.full(len(obs), 2), None


@pytest.mark.parametrize("settings", [{}, {"infos": "none"}, {"autoreset": "next_step"}])
def test_a_monitor_inside_the_game_keeps_its_records(settings):
    env = view(lambda: Lives(Monitor(Walk())), **settings)
    played = evaluate_policy(Twos(), env, 2, return_episode_rewards=True, use_masking=False)
    assert played == ([6, 6], [3, 3])


def test_an_episode_that_the_runner_cuts_has_a_record_though_its_monitor_has_none():
    env = view(lambda: Monitor(Walk()), max_episode_steps=2)
    env.reset()
    record = [env.step(np.full(2, 2)) for _ in range(2)][1][3][0]["episode"]
    assert (record["r"], record["l"]) == (4, 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_tells_of_its_sub_envs_what_dummy_vec_env_tells():
    factories = [Walk, lambda: Lives(Monitor(Walk(4)))]

    def told(env):
        env.seed(3)
        env.reset()
        return (
            [env.env_is_wrapped(kind) for kind in (Monitor, Lives, gymnasium.Wrapper, Walk)],
            [env.has_attr(name) for name in ("lock", "look", "over", "nothing")],
            [
                env.get_attr(name)
                for name in ("render_mode", "metadata", "np_random_seed", "length")
            ],
            (env.render_mode, env.metadata, env.reset_infos, env.step(np.zeros(2, int))[3][0]),
        )

    env = view(factories, workers=1, start_method="fork")
    assert told(env) == told(DummyVecEnv(factories))
    assert env.render().shape == (8, 4, 3) and VecNormalize(env).runner is env.runner
    with pytest.raises(AttributeError, match="nothing"):
        env.env_method("nothing")
    env.close()
    assert [space.high.item() for space in view(Reach).get_attr("action_space")] == [1, 2]


@pytest.mark.parametrize("kind", [list, set, iter, dict.fromkeys, np.array])
def test_indices_may_be_any_iterable(kind):
    def told(env):
        env.reset()
        env.set_attr("length", 7, kind([0, 2]))
        return (
            env.get_attr("length", kind([1, 2])),
            env.env_method("get_wrapper_attr", "length", indices=kind([0, 1])),
            env.env_is_wrapped(Monitor, kind([2])),
        )

    assert told(view(Walk, 3)) == told(DummyVecEnv([Walk] * 3)) == ([3, 7], [7, 3], [False])


def test_one_index_may_be_a_numpy_integer():
    env = view([Walk, lambda: Walk(5)])
    assert env.get_attr("length", np.int64(1)) == env.get_attr("length", np.array(1)) == [5]


def test_options_are_for_one_reset():
    def given(env):
        env.set_options([{"level": 1}, {}])
        env.reset()
        for _ in range(3):
            env.step(np.zeros(2, int))
        env.reset()
        return env.get_attr("given")

    expected = [[{"level": 1}, None, None], [None] * 3]
    assert given(view(Walk)) == given(DummyVecEnv([Walk] * 2)) == expected


def test_actions_may_be_lists_and_tensors():
    env = view(games.Mirror, 1)
    env.reset()
    rows = [env.action_space.sample() for _ in range(2)]
    assert env.step(rows)[0]["a"]["m"].tolist() == [row["a"]["m"].tolist() for row in rows]

    class Pair(Walk):
        action_space = spaces.Tuple([spaces.Discrete(9)] * 2)

    env = view(Pair)
    env.reset()
    assert env.step([(1, 2), (3, 4)])[1].tolist() == [3, 7]
    assert env.step((np.array([1, 2]), np.array([3, 4])))[1].tolist() == [4, 6]
    env = view(Reach)
    env.reset()
    learnt = torch.tensor([1.0, 2.0], requires_grad=True)
    for actions in (learnt, learnt[:, None], list(learnt)):
        assert env.step(actions)[1].tolist() == [1, 2]


def test_parts_that_are_no_arrays_are_object_arrays():
    env = view(Errand)
    assert env.reset()["order"].tolist() == ["go0"] * 2
    infos = [env.step(np.zeros(2, int)) for _ in range(3)][-1][3]
    assert_errand(infos[1]["terminal_observation"], 3)


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_an_interrupt_at_any_line_loses_no_step_and_a_reset_follows(mode):
    env = view(lambda: Walk(2), autoreset=mode)

    def reset():
        env.set_options({"level": 1})
        return env.reset()[0, 0]

    check_interrupts(reset, lambda: env.step(np.zeros(2, int))[0][0, 0])


def test_the_docs_example_runs():
    assert run_page("trainers/sb3.md")["model"].num_timesteps >= 3000


def test_multidiscrete_actions_count_from_zero_and_need_every_branch():
    env = view(Offset, 2)
    env.reset()
    assert env.step(np.array([[0, 0], [1, 2]]))[1].tolist() == [9, 12]
    with pytest.raises(vecenv.ActionError):
        env.step(np.ones((2, 1), int))


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_an_agent_that_is_truncated_early_is_bootstrapped_from_its_last_observation(mode):
    env = view(Shifts, 1, autoreset=mode)
    env.reset()
    for _ in range(2):
        *_, dones, infos = [env.step(np.zeros(3, int)) for _ in range(4)][-1]
        assert dones.all() and [i["TimeLimit.truncated"] for i in infos] == [False, True, False]
        assert [info["terminal_observation"].item() for info in infos] == [11, 12, 14]


@pytest.mark.parametrize("infos", ["all", "none"])
def test_the_infos_of_a_wide_batch_are_the_callers_to_keep_and_edit(infos):
    env = view(Ladders, 200, infos=infos)
    env.reset()
    steps = [env.step(np.zeros(400, int))[3] for _ in range(8)]
    every = [info for step in [*steps, env.reset_infos] for info in step]
    assert len(set(map(id, every))) == 9 * 400
    for t, step in enumerate(steps, 1):
        ended = Ladders.ended(200, t)
        seen = [info["terminal_observation"][:2].tolist() for info in step if "episode" in info]
        assert seen == [[game, at] for game in ended for at in (1, Ladders.length(game))]
        timed_out = [slot for slot, info in enumerate(step) if info["TimeLimit.truncated"]]
        assert timed_out == [2 * game for game in ended]
    env.close()


def test_the_ranks_games_are_seeded_as_those_of_one_runner():
    def seeds(num_envs, rank):
        with vecenv.make("mock:battle", num_envs, workers=0, rank=rank) as envs:
            (env := wrap(envs)).seed(7)
            env.reset()
            return list(envs.seeds)

    assert seeds(2, 0) + seeds(2, 1) == seeds(4, 0)

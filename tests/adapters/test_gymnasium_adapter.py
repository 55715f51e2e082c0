import copy
import multiprocessing

import games
import gymnasium
import learning_task
import numpy as np
import pytest
from adapter_games import Errand, Reach, Walk, assert_errand
from gymnasium.wrappers import vector as wrappers
from vector_envs import assert_equal

import vecenv
from vecenv.adapters.gymnasium import wrap
from vecenv.faults import Inject

MODES = ["same_step", "next_step", "disabled"]


class Chatty(gymnasium.Wrapper):
    def reset(self, **kwargs):
        obs, _ = self.env.reset(**kwargs)
        return obs, {"start": float(obs[0])}

    def step(self, action):
        *results, _ = self.env.step(action)
        return *results, {"action": int(action), "deep": {"obs": results[0]}, "word": "x"}


def cartpole():
    return Chatty(gymnasium.make("CartPole-v1", max_episode_steps=14))


def blackjack():
    return gymnasium.make("Blackjack-v1")


def sync(factory, mode):
    if hasattr(gymnasium.vector, "AutoresetMode"):
        chosen = gymnasium.vector.AutoresetMode[mode.upper()]
        return gymnasium.vector.SyncVectorEnv([factory] * 3, autoreset_mode=chosen)
    if mode != "next_step":
        pytest.skip("Gymnasium 1.0 has only next-step mode")
    return gymnasium.vector.SyncVectorEnv([factory] * 3)


def view(game, num_envs=2, **settings):
    return wrap(vecenv.make(game, num_envs, **{"workers": 0, "seed": 0, **settings}))


def play(env, mode, steps=60):
    """Everything returned, kept by reference, as trainers keep it."""
    env.action_space.seed(0)
    results = [env.reset(seed=5)]
    for _ in range(steps):
        results.append(step := env.step(env.action_space.sample()))
        if mode == "disabled" and (ended := step[2] | step[3]).any():
            results.append(env.reset(options={"reset_mask": ended}))
    results.append(env.reset(seed=[1, None, 2]))
    env.close()
    return results


@pytest.mark.parametrize("lend", [False, True])
@pytest.mark.parametrize("factory", [cartpole, blackjack])
@pytest.mark.parametrize("mode", MODES)
def test_equal_to_sync_vector_env(mode, factory, lend):
    theirs = sync(factory, mode)
    ours = view(factory, 3, autoreset=mode, copy=not lend)
    assert ours.metadata.get("autoreset_mode") == theirs.metadata.get("autoreset_mode")
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert_equal(play(ours, mode), play(theirs, mode))
    assert ours.runner.closed and ours.runner.stats.summary()["episodes"] > 9


@pytest.mark.parametrize(
    ("mode", "wrapper"),
    [
        ("same_step", wrappers.RecordEpisodeStatistics),
        ("next_step", wrappers.RecordEpisodeStatistics),
        ("same_step", wrappers.NormalizeReward),
        ("disabled", wrappers.NormalizeReward),
        ("same_step", wrappers.DictInfoToList),
        ("same_step", lambda env: wrappers.ClipReward(env, 0, 0.5)),
        ("next_step", wrappers.NormalizeObservation),
        ("next_step", wrappers.FlattenObservation),
        ("disabled", lambda env: wrappers.DtypeObservation(env, np.float64)),
    ],
)
def test_standard_wrappers_give_what_they_give_on_sync_vector_env(mode, wrapper):
    theirs = wrapper(sync(cartpole, mode))
    ours = wrapper(view(cartpole, 3, autoreset=mode, infos="all"))
    assert_equal(play(ours, mode), play(theirs, mode))


@pytest.mark.parametrize("mode", ["next_step", "disabled"])
def test_recorded_episodes_of_several_agents_are_the_runners(mode):
    if mode == "disabled" and not hasattr(gymnasium.vector, "AutoresetMode"):
        pytest.skip("Gymnasium 1.0 has only next-step mode")
    inner = view(games.Counter, game_kwargs={"length": [2, 3]}, autoreset=mode)
    env = wrappers.RecordEpisodeStatistics(inner)
    env.reset()
    for _ in range(9):
        _, _, ended, _, _ = env.step(inner.action_masks().argmax(axis=1))
        if mode == "disabled" and ended.any():
            env.reset(options={"reset_mask": ended})
    expected = [earned for episode in inner.runner.stats.episodes for earned in episode.returns]
    assert list(env.return_queue) == expected and len(expected) >= 10


def test_agents_are_sub_envs_on_a_default_runner():
    env = wrap(vecenv.make(games.Counter, 2, game_kwargs={"length": [1, 3]}))
    assert env.num_envs == 4 and env.single_observation_space == games.FLOATS
    obs, _ = env.reset(options={"level": 10})
    assert obs[:, 2].tolist() == [10, 11, 10, 11]
    obs, rewards, terminated, truncated, info = env.step([1, 2, 2, 1])
    assert rewards.tolist() == [1, 2, 2, 1] and not truncated.any()
    assert terminated.tolist() == info["_final_obs"].tolist() == [True, True, False, False]
    assert obs[:, :2].tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert info["final_obs"][1][:3].tolist() == [0, 1, 11] and info["final_obs"][2] is None
    assert info["final_info"]["t"].tolist() == [1, 1, 0, 0]
    assert env.action_masks().argmin(axis=1).tolist() == [0, 0, 1, 1]
    env.set_attr("length", [7, 8])
    assert env.get_attr("length") == (7, 7, 8, 8) and env.call("add", 1, y=2) == (4, 4, 3, 3)
    assert [frame[0, 0, 0] for frame in env.render()] == [0, 0, 1, 1]
    with pytest.raises(AttributeError, match="no_such_thing"):
        env.get_attr("no_such_thing")
    env.close()


def test_an_agent_that_leaves_early_ends_with_its_game():
    env = view(games.Roster, 1, max_episode_steps=4)
    env.reset()
    flags = [[part.tolist() for part in env.step([5, 5, 5])[2:4]] for _ in range(4)]
    assert not np.any(flags[:3])
    assert flags[3] == [[False, True, False], [True, False, True]]


def test_nested_spaces_and_padded_agents():
    env = view(games.Mirror)
    env.reset()
    actions = env.action_space.sample()
    np.testing.assert_equal(env.step(copy.deepcopy(actions))[0], actions)

    class Telling(games.Unlike):
        def step(self, actions):
            step = super().step(actions)
            by_agent = zip(self.spec.agents, step.obs, strict=True)
            return step._replace(info={agent: {"seen": obs} for agent, obs in by_agent})

    obs, info = view(Telling, 1, pad=True, infos="all").reset()
    assert obs.shape == (3, 11) and [len(seen) for seen in info["seen"]] == [3, 11, 3]


def table_learner(env, mode):
    """Tries legal actions, tallies their rewards by cue, then plays the best. Gives the return."""
    rng = np.random.default_rng(0)
    paid, tried = np.zeros((3, 6)), np.full((3, 6), 1e-9)
    obs, _ = env.reset()
    for step in range(200):
        cues = obs[:, :3].argmax(axis=1)
        scores = rng.random((env.num_envs, 6)) if step < 100 else (paid / tried)[cues]
        actions = np.where(env.action_masks(), scores, -1).argmax(axis=1)
        obs, rewards, terminated, truncated, _ = env.step(actions)
        np.add.at(paid, (cues, actions), rewards)
        np.add.at(tried, (cues, actions), 1)
        if mode == "disabled" and (ended := terminated | truncated).any():
            obs, _ = env.reset(options={"reset_mask": ended})
    env.close()
    return env.runner.stats.recent()["mean_return"]


@pytest.mark.parametrize(
    ("mode", "kind", "workers"),
    [("same_step", "crash", 2), ("next_step", "lose", 0), ("disabled", "lose", 0)],
)
def test_a_learner_reaches_the_optimum_through_a_fault(mode, kind, workers):
    fault = Inject(kind, step=2, episode=9, env_ids=1, once=True)
    env = view(learning_task.Cues, 8, workers=workers, autoreset=mode, transforms=[fault])
    assert table_learner(env, mode) == learning_task.OPTIMUM
    assert env.runner.stats.summary(1)["faults"] == 1


@pytest.mark.parametrize("game", [learning_task.ShiftedCues, learning_task.UnmaskedCues])
def test_that_learner_fails_on_wrong_data(game):
    assert table_learner(view(game, 8), "same_step") < learning_task.NOT_LEARNED


def test_bad_input():
    with pytest.raises(vecenv.GroupError, match="pad=True"):
        view(games.Unlike)
    with pytest.raises(vecenv.ConfigError, match=r"what vecenv\.make"):
        wrap(games.Counter())
    env = view(games.Counter)
    env.reset()
    with pytest.raises(vecenv.ActionError, match="each of the 4 sub-envs"):
        env.step(np.ones((2, 2), int))
    with pytest.raises(vecenv.ConfigError, match="only some agents of env 1"):
        env.reset(options={"reset_mask": np.array([True, True, False, True])})
    with pytest.raises(vecenv.ConfigError, match="a bool for each"):
        env.reset(options={"reset_mask": np.array([0, 1])})
    with pytest.raises(vecenv.ConfigError, match="got 3 seeds"):
        env.reset(seed=[1, 2, 3])
    assert env.step([1] * 4)[0][:, :2].tolist() == [[0, 1]] * 4


@pytest.mark.parametrize("mode", MODES)
def test_parts_that_are_no_arrays_are_batched_as_sync_vector_env_does(mode):
    theirs, ours = sync(Errand, mode), view(Errand, 3, autoreset=mode)
    assert ours.observation_space == theirs.observation_space
    results = play(ours, mode, 7)
    assert_equal(results, play(theirs, mode, 7))
    assert results[1][0]["order"] == ("go1",) * 3 and results[1][0] in ours.observation_space
    if mode == "same_step":
        assert_errand(results[3][4]["final_obs"][2], 3)


@pytest.mark.parametrize("render_mode", [None, "rgb_array"])
def test_it_tells_of_its_sub_envs_what_sync_vector_env_tells(render_mode):
    def game():
        return Walk(render_mode=render_mode)

    def told(env):
        env.reset(seed=4)
        draws = [generator.random() for generator in env.np_random]
        kinds = list(map(type, env.envs))
        return env.render_mode, env.metadata, env.np_random_seed, draws, env.call("length"), kinds

    env = view(game, 3, autoreset="next_step")
    assert told(env) == told(sync(game, "next_step"))
    assert env.render()[0].shape == (4, 4, 3) and "autoreset_mode" not in Walk.metadata
    with pytest.raises(AttributeError, match="no_such_thing"):
        env.call("no_such_thing")
    with pytest.raises(vecenv.GameError, match="argument"):
        env.call("look", 1)


def test_games_of_other_kinds_get_true_answers_too():
    drawn, blind = view(games.Counter, seed=[5, 6]), view(games.Mirror)
    assert (drawn.render_mode, blind.render_mode) == ("rgb_array", None)
    assert (drawn.metadata["render_modes"], blind.metadata["render_modes"]) == (["rgb_array"], [])
    assert drawn.np_random_seed == (5, 5, 6, 6)


def test_each_sub_env_has_its_own_bounds():
    env = view(Reach)
    assert env.observation_space.high.tolist() == [[10], [20]]
    assert env.action_space.low.tolist() == [[0], [1]]
    assert env.single_action_space.high.tolist() == [1]


def test_nested_actions_may_be_a_list_with_one_per_sub_env():
    env = view(games.Mirror)
    env.reset()
    rows = [env.single_action_space.sample() for _ in range(4)]
    obs = env.step(rows)[0]
    np.testing.assert_equal(list(gymnasium.vector.utils.iterate(env.action_space, obs)), rows)
    for wrong in (rows[:3], [{**row, "more": 1} for row in rows], [{"f": 0}] * 4, 7):
        with pytest.raises(vecenv.ActionError, match="4 sub-envs"):
            env.step(wrong)


def test_the_halves_equal_the_whole_and_come_in_order():
    whole, halves = view(cartpole), view(cartpole)
    for name, arguments in (("reset", {"seed": 1}), ("step", {"actions": [0, 1]}), ("call", {})):
        given = ["gravity"] * (name == "call")
        with pytest.raises(gymnasium.error.NoAsyncCallError, match=f"call {name}_async"):
            getattr(halves, f"{name}_wait")()
        getattr(halves, f"{name}_async")(*given, **arguments)
        for refused in (halves.reset_async, lambda: halves.step([0, 0]), halves.render):
            with pytest.raises(gymnasium.error.AlreadyPendingCallError, match=f"{name}_wait"):
                refused()
        expected = getattr(whole, name)(*given, **arguments)
        assert_equal(getattr(halves, f"{name}_wait")(timeout=60), expected)
    halves.step_async([0, 0])
    assert_equal(halves.reset(seed=2), whole.reset(seed=2))
    halves.close()
    with pytest.raises(gymnasium.error.ClosedEnvironmentError):
        halves.reset()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "given"), [("reset", ()), ("step", ([0, 0],)), ("call", ("t",))])
def test_closing_between_the_halves_warns_once_and_still_closes(name, given):
    env = view(Walk)
    env.reset()
    getattr(env, f"{name}_async")(*given)
    with pytest.raises(UserWarning, match=f"{name}_wait"):
        env.close(terminate=True)
    assert env.runner.closed
    env.close()
    assert env.closed


def test_a_reset_mask_that_marks_nothing_resets_nothing():
    env = view(Walk, autoreset="disabled")
    env.reset()
    env.step([0, 0])
    obs, info = env.reset(options={"reset_mask": np.zeros(2, bool)})
    assert obs.tolist() == [[1], [1]] and info == {}


def test_a_masked_reset_leaves_the_records_of_other_sub_envs_running():
    if not hasattr(gymnasium.vector, "AutoresetMode"):
        pytest.skip("Gymnasium 1.0 has only next-step mode")
    env = wrappers.RecordEpisodeStatistics(view([lambda: Walk(2), Walk], autoreset="disabled"))
    env.reset()
    for _ in range(3):
        if (ended := env.step([1, 1])[2]).any():
            env.reset(options={"reset_mask": ended})
    assert list(env.length_queue) == [2, 3]


class Gated(Walk):
    """Each of its calls says that it has begun, and then waits to be let through."""

    def __init__(self, begun, allowed):
        super().__init__()
        self.begun, self.allowed = begun, allowed

    def look(self):
        self.begun.release()
        assert self.allowed.acquire(timeout=60)
        return super().look()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_first_half_starts_the_work_and_the_second_can_time_out():
    begun, allowed = (multiprocessing.get_context("fork").Semaphore(0) for _ in range(2))
    env = view(lambda: Gated(begun, allowed), 1, workers=1, start_method="fork")
    for name, given in (("reset", ()), ("step", ([0],)), ("call", ("look",))):
        getattr(env, f"{name}_async")(*given)
        assert begun.acquire(timeout=60)
        with pytest.raises(multiprocessing.TimeoutError, match=f"the {name} took"):
            getattr(env, f"{name}_wait")(timeout=0.01)
        allowed.release(), allowed.release()
        assert env.reset()[0].tolist() == [[0]] and begun.acquire(timeout=60)
    with pytest.raises(AttributeError):
        env.envs  # noqa: B018
    env.close()


@pytest.mark.parametrize(
    ("given", "expected"),
    [(5, (5, 5, 5, 5)), ("ab", ("ab",) * 4), ((5, 6), (5, 5, 6, 6)), ([5, 5, 6, 6], (5, 5, 6, 6))],
)
def test_set_attr_takes_one_value_or_one_per_game_or_per_sub_env(given, expected):
    env = view(games.Counter, 2)
    env.set_attr("length", given)
    with pytest.raises(vecenv.ConfigError, match="2 games or 4 sub-envs"):
        env.set_attr("length", [1, 2, 3])
    assert env.get_attr("length") == expected


def test_set_attr_refuses_two_values_for_one_game():
    env = view(games.Counter, 2)
    with pytest.raises(vecenv.ConfigError, match="different values for 'length'"):
        env.set_attr("length", [5, 6, 7, 7])
    assert env.get_attr("length") == (3,) * 4


def test_set_attr_gives_equal_values_in_one_call(monkeypatch):
    env, calls = view(games.Counter, 2), []
    monkeypatch.setattr(type(env.runner), "set_attr", lambda *given: calls.append(given[3:]))
    env.set_attr("weights", [{"w": np.array([1, np.nan])} for _ in range(4)])
    env.set_attr("weights", [np.zeros(2), np.ones(2)])
    assert calls == [(), (0,), (1,)]

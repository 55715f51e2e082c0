"""Foreign interfaces that no installed game has, and the smaller parts of the runner."""

import math

import gymnasium
import numpy as np
import pytest
from conformance import play
from games import FLOATS, Counter, Roster, Scripted, Unlike
from gymnasium import spaces

import vecenv


class Relay:
    """RLlib's interface. x and y take turns; x drops out on move 3; move 4 ends it as `ending`."""

    def __init__(self, ending="terminated"):
        self.possible_agents = ["x", "y"]
        self.observation_spaces = dict.fromkeys("xy", spaces.Discrete(9))
        self.action_spaces = dict.fromkeys("xy", spaces.Discrete(2))
        self.ending, self.given = ending, []

    def reset(self, *, seed=None, options=None):
        self.t, self.agents = 0, ["x", "y"]
        return {"x": 1}, {}

    def step(self, actions):
        self.t += 1
        self.given.append(*actions)
        flags = {kind: {"__all__": False} for kind in ("terminated", "truncated")}
        flags["terminated"]["x"] = self.t == 3
        flags[self.ending]["__all__"] = self.t == 4
        obs = {"x" if self.t == 2 else "y": self.t + 1}
        return obs, dict.fromkeys(actions, 1.0), flags["terminated"], flags["truncated"], {}


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_rllib_interface(ending):
    with vecenv.make(Relay, workers=0, game_kwargs={"ending": ending}) as envs:
        batches = play(envs, 4)
        assert envs.get_attr("given") == [list("xyxy")]
    assert [batch.obs[0].tolist() for batch in batches] == [[1, 0], [0, 2], [3, 0], [0, 4], [1, 0]]
    assert [batch.alive[0, 0] for batch in batches] == [True, True, True, False, True]
    assert batches[3].terminated.tolist() == [[True, False]]
    last = batches[4]
    assert getattr(last, ending).tolist() == [[False, True]]
    assert (last.terminated | last.truncated).sum() == 1 and last.final_obs.tolist() == [[0, 5]]
    assert last.episodes[0].returns == (2, 2)


def test_a_mask_moves_out_of_the_observation_and_other_entries_stay():
    class Masked(vecenv.Game):
        space = spaces.Dict(action_mask=spaces.Box(0, 1, (3,)), observation=FLOATS, z=FLOATS)
        spec = vecenv.GameSpec(["a"], space, spaces.Discrete(3))
        step = None

        def reset(self, seed, options):
            obs = {"z": [2] * 4, "action_mask": [0.0, 1.0, 0.0], "observation": [1] * 4}
            return vecenv.Timestep([obs])

    with vecenv.make(Masked, workers=0) as envs:
        batch = envs.reset()
        assert list(envs.spec.observation_space) == list(batch.obs) == ["observation", "z"]
        assert (batch.obs["z"] == 2).all() and envs.sample_actions().tolist() == [[1]]


@pytest.mark.parametrize("before_reset", [lambda: None, lambda: 1 / 0])
def test_a_state_without_a_declared_space_is_found(before_reset):
    class Undeclared(Counter):
        state_space = None

        def state(self):
            return [self.t, 5, 6] if self.seeds else before_reset()

    with vecenv.make(Undeclared, workers=0, seed=[4]) as envs:
        assert play(envs, 1)[-1].state.tolist() == [[1, 5, 6]]
        assert envs.get_attr("seeds") == [[4]]


def test_a_parallel_env_with_an_observe_method_and_an_array_among_its_infos():
    class Helpful(Counter):
        def observe(self, agent):
            self.info["board"] = np.ones(3)

        def look(self):
            self.observe("a")
            return super().look()

    with vecenv.make(Helpful, workers=0) as envs:
        assert play(envs, 3)[-1].infos[0]["board"].tolist() == [1, 1, 1]


def test_the_seed_passes_through_a_catch_all_of_any_name():
    class Passing(gymnasium.Wrapper):
        def reset(self, **kw):
            return self.env.reset(**kw)

    with vecenv.make(lambda: Passing(gymnasium.make("CartPole-v1")), workers=0, seed=[3]) as envs:
        assert (envs.reset().obs == gymnasium.make("CartPole-v1").reset(seed=3)[0]).all()


def test_options_that_a_game_refuses_are_not_remembered():
    class Plain(Counter):
        def reset(self, seed=None):
            return super().reset(seed)

    with vecenv.make(Plain, workers=0) as envs:
        with pytest.raises(vecenv.GameError, match="takes no options"):
            envs.reset(options={"level": 1})
        assert envs.reset().alive.all() and envs.reset(options={}).alive.all()


def test_an_info_can_say_that_an_end_was_a_time_limit():
    class Late(Counter):
        def look(self):
            self.info["b"]["TimeLimit.truncated"] = True
            return super().look()

    with vecenv.make(Late, workers=0) as envs:
        batch = play(envs, 3)[-1]
    assert batch.terminated.tolist() == [[True, False]] and batch.truncated.tolist() == [
        [False, True]
    ]


def test_an_agent_that_returns_on_the_last_step_gets_its_reward():
    class Short(Roster):
        def step(self, actions):
            obs, rewards, terminated, _, infos = super().step(actions)
            return obs, rewards, terminated, dict.fromkeys(obs, self.t == 5), infos

    with vecenv.make(Short, workers=0) as envs:
        batch = play(envs, 5)[-1]
    assert batch.rewards.all() and batch.truncated.all() and (batch.final_obs == 15).all()


def test_an_agent_missing_from_the_observations_is_an_error():
    class Forgetful(Counter):
        def look(self):
            return {"a": super().look()["a"]} if self.t else super().look()

    with vecenv.make(Forgetful, workers=0) as envs, pytest.raises(vecenv.GameError, match="'b'"):
        play(envs, 1)


def test_continuous_and_nested_spaces_can_be_padded():
    class Limbs(Unlike):
        spec = vecenv.GameSpec(
            ["arm", "leg"],
            [spaces.Dict(p=spaces.Box(1, 9, (n,)), q=spaces.Discrete(n)) for n in (2, 3)],
            [spaces.Box(1, 9, (n,)) for n in (2, 3)],
        )

        def reset(self, seed, options):
            return self.step([[1, 1], [1, 1, 1]])

        def step(self, actions):
            return vecenv.Timestep([{"p": action, "q": len(action) - 1} for action in actions])

    with vecenv.make(Limbs, workers=0, pad=True) as envs:
        envs.reset()
        batch = envs.step([[[2, 3, np.nan], [4, 5, 6]]])
        assert batch.obs["p"].tolist() == [[[2, 3, 0], [4, 5, 6]]]
        assert batch.obs["q"].tolist() == [[1, 2]] and batch.avail_actions is None
        assert envs.spec.action_space.low.tolist() == [1, 1, 0]


def test_sampled_actions_cover_what_is_legal_and_nothing_else():
    space = spaces.Box(np.float32([-np.inf, 2, -np.inf, 4]), np.float32([np.inf, np.inf, -3, 5]))

    class Open(Scripted):
        spec = vecenv.GameSpec(["a", "b"], FLOATS, space)

    with vecenv.make(lambda: Open([[]] * 50), 50, workers=0, seed=0) as envs:
        actions = envs.sample_actions(envs.reset()).reshape(-1, 4)
        assert all(action in space for action in actions) and (actions.std(axis=0) > 0.2).all()
    with vecenv.make(Counter, 50, workers=0, seed=0) as envs:
        assert set(envs.sample_actions(envs.reset()).flat) == {1, 2}


def test_a_tensor_that_needs_detaching_is_accepted():
    class Tensor:
        def detach(self):
            return np.ones((1, 2), np.int32)

    with vecenv.make(Counter, workers=0) as envs:
        envs.reset()
        assert envs.step(Tensor()).rewards.tolist() == [[1, 1]]


def test_a_family_of_ones_own_and_the_recent_window():
    family = vecenv.Family("heist", last=["alarms"], summed=["coins"], outcome="escaped")
    infos = [[{"coins": 2, "alarms": 9}, {"a": {"coins": 3, "alarms": 1, "escaped": True}}]]
    with vecenv.make(lambda: Scripted(infos), workers=0, family=family, stats_window=2) as envs:
        assert math.isnan(envs.stats.summary()["win_rate"])
        play(envs, 7)
        assert envs.stats.episodes[-1] == vecenv.Episode(
            0, 2, (2, 4), "win", {"coins": 5, "alarms": 1}, index=2
        )
        total, recent = envs.stats.summary(), envs.stats.recent()
    assert [total[key] for key in ("episodes", "steps", "coins", "alarms")] == [3, 7, 15, 3]
    assert [recent[key] for key in ("episodes", "steps", "coins", "win_rate")] == [2, 4, 10, 1]
    with pytest.raises(vecenv.ConfigError, match="'steps'"):
        vecenv.Family("clash", last=["steps"])


def test_a_duel_without_a_result_goes_to_the_higher_return():
    infos = [[{}], [{"duel_result": 1}], [{"duel_result": 0}]]
    with vecenv.make(lambda: Scripted(infos), 3, workers=0, family="duel") as envs:
        assert [episode.outcome for episode in play(envs, 1)[-1].episodes] == [
            "loss",
            "win",
            "draw",
        ]
        summary = envs.stats.summary()
    assert [summary[key] for key in ("p1_wins", "p2_wins", "draws", "battles_game")] == [1, 1, 1, 3]

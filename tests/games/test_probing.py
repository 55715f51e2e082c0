"""Games that declare their spaces late, and what is said when vecenv's own questions fail."""

import collections

import gymnasium
import numpy as np
import pytest
from conformance import play
from games import Counter
from gymnasium import spaces
from published_games import PAIR, Catch, Cells, Grid, Squad, pair

import vecenv
from vecenv.errors import FailureCode
from vecenv.games.registry.adapting import adapt


class LateGymnasium(gymnasium.Env):
    resets = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space, self.action_space = PAIR, spaces.Discrete(2)
        self.resets += 1
        return pair(self.resets, self.np_random.integers(99)), {}

    def step(self, action):
        return pair(0, 0), 0.0, False, False, {}


class LateProperty(LateGymnasium):
    @property
    def action_space(self):
        if not self.resets:
            raise RuntimeError("call reset() first")
        return spaces.Discrete(2)

    @action_space.setter
    def action_space(self, space):
        pass


class LateRllib(LateGymnasium):
    possible_agents, observation_space, action_space = ("a",), None, None

    def reset(self, *, seed=None, options=None):
        return {"a": super().reset(seed=seed)[0]}, {}


class LatePettingZoo:
    """Not even its roster is there."""

    resets = 0

    def observation_space(self, agent):
        return self.board

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.possible_agents, self.board, self.resets = ["a"], PAIR, self.resets + 1
        return {"a": pair(self.resets, np.random.default_rng(seed).integers(99))}, {}

    step = LateGymnasium.step


def wrapped():
    return gymnasium.wrappers.TimeLimit(LateGymnasium(), 5)


@pytest.mark.parametrize("game", [LateGymnasium, LateProperty, LateRllib, LatePettingZoo, wrapped])
def test_the_reset_that_brings_the_spaces_is_the_first_episodes(game):
    with vecenv.make(game, 2, workers=0, seed=[3, 4]) as envs:
        drawn = [np.random.default_rng(seed).integers(99) for seed in (3, 4)]
        assert envs.reset().obs[:, 0].tolist() == [[1, drawn[0]], [1, drawn[1]]]
        assert envs.reset(seed=[4, 3]).obs[:, 0].tolist() == [[2, drawn[1]], [2, drawn[0]]]


@pytest.mark.parametrize("empty", [spaces.Dict(), {}, spaces.Box(0, 1, (0,)), gymnasium.Space()])
def test_placeholders_count_as_no_spaces(empty):
    declared = {"observation_space": empty, "action_space": spaces.Discrete(2)}
    with vecenv.make(type("Late", (LateGymnasium,), declared), workers=0) as envs:
        assert envs.reset().obs[0, 0, 0] == 1


def test_a_trial_uses_up_the_reset_that_brought_the_spaces():
    class Late(Grid):
        def __init__(self):
            pass

        def reset(self, *, seed=None, options=None):
            Grid.__init__(self)
            return super().reset(seed=seed)

    with vecenv.make(Late, workers=0) as envs:
        assert [batch.obs[0, 1, 0] for batch in play(envs, 3)] == [0, 1, 2, 0]


class ShapelessState(Counter):
    state_space = None

    def reset(self, seed=None, options=None):
        self.resets = getattr(self, "resets", 0) + 1
        return super().reset(seed, options)

    def state(self):
        return np.float32([self.resets])


@pytest.mark.parametrize("game", [LateGymnasium, Squad, ShapelessState])
@pytest.mark.parametrize("transforms", [[], [vecenv.GameWrapper]])
@pytest.mark.parametrize(
    ("request_", "resets"),
    [(("get_attr", "resets"), 1), (("set_attr", "level", 5), 2), (("call", "__repr__"), 2)],
)
def test_a_change_before_the_first_reset_is_followed_by_one(game, transforms, request_, resets):
    with vecenv.make(game, workers=0, transforms=transforms) as envs:
        getattr(envs, request_[0])(*request_[1:])
        envs.reset()
        assert envs.get_attr("resets") == [resets]


def test_but_smac_is_not_reset_twice_in_a_row():
    client = type("Client", (Squad,), {"force_restarts": 0, "_episode_count": 0})
    with vecenv.make(client, workers=0) as envs:
        envs.set_attr("level", 5)
        envs.reset()
        assert envs.get_attr("resets") == [1]


def test_spaces_that_come_with_the_seed_as_in_harls_smacv2():
    class Late(Squad):
        get_env_info = None

        def __init__(self):
            pass

        def seed(self, seed):
            Squad.__init__(self)

    with vecenv.make(Late, workers=0) as envs:
        assert play(envs, 3)[-1].done.all()


def test_a_state_space_that_comes_with_the_reset_is_used():
    class Late(Counter):
        state_space = None

        def reset(self, seed=None, options=None):
            self.state_space = spaces.Box(0, 9, (2,), np.uint8)
            return super().reset(seed, options)

        def state(self):
            return np.uint8([self.t, self.state_space.high[0]])

    with vecenv.make(Late, workers=0) as envs:
        assert envs.reset().state.dtype == np.uint8


def refusal(game):
    """The first line of the error."""
    with pytest.raises(vecenv.GameError) as caught, vecenv.make(game, workers=0) as envs:
        play(envs, 1)
    assert caught.value.failure.code is FailureCode.PROBE
    return str(caught.value).partition("\n")[0]


class Pot(Counter):
    state_space = spaces.Box(0, 255, (4, 4, 3), np.uint8)

    def state(self):
        return [{"WORLD.RGB": np.zeros((4, 4, 3), np.uint8)}] * 2


class Undeclared(Pot):
    state_space = None


class Raising(Undeclared):
    def state(self):
        raise KeyError("world")


class NoSpace(Pot):
    state_space = (4, "by", 4)


class MissingPart(Cells):
    state_space = spaces.Dict(map=PAIR)

    def state(self):
        return {"chart": pair(0, 0)}


class WrongShare(Squad):
    def get_state(self):
        return [np.zeros(5)] * 3


@pytest.mark.parametrize("game", [Pot, Undeclared, Raising, NoSpace, MissingPart, WrongShare])
def test_a_state_that_cannot_be_had_names_the_way_round(game):
    line = refusal(game)
    assert "vecenv " in line and "state=False" in line and "Correct" not in line
    with vecenv.make(game, workers=0, state=False) as envs:
        assert play(envs, 3)[-1].done.all()


def test_a_method_action_masks_that_is_for_something_else():
    class Picky(LateGymnasium):
        def action_masks(self, player):
            return [1, 1]

    assert "action_masks to None" in refusal(Picky)
    with vecenv.make(type("Cured", (Picky,), {"action_masks": None}), workers=0) as envs:
        assert envs.reset().avail_actions.all()


def test_spaces_that_never_come():
    class Never(LatePettingZoo):
        def action_space(self, agent):
            raise KeyError(agent)

    line = refusal(Never)
    assert "vecenv could not read Never as a game of PettingZoo: KeyError: 'a'" in line


@pytest.mark.parametrize("game", [LateGymnasium, LateRllib, Squad, ShapelessState])
def test_an_early_reset_that_raises_is_reported_as_such_and_not_repeated(game):
    errors = []

    class Broken(game):
        def reset(self, *, seed=None, options=None):
            errors.append(OSError("no map"))
            raise errors[-1]

    with pytest.raises(vecenv.ConfigError) as caught:
        adapt(Broken())
    assert errors == [caught.value.__cause__]
    assert refusal(Broken).startswith("env 0: the game raised in reset: OSError: no map. ")


def test_a_lost_program_in_that_reset_is_still_a_fault():
    builds = []

    class Flaky(LateGymnasium):
        def reset(self, *, seed=None, options=None):
            builds.append(seed)
            if len(builds) == 1:
                raise vecenv.GameFault("gone")
            return super().reset(seed=seed)

    with vecenv.make(Flaky, workers=0) as envs:
        assert envs.reset().alive.all() and len(builds) >= 2


@pytest.mark.parametrize("at", [1, 2, 3])
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_dicts_by_agent_from_a_game_taken_for_one_agent(at, kind):
    class Team(LateGymnasium):
        def step(self, action):
            result = list(super().step(action))
            result[at] = kind(a=result[at])
            return tuple(result)

    line = refusal(Team)
    assert "n_agents" in line and "possible_agents" in line


def test_rewards_by_player_from_a_game_taken_for_one_player():
    class Players(Catch):
        def pay(self, action):
            return [1.0, 2.0]

    assert "reward_spec()" in refusal(Players)

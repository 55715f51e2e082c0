"""What a turn-based game pays, and what those who wait see when a time limit strikes."""

import importlib

import numpy as np
import pytest
from conformance import play
from games import Turns
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils import BaseWrapper
from pettingzoo.utils.conversions import parallel_to_aec

import vecenv
from vecenv.games.pettingzoo.names import installed_games

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# What each move of x, y and z pays them. z is out after the third.
PAYS = [(1, 0, 2), (0, 3, 0), (0, 0, -1), (1, 0, 0), (0, 3, 0), (1, 5, 0), (-2, 2, 0)]


class Table(AECEnv):
    """`habit` is what it does with its `rewards`."""

    possible_agents = ("x", "y", "z")

    def __init__(self, habit):
        self.habit = habit

    def observation_space(self, agent):
        return spaces.Discrete(9)

    action_space = observation_space

    def observe(self, agent):
        return self.t + 1

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.agent_selection = 0, list("xyz"), "x"
        self.rewards, self._cumulative_rewards = (dict.fromkeys("xyz", 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys("xyz", False) for _ in range(2))
        self.infos = {agent: {} for agent in "xyz"}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0
        paid = dict(zip(self.agents, PAYS[self.t], strict=False))
        if self.habit == "leaves old ones" and self.t in (1, 4):
            for agent, reward in paid.items():
                self._cumulative_rewards[agent] += reward
        else:
            self.rewards = paid
            if self.habit != "keeps no totals":
                self._accumulate_rewards()
        if self.habit == "clears them":
            self._clear_rewards()
        self.t += 1
        self.terminations = {a: self.t == (3 if a == "z" else len(PAYS)) for a in self.agents}
        self.agent_selection = "xyzxyxyx"[self.t]
        self._deads_step_first()


@pytest.mark.parametrize("habit", ["none", "clears them", "leaves old ones", "keeps no totals"])
def test_each_move_pays_what_it_earned(habit):
    with vecenv.make(lambda: Table(habit), workers=0) as envs:
        batches = play(envs, 2 * len(PAYS))[1:]
    assert [tuple(batch.rewards[0]) for batch in batches] == PAYS * 2


def real(name, build="env", **options):
    versions = installed_games()[name]
    return getattr(importlib.import_module(versions[max(versions)]), build)(**options)


def own_loop(env, seed):
    """The moves of a random episode, and the returns that `last()` adds up to."""
    rng, moves = np.random.default_rng(seed), []
    returns = dict.fromkeys(env.possible_agents, 0.0)
    env.reset(seed=seed)
    for agent in env.agent_iter():
        obs, reward, terminated, truncated, _ = env.last()
        returns[agent] += reward
        if terminated or truncated:
            env.step(None)
            continue
        mask = obs["action_mask"] if isinstance(obs, dict) else np.ones(env.action_space(agent).n)
        moves.append(int(rng.choice(np.flatnonzero(mask))))
        env.step(moves[-1])
    return moves, list(returns.values())


REAL = {
    "go": lambda: real("go", board_size=5),
    "spread": lambda: real("simple_spread", max_cycles=4),
    "converted": lambda: parallel_to_aec(real("simple_spread", "parallel_env", max_cycles=4)),
    **{
        name: lambda name=name: real(name)
        for name in ("tictactoe", "connect_four", "rps", "leduc_holdem", "texas_holdem", "hanabi")
    },
}


@pytest.mark.parametrize("name", REAL)
def test_real_games_return_what_their_own_loop_does(name):
    for seed in range(2):
        moves, returns = own_loop(REAL[name](), seed)
        with vecenv.make(REAL[name], workers=0, seed=[seed], state=False) as envs:
            envs.reset()
            batches = [envs.step([[move] * len(envs.agents)]) for move in moves]
        assert batches[-1].episodes[0].returns == pytest.approx(returns)
        if name == "converted":  # its totals stand for a whole round, but are paid once
            assert [batch.rewards.any() for batch in batches] == [False, False, True] * 4


@pytest.mark.parametrize("settings", [{"workers": 0}, {"workers": 1, "standby": 1}])
def test_at_the_runners_limit_the_waiting_player_looks_too(settings):
    with vecenv.make(Turns, max_episode_steps=2, **settings) as envs:
        batches = play(envs, 4)
    assert batches[1].obs.tolist() == [[[0], [21]]]
    for last in batches[2::2]:
        assert last.truncated.all() and last.final_obs.tolist() == [[[30], [31]]]


class Alternating:
    """RLlib's interface, with one array for both players. It truncates after `length` moves."""

    possible_agents = ("x", "y")
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, length):
        self.length, self.view = length, np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        self.view[0] = 1
        return {"x": self.view}, {}

    def step(self, actions):
        moves = int(self.view[0])
        self.view += 1
        cut = {"__all__": moves == self.length}
        return {"xy"[moves % 2]: self.view}, {}, {"__all__": False}, cut, {}


@pytest.mark.parametrize(("own", "runners"), [(3, None), (9, 3)])
def test_an_rllib_player_who_waits_at_a_limit_shows_what_it_saw_last(own, runners):
    with vecenv.make(lambda: Alternating(own), workers=0, max_episode_steps=runners) as envs:
        batches = play(envs, 6)
    assert batches[2].obs.tolist() == [[[3], [0]]]
    for last in batches[3::3]:
        assert last.truncated.all() and last.final_obs.tolist() == [[[3], [4]]]


class WithAnte(Table):
    def reset(self, seed=None, options=None):
        super().reset()
        self.rewards = {"x": -1, "y": -2, "z": 0}
        self._accumulate_rewards()


@pytest.mark.parametrize("habit", ["none", "clears them", "leaves old ones"])
def test_what_the_reset_pays_comes_with_the_first_move(habit):
    with vecenv.make(lambda: WithAnte(habit), workers=0) as envs:
        first, *batches = play(envs, 2 * len(PAYS))
    assert not first.rewards.any()
    assert [tuple(batch.rewards[0]) for batch in batches] == [(0, -2, 2), *PAYS[1:]] * 2


class Doubling(BaseWrapper):
    def last(self, observe=True):
        obs, reward, *rest = self.env.last(observe)
        return obs - 1, 2 * reward, *rest


@pytest.mark.parametrize("kind", [Table, WithAnte])
def test_an_env_with_its_own_last_gives_what_that_does(kind):
    _, returns = own_loop(Doubling(kind("none")), 0)
    with vecenv.make(lambda: Doubling(kind("none")), workers=0) as envs:
        batches = play(envs, 2 * len(PAYS))
    assert batches[2].obs.tolist() == [[0, 0, 2]]
    for last in batches[len(PAYS) :: len(PAYS)]:
        assert list(last.episodes[0].returns) == returns
        assert last.final_obs.tolist() == [[7, 7, 0]]

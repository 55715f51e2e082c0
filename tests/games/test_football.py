"""The Football adapter on mocks. tests/suites/football has the real engine."""

import importlib.util
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import vecenv
from vecenv import ConfigError, MissingPackageError
from vecenv.games import football
from vecenv.games.mock_football import Football, scripted_policy
from vecenv.games.registry.interfaces import is_football

PLAYERS = "number_of_left_players_agent_controls"


@pytest.mark.parametrize("players", [1, 3])
def test_steps_and_statistics_equal_those_of_plain_games(players):
    options, seeds = {PLAYERS: players, "rewards": "scoring,checkpoints"}, [1, 2]
    plain = [Football(seed=seed, **options) for seed in seeds]
    obs = [game.reset() for game in plain]
    goals = episodes = 0
    with vecenv.make("mock:football", 2, workers=1, seed=seeds, game_kwargs=options) as envs:
        batch = envs.reset()
        for _ in range(200):
            assert np.array_equal(batch.obs, np.reshape(obs, (2, players, 115)))
            assert np.array_equal(batch.state[:, :97], batch.obs[:, 0, :97])
            actions = scripted_policy(batch)
            actions[1] = envs.sample_actions()[1]
            batch = envs.step(actions)
            for env, game in enumerate(plain):
                obs[env], rewards, done, _ = game.step(actions[env])
                assert np.array_equal(batch.rewards[env], np.ravel(rewards))
                assert batch.done[env] == done
                if done:
                    episodes += 1
                    goals += game.observation()[0]["score"][0]
                    obs[env] = game.reset()
        summary = envs.stats.summary()
    assert 0 < goals < episodes == summary["battles_game"]
    assert summary["battles_won"] == summary["score_reward"] == goals


def test_running_out_the_clock_is_a_truncation():
    with vecenv.make("mock:football", workers=0, seed=0) as envs:
        batch, steps = envs.reset(), 0
        while not batch.done[0]:
            batch = envs.step([[1, 0, 0]])  # away from the defender
            steps += 1
    assert steps == 100
    assert batch.truncated.all() and not batch.terminated.any()
    assert batch.final_state[0, -1] == 0 and batch.state[0, -1] == 1


def test_raw_observations_go_to_the_info():
    options = {"representation": "raw"}
    with vecenv.make("mock:football", workers=0, infos="all", game_kwargs=options) as envs:
        envs.reset()
        batch = envs.step([[5, 5, 5]])
    raw = batch.infos[0]["raw_obs"]
    assert [view["active"] for view in raw] == [1, 2, 3]
    assert batch.obs[0, 2, 88:91] == pytest.approx(raw[2]["ball"])


class Match:
    """Only what every Football stand-in has. It ends 2-1, and the last goal is the loser's."""

    action_space = spaces.MultiDiscrete([19, 19])
    observation_space = spaces.Box(0, 9, (2, 4))

    def reset(self):
        self.goals = [-1, 0, 1, 1]
        return np.zeros((2, 4))

    def step(self, actions):
        goal = self.goals.pop()
        return np.ones((2, 4)), np.full(2, goal), not self.goals, {"score_reward": goal}


def test_a_match_is_won_by_its_final_score():
    with vecenv.make(Match, workers=0) as envs:
        assert envs.reset().state is None
        for _ in range(8):
            envs.step(envs.sample_actions())
        summary = envs.stats.summary()
    assert (summary["battles_game"], summary["battles_won"], summary["score_reward"]) == (2, 2, 2)


class Config(dict):
    """Like gfootball's, which derives the teams' order from its first seed unless it is given."""

    def __init__(self, given):
        super().__init__(given, episode_number=1)
        self.setdefault("reverse_team_processing", False)

    def serialize(self):
        return self

    def ScenarioConfig(self):
        return SimpleNamespace(deterministic=False, end_episode_on_score=True)


class Engine(Football):
    """The mock, with the private parts of the real engine."""

    def __init__(self, **given):
        super().__init__()
        self._config, self._env, self.rendering = Config(given), None, False
        self._agent = SimpleNamespace(
            num_controlled_left_players=lambda: 3, num_controlled_right_players=lambda: 0
        )

    def render(self):
        self.rendering = True


@pytest.mark.parametrize("chosen", [None, False, True])
def test_the_order_of_the_teams_follows_the_seed_unless_the_user_chose_it(chosen):
    engine = Engine(**{} if chosen is None else {"reverse_team_processing": chosen})
    game = football.FootballGame(engine)
    for seed in (1, 2):
        game.reset(seed, None)
        expected = seed == 1 if chosen is None else chosen
        assert engine._config["reverse_team_processing"] == expected


class Wrapper:
    def __init__(self, env):
        self.env, self.unwrapped = env, getattr(env, "unwrapped", env)
        self.action_space, self.observation_space = env.action_space, env.observation_space
        self.step = env.step

    def reset(self):
        return self.env.reset()


class PixelsStateWrapper(Wrapper):
    pass


class PeriodicDumpWriter(Wrapper):
    """As with `render=True` and `dump_frequency=2`."""

    _render, _episodes = True, 0

    def reset(self):
        if self._render:
            self.env.rendering = self._episodes % 2 == 0
        self._episodes += 1
        return self.env.reset()


@pytest.mark.parametrize(("outer", "second"), [(PixelsStateWrapper, True), (Wrapper, False)])
def test_episodes_that_are_not_dumped_are_rendered_only_for_pixels(outer, second):
    engine = Engine()
    game = football.FootballGame(outer(PeriodicDumpWriter(engine)))
    for expected in (True, second):
        game.reset(None, None)
        assert engine.rendering == expected
    assert game.one_per_process and not football.FootballGame(Engine()).one_per_process


def test_other_interfaces_are_not_claimed():
    class Modern(gymnasium.Env):
        action_space = spaces.Discrete(19)

        def observation(self):
            return 0

    for env in (Modern(), gymnasium.make("CartPole-v1"), object()):
        assert not is_football(env)


class OldGym:
    """Has the interface of old Gym, and by chance as many actions as Football."""

    def __init__(self, action_space, shape):
        self.action_space, self.observation_space = action_space, spaces.Box(0, 1, shape)

    def reset(self):
        return np.zeros(self.observation_space.shape)

    def step(self, action):
        return self.reset(), 1.0, True, {}


@pytest.mark.parametrize("actions", [spaces.Discrete(19), spaces.MultiDiscrete([19, 19])])
def test_nineteen_actions_alone_do_not_make_a_game_football(actions):
    with vecenv.make(lambda: OldGym(actions, (4,)), workers=0) as envs:
        assert list(envs.agents) == ["agent_0"]
        envs.reset()
        assert envs.step(envs.sample_actions()).done.all()
        assert "score_reward" not in envs.stats.summary()


@pytest.mark.parametrize("shape", [(115,), (460,), (72, 96, 4)])
def test_a_wrapper_is_known_by_footballs_observations(shape):
    assert is_football(OldGym(spaces.Discrete(19), shape))


def test_a_wrapper_with_observations_of_its_own_is_still_football(monkeypatch):
    around_the_mock, opaque = (OldGym(spaces.Discrete(19), (4,)) for _ in range(2))
    around_the_mock.env = Football(**{PLAYERS: 1})
    assert is_football(around_the_mock)
    monkeypatch.setitem(sys.modules, "gfootball", SimpleNamespace())
    assert is_football(opaque)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"represenation": "raw"}, "representation"),
        ({"representation": "simple"}, "simple115v2"),
        ({PLAYERS: 0}, "at least one"),
        ({PLAYERS: -1}, "negative"),
        ({"write_goal_dumps": True}, "logdir"),
        ({"dump_env_ids": [0]}, "write_full_episode_dumps"),
        ({"representation": "pixels"}, "render=True"),
        ({"other_config_options": {"game_engine_random_seed": 1}}, "seed"),
    ],
)
def test_bad_options_are_refused(options, text):
    with pytest.raises(ConfigError, match=text):
        vecenv.make("football:academy_corner", game_kwargs=options)


def test_a_missing_engine_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingPackageError, match=r"gfootball==2\.10\.2"):
        vecenv.make("football:academy_corner")

"""What the caller has set reaches exactly the chosen games, and every game that replaces them."""

import dataclasses
import enum
import functools
import json
import os
import signal

import gymnasium
import numpy as np
import pytest
from fault_games import LEVEL, SEED, SPEED, Clock, Clocks, T, pids, step
from journal_games import MODES, kill_worker
from making import make

import vecenv
from vecenv.faults import Inject


class Geared(Clock):
    def reset(self, seed, options):
        self.episode = 0  # so that it repeats
        return super().reset(seed, options)

    def set_speed(self, speed):
        self.speed = speed

    def speed_up(self):
        self.speed += 1

    def report(self, what):
        return getattr(self, what)

    def set_speed_when_playing(self, speed):
        self.speed = speed + 0 * self.t

    def lose(self):
        raise vecenv.GameFault("on cue")


def lose(envs, env=0):
    with pytest.raises(vecenv.GameError, match="on cue"):
        envs.call("lose", env_ids=env)


def speeds(envs, steps=9):
    return [step(envs).obs[:, 0, SPEED].tolist() for _ in range(steps)][-1]


@pytest.mark.parametrize(
    "settings",
    [{}, {"standby": 2}, {"on_fault": "resume"}, {"recycle_after_episodes": 1}],
    ids=str,
)
@pytest.mark.parametrize("method", ["set_speed", "set_speed_when_playing"])
def test_the_latest_call_of_each_name_reaches_every_later_game(settings, method):
    with make(Geared, 2, **settings) as envs:
        envs.reset()
        envs.call(method, 3)
        envs.call(method, speed=7, env_ids=0)
        assert speeds(envs, 5) == [7, 3]
        kill_worker(envs, 0)
        kill_worker(envs, 1)
        assert [speeds(envs, 4) for _ in range(3)] == [[7, 3]] * 3


def test_settings_are_given_again_in_order_and_as_they_were():
    class Listed(Geared):
        def set_speeds(self, speeds):
            self.speed = sum(speeds)

    with make(Listed, 2, workers=0) as envs:
        envs.reset()
        envs.set_attr("speed", 1)
        envs.call("set_speeds", given := [2, 3])
        envs.set_attr("speed", 4, 1)
        given.append(100)
        lose(envs, 0)
        lose(envs, 1)
        assert speeds(envs) == [5, 4]


@pytest.mark.parametrize("on_fault", ["cut", "resume"])
def test_a_fault_names_the_other_calls(on_fault, caplog):
    with make(Geared, 1, on_fault=on_fault) as envs:
        envs.reset()
        envs.call("set_speed", 2)
        envs.call("report", "t")
        envs.call("speed_up")
        envs.call("set_speed", 2)
        speeds(envs, 4)
        kill_worker(envs)
        step(envs)
        assert caplog.messages[0].endswith("earlier calls of report(), speed_up() are not repeated")
        if on_fault == "cut":
            kill_worker(envs)
            assert "calls" not in step(envs).infos[0]["fault"]


@pytest.mark.parametrize("journal", [False, True])
@pytest.mark.parametrize("method", ["set_speed", "set_speed_when_playing"])
def test_a_checkpoint_has_the_calls_and_takes_back_later_ones(journal, method):
    with (
        make(Geared, 2, workers=0, journal=journal) as envs,
        make(Geared, 2, workers=0, journal=journal) as other,
    ):
        envs.reset()
        envs.call(method, 7, env_ids=0)
        speeds(envs, 5)
        state = json.loads(json.dumps(envs.state_dict()))
        envs.call(method, 9)
        for runner in (envs, other):
            assert runner.load_state_dict(state).obs[:, 0, SPEED].tolist() == [7, 0]
            lose(runner)
            assert speeds(runner) == [7, 0]


def test_a_trace_has_them_and_so_needs_trust(tmp_path):
    with make(Geared, 1, workers=0, journal=True) as envs:
        envs.call("set_speed", 7)
        envs.reset()
        envs.save_trace(tmp_path / "trace.json", 0)
    with pytest.raises(vecenv.ConfigError, match="would call the game's method 'set_speed'"):
        vecenv.replay(tmp_path / "trace.json", Geared)
    (batch,) = vecenv.replay(tmp_path / "trace.json", Geared, trust=True)
    assert batch.obs[0, 0, SPEED] == 7


class Level(float, enum.Enum):
    HARD = 7.0


@pytest.mark.parametrize("journal", [False, True])
@pytest.mark.parametrize(
    ("give", "named", "column"),
    [
        (lambda envs: envs.set_options({"level": Level.HARD}), "option 'level'.*set_opt", LEVEL),
        (lambda envs: envs.set_attr("speed", Level.HARD), "attribute 'speed'.*set_attr", SPEED),
        (lambda envs: envs.call("set_speed", Level.HARD), r"call of 'set_speed'.*call\(", SPEED),
    ],
)
def test_what_is_no_plain_data_must_be_given_again_before_loading(give, named, column, journal):
    with make(Geared, 2, workers=0, journal=journal) as envs:
        give(envs)
        envs.reset()
        step(envs)
        state = json.loads(json.dumps(envs.state_dict()))
    with make(Geared, 2, workers=0, journal=journal) as envs:
        envs.reset()
        with pytest.raises(vecenv.ConfigError, match=named):
            envs.load_state_dict(state)
        assert step(envs).obs[0, 0, T] == 1 and envs.stats.summary()["steps"] == 2
        give(envs)
        assert (envs.load_state_dict(state).obs[..., column] == 7).all()
        assert all((step(envs).obs[..., column] == 7).all() for _ in range(9))


@pytest.mark.parametrize("settings", [{}, {"journal": True}, {"standby": 1}], ids=str)
@pytest.mark.parametrize("when", ["after the row", "before the row"])
@pytest.mark.parametrize("autoreset", MODES)
def test_the_episode_after_a_fault_has_the_latest_settings(autoreset, when, settings):
    def change():
        envs.set_options({"level": 5})
        envs.call("set_speed", 7)

    with make(Geared, 1, autoreset=autoreset, **settings) as envs:
        envs.reset()
        kill_worker(envs)
        if when == "before the row" or autoreset == "same_step":
            change()
        batch = step(envs)
        assert batch.faulted[0]
        if autoreset != "same_step":
            change()
            batch = step(envs) if autoreset == "next_step" else envs.reset()
        assert batch.obs[0, 0, [T, LEVEL, SPEED]].tolist() == [0, 5, 7]
        assert [step(envs) for _ in range(4)][-1].episodes[0].index == 1


@pytest.mark.parametrize("autoreset", ["next_step", "disabled"])
def test_a_checkpoint_straight_after_a_fault_has_the_latest_settings(autoreset):
    with make(Geared, 1, autoreset=autoreset, journal=True) as envs:
        envs.reset()
        kill_worker(envs)
        assert step(envs).faulted[0]
        envs.set_options({"level": 5})
        envs.call("set_speed", 7)
        batch = envs.load_state_dict(envs.state_dict())
        assert batch.obs[0, 0, [T, LEVEL, SPEED]].tolist() == [0, 5, 7]
        step(envs)
        assert envs.load_state_dict(envs.state_dict()).obs[0, 0, T] == 1


@pytest.mark.parametrize("name", ["set_speed()", 3])
def test_names_that_no_game_has_are_refused(name):
    with make(Geared, 1, workers=0) as envs:
        for request in (envs.call, envs.get_attr, lambda name: envs.set_attr(name, 1)):
            with pytest.raises(vecenv.ConfigError, match="cannot be the name"):
                request(name)


class GearedClocks(Clocks):
    speed = calls = 0

    def set_speed(self, speed):
        self.speed, self.calls = speed, self.calls + 1


def test_a_setting_for_part_of_a_batched_game_is_an_error():
    with make(GearedClocks, 4, workers=2) as envs:
        with pytest.raises(vecenv.ConfigError, match="would reach all of the envs 2 to 3"):
            envs.set_attr("speed", 1, [0, 1, 2])
        assert envs.get_attr("speed") == [0] * 4
        envs.set_attr("speed", 2, [2, 3])
        assert envs.get_attr("speed") == [0, 0, 2, 2]
        with pytest.raises(vecenv.ConfigError, match="has reached all of the envs 0 to 1"):
            envs.call("set_speed", 3, env_ids=0)


def test_a_new_batched_game_gets_each_call_once():
    with make(GearedClocks, 3, workers=1) as envs:
        envs.reset()
        envs.call("set_speed", 7)
        os.kill(*pids(envs, "worker"), signal.SIGKILL)
        assert step(envs).faulted.all()
        assert (envs.get_attr("speed"), envs.get_attr("calls")) == ([7] * 3, [1] * 3)


def poles(mode, num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs, mode)


def pushed(envs):
    """Which carts a push moves."""
    speed = envs.reset().obs[:, 0, 1]
    return (envs.step(np.ones((envs.num_envs, 1), int)).obs[:, 0, 1] > speed + 0.1).tolist()


@pytest.mark.parametrize("game_kwargs", [None, [{}, {}, {}]])
def test_each_game_in_a_sync_vector_env_is_reached_by_itself(game_kwargs):
    game, lose = functools.partial(poles, "sync"), Inject("lose", step=1, env_ids=1, once=True)
    with make(game, 3, lose, workers=0, game_kwargs=game_kwargs, autoreset="next_step") as envs:
        envs.set_attr("force_mag", 0.0, 1)
        pushed(envs)
        assert envs.stats.summary(1)["faults"] == 1
        assert envs.get_attr("force_mag") == [10, 0, 10] and pushed(envs) == [True, False, True]


def test_the_games_in_an_async_vector_env_are_reached_together():
    with make(functools.partial(poles, "async"), 2, workers=1, autoreset="next_step") as envs:
        with pytest.raises(vecenv.ConfigError, match="would reach all"):
            envs.set_attr("force_mag", 0.0, 1)
        with pytest.raises(vecenv.GameError, match="AttributeError"):
            envs.get_attr("nothing")
        envs.set_attr("force_mag", 0.0)
        assert pushed(envs) == [False, False]
        first, second = envs.get_attr("state")
        assert (first != second).any() and envs.call("get_wrapper_attr", "force_mag") == [0, 0]


class Forgetful(Clock):
    """Keeps its last seed, as a game does that passes it to a program at each reset."""

    spec = dataclasses.replace(Clock.spec, seed_every_reset=True)


@pytest.mark.parametrize("settings", [{"workers": 0}, {"standby": 1}], ids=str)
@pytest.mark.parametrize("autoreset", MODES)
def test_a_game_that_asks_for_it_gets_a_journals_seed_at_every_reset(autoreset, settings):
    def seeds(game, **more):
        found = []
        with make(functools.partial(game, 1), 2, autoreset=autoreset, **more) as envs:
            batch = envs.reset()
            while len(found) < 10:
                waits = autoreset == "disabled" and batch.done.any()
                batch = envs.reset() if waits else step(envs)
                found += [(x.seed, batch.final_obs[x.env, 0, SEED]) for x in batch.episodes]
        return found

    found = seeds(Forgetful, **settings)
    assert found == seeds(Clock, workers=0, journal=True) and len(set(found)) == 10


class Mapped(Geared):
    """Needs its options, and reads its speed from a file, but only once it has been reset."""

    def reset(self, seed, options):
        self.map = options["map"]
        return super().reset(seed, options)

    def load(self, path):
        self.speed = int(path.read_text()) + 0 * self.map


@pytest.mark.parametrize("standby", [0, 1])
def test_a_setting_that_has_gone_stale_is_an_error_until_it_is_replaced(standby, tmp_path):
    (old := tmp_path / "old").write_text("7")
    (new := tmp_path / "new").write_text("8")
    with make(Mapped, 1, standby=standby) as envs:
        envs.reset(options={"map": 1})
        envs.call("load", old)
        envs.set_attr("label", None)
        kill_worker(envs)
        assert speeds(envs, 13) == [7]
        old.unlink()
        kill_worker(envs)
        for _ in range(2):
            with pytest.raises(vecenv.GameError, match=r"FileNotFound.*the call of 'load'; give"):
                for _ in range(3):
                    assert envs.reset().obs[0, 0, SPEED] == 7
        envs.call("load", new)
        assert [envs.reset().obs[0, 0, SPEED] for _ in range(4)] == [8] * 4


def test_a_batched_game_that_needs_a_reset_first_gets_its_setting_too():
    class Late(GearedClocks):
        def reset(self, rows, seeds, options):
            self.is_ready = True
            super().reset(rows, seeds, options)

        def set_speed(self, speed):
            self.speed = speed * self.is_ready

    with make(Late, 3, workers=1) as envs:
        envs.reset()
        envs.call("set_speed", 7)
        kill_worker(envs)
        assert step(envs).faulted.all() and envs.get_attr("speed") == [7] * 3


def test_a_fault_names_a_call_that_one_with_another_key_has_displaced():
    with make(Geared, 1, workers=0) as envs:
        envs.reset()
        envs.call("__setattr__", "speed", 3)
        envs.call("__setattr__", "length", 4)
        lose(envs)
        assert "calls of __setattr__() are not repeated" in step(envs).infos[0]["fault"]


def test_a_state_is_refused_where_one_envs_setting_would_reach_others():
    with make(GearedClocks, 4, workers=2) as envs, make(GearedClocks, 4, workers=0) as other:
        envs.set_attr("speed", 2, [2, 3])
        envs.load_state_dict(state := envs.state_dict())
        with pytest.raises(vecenv.ConfigError, match="'speed' of the state would reach all"):
            other.load_state_dict(state)
        assert other.get_attr("speed") == [0] * 4


def test_an_adapters_call_is_checked_and_copied_too():
    with make(Geared, 1, workers=0) as envs:
        adapter = vecenv.adapters.gymnasium.wrap(envs)
        adapter.reset()
        with pytest.raises(vecenv.ConfigError, match="cannot be the name"):
            adapter.call("set_speed()")
        adapter.call("set_speed", speed := np.array(7))
        speed += 1
        lose(envs)
        assert speeds(envs) == [7]


def test_a_generator_for_one_env_arrives_as_it_is():
    with make(Geared, 2) as envs:
        envs.set_attr("luck", np.random.default_rng(5), 1)
        assert envs.get_attr("luck", 1)[0].random() == np.random.default_rng(5).random()

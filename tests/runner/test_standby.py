"""Standby games. The conformance suite has the ordinary case, for every back end."""

import collections
import random
import signal
import time

import numpy as np
import pytest
from conformance import assert_same, contents, play
from fault_games import EPISODE, LEVEL, SEED, SPEED, Clock, T, note, noted, step
from games import Bounded, Counter, Letters
from making import make
from processes import kill, until

import vecenv
from vecenv import ConfigError, GameError, GameFault, RestartLimitError
from vecenv.faults import Inject
from vecenv.rollout import Collector
from vecenv.supervisor.usage import is_stopped

MODES = ["same_step", "next_step", "disabled"]


def first_frames(envs, episodes):
    """Env 0's, from a reset on, in a game of one step."""
    rollout = Collector(envs, envs.sample_actions).collect(episodes)
    assert rollout.done.all() and not rollout.faulted.any()
    return rollout.obs[:, 0, 0].astype(int)


def short(**settings):
    return make(lambda: Clock(length=1), 1, **{"standby": 1, **settings})


def standbys(envs, kind="worker"):
    return [info for info in envs.processes() if info.standby and info.kind == kind]


@pytest.mark.parametrize("autoreset", MODES)
def test_instances_take_turns_each_with_a_stream_of_its_own(autoreset):
    with short(standby=2, seed=[5], autoreset=autoreset) as envs:
        seen = first_frames(envs, 7)
        assert envs.stats.summary()["episodes"] == envs.stats.summary()["battles_won"] == 7
        assert [episode.env for episode in envs.stats.episodes] == [0] * 7
    seeds = seen[:, SEED].tolist()
    assert seeds[0] == 5 and len(set(seeds)) == 3 and seeds == (seeds[:3] * 3)[:7]
    assert seen[:, EPISODE].tolist() == [1, 1, 1, 2, 2, 2, 3]


@pytest.mark.parametrize("autoreset", MODES)
@pytest.mark.parametrize("game", [Counter, Letters])
def test_an_episode_looks_as_it_does_without_a_standby(game, autoreset):
    def played(standby):
        settings = {"standby": standby, "autoreset": autoreset, "infos": "all"}
        with make(game, 2, **settings) as envs:
            batches = play(envs, 3)
        shown = [repr(contents(batch)) + repr(batch.reset_infos) for batch in batches]
        return shown, batches[-1]

    (plain, last), (swapped, other) = played(0), played(1)
    assert plain[:3] == swapped[:3] and other.done.all()
    if autoreset != "same_step" or game is Letters:  # whose episodes are all alike
        assert plain[3] == swapped[3]
    assert repr((last.final_obs, last.infos)) == repr((other.final_obs, other.infos))


@pytest.mark.parametrize("recycle", [None, 2])
def test_values_do_not_depend_on_timing(recycle):
    class Dawdler(Counter):
        level = speed = 0

        def reset(self, seed=None, options=None):
            time.sleep(random.SystemRandom().random() * self.pause_s)
            return super().reset(seed, options)

    def played(pause_s, workers):
        Dawdler.pause_s, luck, seen = pause_s, random.Random(0), []
        with make(Dawdler, 2, standby=2, workers=workers, recycle_after_episodes=recycle) as envs:
            envs.reset()
            for _ in range(60):
                choice = luck.random()
                if choice < 0.15:
                    envs.set_attr("speed", choice, luck.randrange(2))
                elif choice < 0.25:
                    options = luck.choice([None, {"level": luck.randrange(2)}])
                    envs.reset(luck.choice([None, None, 3]), options, luck.randrange(2))
                seen.append(contents(envs.step(envs.sample_actions(envs.observe()))))
        return seen

    assert_same(played(0.02, 1), played(0, 6))


def test_a_seeded_reset_begins_the_same_turns_again():
    with short(standby=2) as envs:
        runs = []
        for steps in (4, 5, 4):
            envs.reset(seed=1)
            runs.append([step(envs).obs[0, 0, SEED] for _ in range(steps)][:4])
        assert runs[0] == runs[1] == runs[2] and len(set(runs[0])) == 3


def test_a_reset_that_computes_holds_up_no_step(tmp_path):
    class Busy(Clock):
        def reset(self, seed, options):
            while self.episode and not (tmp_path / "go").exists():
                note(tmp_path, "resetting")
            return super().reset(seed, options)

    with make(lambda: Busy(length=2 + 50 * vecenv.current_env_id()), workers=1, standby=1) as envs:
        envs.reset()
        assert [step(envs).done[0] for _ in range(2)] == [False, True]
        until((tmp_path / "resetting").exists)
        assert step(envs).obs[:, 0, T].tolist() == [1, 3]
        envs.step_async([[0, 0], [0, 0]])  # this one needs the instance that is still resetting
        assert envs.recv().env_ids.tolist() == [1] and not len(envs.recv(timeout_s=0.05))
        (tmp_path / "go").touch()
        assert envs.recv().obs[0, 0, [EPISODE, T]].tolist() == [2, 0]


def test_no_episode_is_played_under_older_attributes_or_options():
    class Prepared(Clock):
        def reset(self, seed, options):
            self.at_reset = self.speed
            return super().reset(seed, options)

    with make(lambda: Prepared(length=1), 1, standby=2) as envs:
        envs.reset(options={"level": 1})
        for speed in (3, 4):
            envs.set_attr("speed", speed)
            assert [step(envs).obs[0, 0, SPEED] for _ in range(4)] == [speed] * 4
            assert envs.get_attr("at_reset") == [speed]
        assert envs.reset(options={"level": 2}).obs[0, 0, LEVEL] == 2
        assert [step(envs).obs[0, 0, LEVEL] for _ in range(4)] == [2] * 4


def test_options_that_have_been_cleared_reach_no_later_episode():
    with short() as envs:
        assert envs.reset(options={"level": 1}).obs[0, 0, LEVEL] == 1
        envs.set_options(None)
        assert [step(envs).obs[0, 0, LEVEL] for _ in range(3)] == [0] * 3


def test_equal_options_and_frequent_changes_waste_few_resets():
    with make(lambda: Clock(length=20), 1, standby=1) as envs:
        episodes = [envs.reset(options={"level": 1}).obs[0, 0, EPISODE] for _ in range(4)]
        assert episodes == [1, 1, 2, 2]
        for speed in range(20):
            envs.set_attr("speed", speed)
            batch = step(envs)
        assert batch.done[0] and batch.obs[0, 0, [EPISODE, SPEED]].tolist() == [5, 19]


def test_calls_reach_the_game_that_is_shown():
    with short(autoreset="next_step", seed=[5]) as envs:
        envs.reset()
        assert step(envs).done[0] and envs.get_attr("seed") == [5] and envs.get_attr("t") == [1]
        shown = step(envs).obs[0, 0, SEED]
        assert np.float32(envs.get_attr("seed")[0]) == np.float32(shown) != 5


def test_games_know_their_env_and_have_their_own_bounds_and_processes():
    with make(Bounded, 2, standby=1, max_episode_steps=1) as envs:
        play(envs, 1)
        assert (envs.sample_actions() // 10).tolist() == [[0], [1]]
        found = [(info.env_ids, info.standby) for info in envs.processes()]
    assert found == [((0,), True), ((0,), False), ((1,), True), ((1,), False)]


@pytest.mark.parametrize("autoreset", MODES)
@pytest.mark.parametrize("kind", ["lose", "crash"])
def test_a_playing_game_that_faults_is_replaced_without_waiting(kind, autoreset, tmp_path):
    def build():
        note(tmp_path, "built")
        until(lambda: len(noted(tmp_path, "built")) < 5 or (tmp_path / "go").exists())
        return Clock(length=3)

    fault = Inject(kind, step=2, env_ids=1, once=True)
    with make(build, 2, fault, standby=1, autoreset=autoreset) as envs:
        collector = Collector(envs, envs.sample_actions)
        rollout = collector.collect(4)
        assert rollout.faulted.T.tolist() == [[False] * 4, [False, True, False, False]]
        assert rollout.obs[:, 1, 0, T].tolist() == [0, 1, 0, 1]
        (tmp_path / "go").touch()
        later = collector.collect(6)
    assert not later.faulted.any()
    assert len({*rollout.obs[:, 1, 0, SEED], *later.obs[:, 1, 0, SEED]}) == 3


@pytest.mark.parametrize(
    ("kind", "blow"),
    [("worker", signal.SIGKILL), ("game", signal.SIGKILL), ("game", signal.SIGSTOP)],
)
def test_a_standby_that_fails_just_before_its_turn_costs_no_episode(kind, blow):
    with make("mock:footsies", 1, standby=1, max_episode_steps=2) as envs:
        play(envs, 1)
        ports = [info.ports for info in envs.processes() if info.kind == "game"]
        assert len(set(ports)) == 2
        (victim,) = standbys(envs, kind)
        kill(victim.pid, blow)
        until(lambda: blow == signal.SIGKILL or is_stopped(victim.pid))
        assert not any(envs.step(envs.sample_actions()).faulted.any() for _ in range(5))
        assert envs.stats.summary()["episodes"] == 3
        (fault,) = envs.stats.faults
        assert fault.env == 0 and fault.cause.startswith("a standby game")
        assert sorted(info.restarts for info in envs.processes() if info.kind == "game") == [0, 1]


def test_a_dead_standby_is_replaced_while_the_env_plays_on():
    with make(lambda: Clock(length=10**9), 1, standby=1) as envs:
        envs.reset()
        (victim,) = standbys(envs)
        kill(victim.pid)

        def is_replaced():
            assert not step(envs).done[0]
            return [info.restarts for info in standbys(envs) if info.state == "running"] == [1]

        until(is_replaced)


@pytest.mark.parametrize("in_its_turn", [False, True])
def test_a_standby_that_is_never_ready_spends_its_budget(tmp_path, in_its_turn):
    class Unready(Clock):
        def reset(self, seed, options):
            if seed != 5:
                until(lambda: (tmp_path / "stepped").exists() or not in_its_turn)
                raise GameFault("never")
            return super().reset(seed, options)

        def step(self, actions):
            (tmp_path / "stepped").touch()
            return super().step(actions)

    with make(lambda: Unready(length=1), 1, standby=1, seed=[5], max_restarts=1) as envs:
        with pytest.raises(RestartLimitError, match=r"env 0 .*standby.*never"):
            play(envs, 1)
        assert envs.closed


def test_refused_options_and_arguments_leave_the_runner_usable():
    with short() as envs:
        with pytest.raises(GameError, match="cannot be sent"):
            envs.call("run", (number for number in [1]))
        with pytest.raises(GameError, match="does not fit"):
            envs.reset(options={"level": "high"})
        assert not first_frames(envs, 3)[:, LEVEL].any()


def test_worn_games_are_recycled_in_the_background():
    with short(recycle_after_episodes=2) as envs:
        seen = first_frames(envs, 8)
        assert not envs.stats.faults
    assert seen[:, EPISODE].tolist() == [1, 1, 2, 2] * 2
    assert set(collections.Counter(seen[:, SEED].tolist()).values()) == {2}


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        (Clock, {"workers": 0}, "need workers above 0"),
        (Clock, {"standby": -1}, "standby must be"),
        (Clock, {"standby": 5000}, "past vecenv's limit"),
        ("mpe:simple_spread", {"num_envs": 1000}, "a batched game .* cannot have standby"),
    ],
)
def test_where_it_cannot_work_it_is_refused(game, settings, message):
    with pytest.raises(ConfigError, match=message):
        vecenv.make(game, **{"standby": 1, "start_method": "fork", **settings})


def test_a_call_waits_while_the_playing_game_is_built_again(tmp_path):
    def build():
        assert not (tmp_path / "broken").exists(), "no licence"
        return Clock()

    with make(build, 1, standby=1) as envs:
        envs.set_attr("speed", 7)
        envs.reset()
        (tmp_path / "broken").touch()
        kill(standbys(envs)[0].pid)
        for ask in (envs.reset, lambda: envs.get_attr("speed")):
            with pytest.raises(GameError, match="no licence"):
                ask()
        (tmp_path / "broken").unlink()
        assert envs.get_attr("speed") == [7]
        assert [envs.reset().obs[0, 0, SPEED] for _ in range(2)] == [7, 7]


def test_recycling_gives_new_streams_after_a_seeded_evaluation():
    with short(recycle_after_episodes=1) as envs:
        before = first_frames(envs, 4)[:, SEED]
        vecenv.evaluate(envs, envs.sample_actions, 1, seed=1)
        assert envs.observe().obs[0, 0, SEED] not in before

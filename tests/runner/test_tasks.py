"""Options, tags and `game_kwargs` for each env."""

import json
import os

import numpy as np
import pytest
from journal_games import MODES, Walk, kill_worker, play
from making import make

import vecenv
from vecenv import arguments as limits
from vecenv.rollout import Collector

HOSTS = [{"workers": 0}, {"workers": 2}, {"standby": 1}, {"workers": 1, "on_fault": "resume"}]


def starts(envs, batch, steps):
    """For each env, the option `start` of every episode that begins."""
    found = [[] for _ in range(envs.num_envs)]

    def note(batch):
        for env, (step, place, _) in zip(batch.env_ids, batch.obs[:, 0], strict=True):
            found[env] += [int(place)] * int(step == 0)

    for _ in range(steps):
        if envs.autoreset.value == "disabled" and batch.done.any():
            note(envs.reset(env_ids=batch.done))
        note(batch := envs.step(np.zeros((envs.num_envs, 2), int)))
    return found


@pytest.mark.parametrize("hosts", HOSTS, ids=str)
@pytest.mark.parametrize("autoreset", MODES)
def test_options_reach_the_next_resets_and_cut_no_episode(autoreset, hosts):
    with make(Walk, autoreset=autoreset, **hosts) as envs:
        envs.reset(options={"start": 10})
        before = envs.step([[0, 0]] * 2)
        options = {"start": 50}
        envs.set_options(options, env_ids=1)
        options["start"] = 99
        after = envs.step([[0, 0]] * 2)
        assert after.obs[:, 0, 0].tolist() == [2, 2] and (after.obs - before.obs).max() <= 1
        assert list(map(set, starts(envs, after, 25))) == [{10}, {50}]
        envs.set_options(None)
        assert envs.reset().obs[:, 0, 1].max() < 1


@pytest.mark.parametrize("on_fault", ["cut", "resume"])
def test_options_outlive_a_worker(on_fault):
    with make(Walk, workers=1, on_fault=on_fault) as envs:
        batch = envs.reset()
        envs.set_options({"start": 50}, 0)
        kill_worker(envs)
        assert list(map(set, starts(envs, batch, 25))) == [{50}, {0}]


def fifty_but_in(pid):
    assert os.getpid() != pid, "on cue"
    return 50


def test_an_env_that_has_taken_its_options_keeps_them_when_another_fails():
    class Fussy:
        def __reduce__(self):
            return fifty_but_in, (worker,)

        def __deepcopy__(self, memo):
            return self

    with make(Walk, journal=True) as envs:
        envs.reset()
        worker = envs.processes()[1].pid
        with pytest.raises(vecenv.GameError, match="env 1"):
            envs.set_options({"start": Fussy()})
        assert envs.reset().obs[:, 0, 1].astype(int).tolist() == [50, 0]


def test_options_and_tags_may_come_before_the_first_reset_and_are_in_a_checkpoint():
    with make(Walk, workers=0, journal=True) as envs, make(Walk, workers=0, journal=True) as other:
        envs.set_options({"start": 20})
        envs.set_tag("early")
        batch = envs.reset()
        assert batch.obs[:, 0, 1].min() >= 20
        play(envs, batch, 12)
        envs.set_options({"start": 50}, 0)
        envs.set_tag("late", 0)
        loaded = other.load_state_dict(json.loads(json.dumps(envs.state_dict())))
        assert starts(other, loaded, 20) == starts(envs, loaded, 20)
        assert other.stats.by_tag() == envs.stats.by_tag()
        assert other.stats.by_tag()["late"]["mean_return"] > 150


def test_a_tag_names_the_episode_under_way_and_those_after_it():
    with make(Walk, 3, workers=0) as envs:
        batch = play(envs, envs.reset(), 2)[1]
        envs.set_tag("a", [0, 1])
        batch = play(envs, batch, 20)[1]
        before = len(envs.stats.episodes)
        envs.set_tag(np.str_("b"), 1)
        envs.set_tag(None, 0)
        play(envs, batch, 20)
        episodes, by_tag = list(envs.stats.episodes), envs.stats.by_tag()
    assert {(each.env, each.tag) for each in episodes[:before]} == {(0, "a"), (1, "a"), (2, None)}
    assert {(each.env, each.tag) for each in episodes[before:]} == {(0, None), (1, "b"), (2, None)}
    assert list(by_tag) == ["a", "b"]
    for tag, summary in by_tag.items():
        own = [each for each in episodes if each.tag == tag]
        assert (summary["episodes"], summary["steps"]) == (len(own), sum(e.length for e in own))
        assert summary["battles_won"] == sum(each.outcome is vecenv.Outcome.WIN for each in own)
        assert summary["mean_return"] == pytest.approx(np.mean([each.returns for each in own]))


@pytest.mark.parametrize("pace", [{}, {"overlap": True}, {"first_ready": True}], ids=str)
@pytest.mark.parametrize("autoreset", MODES)
def test_a_collectors_hook_can_choose_each_episodes_level_and_tag(autoreset, pace, tmp_path):
    def on_reset(env_ids):
        for env in env_ids:
            envs.set_tag(str(upcoming[env]), env)
            upcoming[env] += 100
            envs.set_options({"start": upcoming[env]}, env)

    upcoming = [0, 0]
    with make(Walk, workers=0, autoreset=autoreset, journal=True) as envs:
        episodes = (
            Collector(envs, envs.sample_actions, on_reset=on_reset, **pace).collect(30).episodes
        )
        envs.save_trace(tmp_path / "of a rollout.json", episodes[0])
    levels = [int(round(each.returns[0] / each.length, -2)) for each in episodes]
    assert [int(each.tag) for each in episodes] == levels and max(levels) >= 200


def test_a_hook_is_told_to_keep_to_its_own_envs():
    with (
        make(Walk, workers=0) as envs,
        pytest.raises(vecenv.AlreadySteppingError, match="on_reset may"),
    ):
        Collector(
            envs, envs.sample_actions, overlap=True, on_reset=lambda _: envs.set_tag("a")
        ).collect(2)


def test_a_fault_counts_under_its_envs_tag():
    with make(Walk, workers=2) as envs:
        envs.set_tag("struck", 0)
        envs.set_tag("spared", 1)
        batch = envs.reset()
        kill_worker(envs)
        play(envs, batch, 2)
        assert [each["faults"] for each in envs.stats.by_tag().values()] == [1, 0]


def test_bad_options_and_tags_are_refused():
    with make(Walk, workers=0) as envs:
        with pytest.raises(vecenv.ConfigError, match="options must be a dict"):
            envs.set_options([{}, {}])
        for tag in (3, "", "two\nlines", "x" * 101):
            with pytest.raises(vecenv.ConfigError, match="1 to 100 printable"):
                envs.set_tag(tag)
        for number in range(limits.MOST_TAGS):
            envs.set_tag(str(number))
        with pytest.raises(vecenv.ConfigError, match="1,000 tags at most"):
            envs.set_tag("one more")
        envs.set_tag("0")
        envs.reset()
        envs.send([[0, 0]], [0])
        with pytest.raises(vecenv.AlreadySteppingError):
            envs.set_options({}, 0)


@pytest.mark.parametrize("hosts", HOSTS[:3], ids=str)
def test_each_env_gets_its_own_game_kwargs(hosts):
    kwargs = [{"max_episode_steps": limit} for limit in (2, 3, 4)]
    with make("gym:CartPole-v1", 1, game_kwargs=kwargs, **hosts) as envs:
        envs.reset()
        for _ in range(12):
            envs.step(envs.sample_actions())
        assert [each["mean_length"] for each in envs.stats.per_env()] == [2, 3, 4]


def test_each_env_of_a_batched_game_gets_its_own_game_kwargs():
    with make("mpe:simple", game_kwargs=[{"max_cycles": 2}, {"max_cycles": 3}], workers=0) as envs:
        envs.reset()
        for _ in range(6):
            envs.step(envs.sample_actions())
        assert [each["episodes"] for each in envs.stats.per_env()] == [3, 2]


@pytest.mark.parametrize(
    ("game", "num_envs", "kwargs", "message"),
    [
        (Walk, 3, [{}, {}], "2 dicts of game_kwargs with num_envs=3"),
        ([Walk] * 3, 1, [{}, {}], "2 dicts of game_kwargs with num_envs=3"),
        (Walk, 1, [], "0 dicts"),
        (Walk, 2, [{}, "hard"], "game_kwargs must be a dict"),
    ],
)
def test_a_list_of_game_kwargs_must_have_a_dict_for_each_env(game, num_envs, kwargs, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        make(game, num_envs, game_kwargs=kwargs, workers=0)

"""A seed and a number for each episode, and the aids for debugging."""

import dataclasses
import pickle

import numpy as np
import pytest
from journal_games import MODES, GlobalLuck, Trap, Walk, play, run, shown

import vecenv
from vecenv.faults import Inject
from vecenv.spec.seeding import episode_seed


def episodes_of(envs, steps=40, batch=None):
    seen, _ = play(envs, envs.reset() if batch is None else batch, steps)
    return [each for entry in seen if len(entry) == 2 for each, _, _ in entry[1][-1]]


@pytest.mark.parametrize("standby", [0, 1])
@pytest.mark.parametrize("autoreset", MODES)
def test_without_a_journal_only_a_games_first_episode_has_a_seed(autoreset, standby):
    settings = {"autoreset": autoreset, "standby": standby, "start_method": "fork"}
    with vecenv.make(Walk, seed=[7], **settings) as envs:
        episodes = episodes_of(envs)
        assert "resumed" not in envs.stats.summary()
    assert [each.index for each in episodes] == list(range(len(episodes)))
    assert episodes[0].seed == 7
    assert [each.seed is None for each in episodes[:4]] == [False, not standby, True, True]


@pytest.mark.parametrize("autoreset", MODES)
def test_an_episodes_seed_is_all_that_it_takes_to_begin_it_again(autoreset):
    with vecenv.make(Walk, seed=[7], workers=0, journal=True, autoreset=autoreset) as envs:
        episodes = episodes_of(envs)
    assert [(each.index, each.seed) for each in episodes] == [
        (index, episode_seed(7, index)) for index in range(len(episodes))
    ]
    with vecenv.make(Walk, workers=0) as plain:
        for episode in episodes:
            assert episodes_of(plain, 9, plain.reset([episode.seed]))[0].length == episode.length


def test_episode_seeds_do_not_repeat_and_fit_an_int():
    seeds = [episode_seed(first, n) for first in (0, 1, 2, 2**31, 2**70) for n in range(1, 2000)]
    assert len(set(seeds)) == len(seeds) and all(0 <= seed < 2**31 for seed in seeds)
    assert 0.45 < np.mean([seed % 2 for seed in seeds]) < 0.55
    assert episode_seed(episode_seed(9, 40), 2) == episode_seed(9, 42)
    assert [episode_seed(7, n) for n in range(3)] == [
        7,
        946710867,
        1875718399,
    ]  # stored states count on these


def test_index_and_seed_are_part_of_an_episode():
    with vecenv.make(Walk, workers=0, journal=True) as envs:
        episode = episodes_of(envs)[2]
    assert pickle.loads(pickle.dumps(episode)) == episode != dataclasses.replace(episode, index=3)
    tagged = dataclasses.asdict(dataclasses.replace(episode, tag="easy"))
    assert (tagged["index"], tagged["seed"], tagged["tag"]) == (2, episode.seed, "easy")


@pytest.mark.parametrize("autoreset", MODES)
def test_values_depend_on_neither_workers_nor_standbys(autoreset):
    def meddle(envs, step):
        if step == 11:
            envs.set_attr("bonus", 2.0, [1, 2])
        if step == 20:
            envs.reset(options={"start": 4}, env_ids=[0, 1])
        if step == 31:
            envs.reset(seed=[3], env_ids=[2])

    expected = run(Walk, 3, 45, meddle, journal=True, workers=0, autoreset=autoreset)
    for settings in ({"workers": 2}, {"standby": 1}, {"standby": 2}, {"recycle_after_episodes": 2}):
        assert run(Walk, 3, 45, meddle, journal=True, autoreset=autoreset, **settings) == expected


def test_a_game_with_a_worker_to_itself_has_the_global_generators_seeded_for_each_episode():
    assert run(GlobalLuck, 2, workers=2, journal=True) == run(
        GlobalLuck, 2, standby=1, journal=True
    )


def test_a_cut_episode_uses_up_its_number():
    lose = Inject("lose", episode=2, step=2, once=True)
    with vecenv.make(Walk, seed=[7], workers=0, journal=True, transforms=[lose]) as envs:
        episodes = episodes_of(envs)[:3]
    assert [(e.index, e.seed) for e in episodes] == [(n, episode_seed(7, n)) for n in (0, 2, 3)]


def test_a_seed_that_breaks_the_reset_is_not_given_again():
    with vecenv.make(Trap, seed=[7], workers=0, journal=True, game_kwargs={"bad_seed": 7}) as envs:
        with pytest.raises(vecenv.GameError, match="trapped"):
            envs.reset()
        assert episodes_of(envs)[0].index == 1


def test_training_goes_on_with_its_own_episodes_after_a_seeded_evaluation():
    with vecenv.make(Walk, seed=[7], workers=0, journal=True) as envs:
        before = episodes_of(envs, 20)
        vecenv.evaluate(envs, envs.sample_actions, 2, seed=1)
        after = episodes_of(envs, 20, envs.observe())
    assert after[0].index == before[-1].index + 2
    assert after[0].seed == episode_seed(7, after[0].index)


@pytest.mark.parametrize("length", [7, 90])  # the steps of the longer do not fit the journal's ring
def test_many_envs_that_step_apart_are_all_replayed(tmp_path, length):
    settings = {"workers": 0, "seed": 0, "journal": True, "game_kwargs": {"max_cycles": length}}
    luck, episodes = np.random.default_rng(0), []
    with vecenv.make("mpe:simple_spread", 20, **settings) as envs:
        envs.reset()
        for _ in range(150):
            ids = np.flatnonzero(luck.random(20) < 0.8)
            envs.send(luck.integers(5, size=(len(ids), 3)), ids)
            episodes += envs.recv(env_ids=ids).episodes
        for episode in (episodes[0], episodes[-1]):
            envs.save_trace(tmp_path / "trace.json", episode)
            *_, last = vecenv.replay(tmp_path / "trace.json")
            assert last.episodes[0].returns == episode.returns
        shown_last, state = envs.observe().state, envs.state_dict()
    with vecenv.make("mpe:simple_spread", 20, **settings) as envs:
        np.testing.assert_array_equal(envs.load_state_dict(state).state, shown_last)


def test_a_seeded_reset_begins_the_same_episodes_again():
    with vecenv.make(Walk, 2, workers=0, journal=True) as envs:
        assert play(envs, envs.reset(3), 25)[0] == play(envs, envs.reset(3), 25)[0]
        assert shown(envs.reset()) != shown(envs.reset())


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"journal": 3}, "journal must be True, False or the path"),
        ({"journal": ""}, "journal must be"),
        ({"journal": __file__}, "journal cannot be the folder"),
        ({"on_fault": "retry"}, "on_fault must be one of 'cut', 'resume'"),
    ],
)
def test_bad_settings_are_refused(settings, text):
    with pytest.raises(vecenv.ConfigError, match=text):
        vecenv.make(Walk, workers=0, **settings)


@pytest.mark.parametrize("settings", [{"journal": True}, {"on_fault": "resume"}])
def test_a_game_that_steps_only_whole_batches_is_refused(settings):
    import gymnasium

    def factory(num_envs):
        return gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point")

    with pytest.raises(vecenv.ConfigError, match="no episode of it can be played again by itself"):
        vecenv.make(factory, 2, workers=0, autoreset="next_step", **settings)


class Spoilt(Walk):
    def __init__(self, field, at):
        self.field, self.at = field, at

    def show(self):
        bad = {"obs": [[0, 0, 0], [0, 0, np.nan]], "state": [-np.inf]}
        chosen = {self.field: bad[self.field]} if self.t == self.at else {}
        return super().show()._replace(**chosen)


@pytest.mark.parametrize(
    ("field", "at", "text"),
    [
        ("obs", 0, r"the observation\[2\] of agent 'b' is nan after the reset"),
        ("obs", 2, r"the observation\[2\] of agent 'b' is nan after step 2"),
        ("state", 3, r"the state\[0\] is -inf after step 3"),
    ],
)
def test_check_finite_names_the_value(field, at, text):
    settings = {"game_kwargs": {"field": field, "at": at}, "workers": 1}
    assert run(Spoilt, 1, 4, **settings)
    with pytest.raises(vecenv.GameError, match=text):
        run(Spoilt, 1, 4, check_finite=True, **settings)


def test_in_process_the_games_exception_is_the_cause():
    with pytest.raises(vecenv.GameError) as caught:
        run(Trap, 2, workers=0)
    assert type(caught.value.__cause__) is ZeroDivisionError and caught.value.trace is None
    assert pickle.loads(pickle.dumps(caught.value)).env_id == 1


def test_a_breakpoint_in_a_worker_says_what_to_do(monkeypatch):
    class Paused(Walk):
        def step(self, actions):
            breakpoint()

    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    with pytest.raises(vecenv.GameError, match=r"breakpoint\(\) cannot open .* workers=0"):
        run(Paused, 1, workers=1, start_method="spawn", on_error="restart")

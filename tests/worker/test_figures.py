"""A family's figures, where a game reports them by agent."""

import math

import pytest
from conformance import play
from games import Scripted
from gymnasium.spaces import Discrete

import vecenv
from vecenv.episode_log import EpisodeLog, read_log

TOLL = vecenv.Family("toll", last=["left"], summed=["paid"], outcome="through")


def episode_of(*infos, family=TOLL):
    with vecenv.make(lambda: Scripted([list(infos)]), workers=0, family=family) as envs:
        return play(envs, len(infos))[-1].episodes[0]


def by_agent(key, a, b):
    return {"a": {key: a}, "b": {key: b}}


def test_a_figure_that_every_agent_repeats_counts_once():
    own = {"paid": 2, "left": 7, "through": True}
    episode = episode_of(by_agent("paid", 3, 3.0), {"a": own, "b": own})
    assert (episode.figures, episode.outcome) == ({"paid": 5, "left": 7}, "win")


@pytest.mark.parametrize("other", [1, math.nan])
@pytest.mark.parametrize("key", ["left", "paid", "through"])
def test_a_figure_that_differs_by_agent_is_an_error(key, other):
    with pytest.raises(vecenv.GameError, match=f"'{key}'.* for 'a' but .* for 'b'.* env's info"):
        episode_of(by_agent(key, 0, other))


def test_the_envs_own_figure_settles_it():
    assert episode_of({**by_agent("paid", 1, 5), "paid": 6}).figures == {"paid": 6}


def test_a_repeated_nan_is_no_difference_and_no_loss():
    own = {"left": math.nan, "through": math.nan}
    episode = episode_of({"a": own, "b": own})
    assert math.isnan(episode.figures["left"]) and episode.outcome is None


def test_each_player_of_a_duel_may_have_its_own_result():
    assert episode_of(by_agent("duel_result", 1, -1), family="duel").outcome == "win"
    second_first = {"b": {"duel_result": -1}, "a": {"duel_result": 1}}
    assert episode_of(second_first, family="duel").outcome == "win"


def test_an_event_that_only_some_agents_report_alike_is_an_error():
    class Trio(vecenv.Game):
        spec = vecenv.GameSpec("abc", Discrete(2), Discrete(2))

        def reset(self, seed, options):
            return vecenv.Timestep([0] * 3)

        def step(self, actions):
            return vecenv.Timestep([0] * 3, info={**by_agent("paid", 1, 1), "c": {}})

    with (
        vecenv.make(Trio, workers=0, family=TOLL) as envs,
        pytest.raises(vecenv.GameError, match="missing for 'c'"),
    ):
        play(envs, 1)


def test_no_figure_may_take_a_name_that_a_summary_has():
    with vecenv.make("mock:battle", workers=0, journal=True) as envs:
        result = vecenv.evaluate(envs, envs.sample_actions, 1, return_episodes=True)
        taken = {*result, *envs.stats.summary()} - {*envs.spec.family.figures}
    for key in (*taken, "by_tag", "steps_per_second"):
        with pytest.raises(vecenv.ConfigError, match=repr(key)):
            vecenv.Family("clash", summed=[key])


def test_a_figure_keeps_its_value_in_a_log_whose_records_have_its_name(tmp_path):
    family, script = vecenv.Family("race", last="time"), {"infos": [[{"time": 7}]]}
    with (
        vecenv.make(Scripted, workers=0, family=family, game_kwargs=script) as envs,
        EpisodeLog(envs, tmp_path / "log.jsonl"),
    ):
        play(envs, 1)
    (summary,) = read_log(tmp_path / "log.jsonl", type="summary")
    assert summary["figure_time"] == 7 < summary["time"]

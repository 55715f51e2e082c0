"""A family's figures, where a game reports them by agent."""

import math

import pytest
from conformance import play
from games import Scripted

import vecenv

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


def test_no_figure_may_take_a_name_that_a_summary_has():
    with vecenv.make("mock:battle", workers=0, journal=True) as envs:
        result = vecenv.evaluate(envs, envs.sample_actions, 1, return_episodes=True)
        taken = {*result, *envs.stats.summary()} - {*envs.spec.family.figures}
    for key in (*taken, "by_tag", "steps_per_second", "version", "type", "run", "time"):
        with pytest.raises(vecenv.ConfigError, match=repr(key)):
            vecenv.Family("clash", summed=[key])

"""`check` tells whether a journal can replay a game, and fails none for it."""

import functools
import random

import engines
import pytest
from journal_games import GlobalLuck, OwnMap, SeededOnce, Unrepeatable, Walk

import vecenv


class Hoarder(Walk):
    def reset(self, seed, options):
        self.bonus += 1
        return super().reset(seed, options)


class SeededOnlyOnce(Walk):
    def reset(self, seed, options):
        if seed is not None and hasattr(self, "rng"):
            raise ValueError("it has a seed already")
        return super().reset(seed, options)


class OneGenerator(engines.Engine):
    """Its rows draw their rewards from one stream."""

    def reset(self, rows, seeds, options):
        if seeds[0] is not None:
            self.rng = random.Random(seeds[0])
        return super().reset(rows, seeds, options)

    def step(self, rows, actions):
        infos = super().step(rows, actions)
        self.out.rewards[rows] = [[self.rng.random()] for _ in rows]
        return infos


@pytest.fixture
def check(in_process):
    return functools.partial(vecenv.check, steps=30)


def words_of(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize("game", [Walk, OwnMap, GlobalLuck, engines.Engine, "mpe:simple"])
def test_a_game_that_repeats_can_be_replayed(check, game):
    report = check(game)
    assert (report.sound, report.replayable, report.replay_note) == (True, True, "")
    assert "It can be replayed" in str(report)


@pytest.mark.parametrize(
    ("game", "reason"),
    [
        (SeededOnce, "takes a seed only when it is built"),
        (Hoarder, "keeps something from earlier episodes"),
        (OneGenerator, "rows depend on each other"),
        (functools.partial(engines.Engine, steps_subsets=False), "stepped and reset apart"),
    ],
)
def test_a_game_that_cannot_be_replayed_is_told_why_and_stays_sound(check, game, reason):
    report = check(game)
    assert (report.sound, report.replayable) == (True, False), str(report)
    assert reason in report.replay_note and reason in words_of(report)


def test_fresh_entropy_is_one_finding_and_no_more(check):
    report = check(Unrepeatable)
    assert [finding.kind for finding in report.findings] == ["seed"]
    assert report.replayable is False and "fresh entropy" in report.replay_note


def test_a_game_that_fails_only_with_a_journal_stays_sound(check, caplog):
    report = check(SeededOnlyOnce)
    assert (report.sound, report.replayable) == (True, None) and not caplog.records
    assert "it has a seed already" in report.unchecked[-1]


def test_short_episodes_do_not_make_for_many_resets(check):
    class Counted(Walk):
        resets = 0

        def reset(self, seed, options):
            Counted.resets += seed is not None
            return super().reset(seed, options)

    assert check(Counted, max_episode_steps=1).replayable and Counted.resets < 40

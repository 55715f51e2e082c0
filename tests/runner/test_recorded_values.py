"""Random games and call orders give exactly the recorded values."""

import json
from pathlib import Path

import pytest
from random_play import TOPICS, events
from seen import digest

RECORDED = json.loads((Path(__file__).parents[1] / "data" / "recorded_values.json").read_text())
FEW = 9  # enough for every mode and every way to play, and for two cases with workers
MANY = 21  # few enough to stay far within the time limit on a busy machine


def changed(topic, cases):
    """To see how, compare what random_play.py prints for such a case before and after."""
    return [case for case in cases if digest(events(topic, case)) != RECORDED[topic][case]]


@pytest.mark.parametrize("topic", TOPICS)
def test_the_first_cases_are_as_recorded(topic):
    assert changed(topic, range(FEW)) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topic", "first"),
    [(topic, first) for topic in TOPICS for first in range(FEW, len(RECORDED[topic]), MANY)],
)
def test_the_other_cases_are_as_recorded(topic, first):
    assert changed(topic, range(len(RECORDED[topic]))[first : first + MANY]) == []

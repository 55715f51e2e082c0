"""Random games and call orders give exactly the recorded values."""

import json
from pathlib import Path

import pytest
from random_play import digest

RELEASE = json.loads((Path(__file__).parents[1] / "data" / "release_digests.json").read_text())


@pytest.mark.parametrize("first", range(0, len(RELEASE), 50))
def test_everything_that_a_user_sees_is_as_released(first):
    cases = range(first, first + 50)
    assert [case for case in cases if digest(case) != RELEASE[str(case)]] == []

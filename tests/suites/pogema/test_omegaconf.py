"""The tests of config values again, with OmegaConf's own lists and dicts."""

import json

import pytest
from config_games import Echo
from making import make
from omegaconf import OmegaConf
from test_config_values import *  # noqa: F403


@pytest.fixture
def config():
    return lambda value: OmegaConf.create(value, flags={"allow_objects": True})


def test_interpolations_are_saved_as_their_values(tmp_path):
    whole = OmegaConf.create({"n": 6, "game": {"sizes": ["${n}", 1], "extra": {"more": ["${n}"]}}})
    with make(Echo, 1, game_kwargs=whole.game, journal=True, start_method="spawn") as envs:
        assert envs.reset().obs.item() == 13
        envs.save_trace(tmp_path / "trace.json", 0)
    saved = json.loads((tmp_path / "trace.json").read_text())
    assert saved["game_kwargs"] == {"sizes": [6, 1], "extra": {"more": [6]}}


def test_a_value_with_a_missing_entry_is_left_out_of_a_checkpoint(caplog):
    with make(Echo, 1, workers=0) as envs:
        envs.reset()
        envs.set_attr("unused", OmegaConf.create(["???"]))
        envs.state_dict()
    assert "'unused'" in caplog.text

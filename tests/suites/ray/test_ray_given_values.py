"""What the driver gives its games reaches them on the nodes, or is refused."""

import multiprocessing
import random

import numpy as np
import pytest
from given_games import Shows, first, shown, started

import vecenv

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.timeout(300)]


def test_changed_settings_and_own_streams_reach_the_nodes(monkeypatch):
    monkeypatch.setattr(Shows, "LEVEL", 4, raising=False)
    runs = []
    for settings in ({"workers": 0}, {"backend": "ray"}):
        with started("closure", random.Random(0), random.Random.random, seed=0, **settings) as envs:
            runs.append(shown(envs) + shown(envs, 1))
            assert envs.get_attr("LEVEL") == [4, 4]
    assert runs[0] == runs[1] and len(set(runs[0])) == 4


@pytest.mark.parametrize("route", ["game_kwargs", "set_attr"])
def test_a_read_only_map_is_opened_on_the_nodes_and_other_memory_is_refused(route, tmp_path):
    writer = np.memmap(tmp_path / "table", float, "w+", shape=2)
    reader = np.memmap(tmp_path / "table", float, "r")[1:]
    with started(route, reader, first, backend="ray") as envs:
        writer[1] = 4
        assert shown(envs) == [4, 4]
        with multiprocessing.get_context("spawn").Manager() as manager:
            for given in (writer, multiprocessing.RawArray("d", 1), manager.list([1])):
                with pytest.raises(vecenv.ConfigError, match="shared with another machine"):
                    if route == "set_attr":
                        envs.set_attr("given", given)
                    else:
                        started(route, given, first, backend="ray")

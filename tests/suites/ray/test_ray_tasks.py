"""An actor may host only some of the kinds of env that a runner has joined."""

import pytest
from journal_games import play

import vecenv

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.timeout(300)]


def test_unlike_maps_give_the_local_values():
    def run(**settings):
        maps = [{"map_name": "3m"}, {"map_name": "8m"}]
        with vecenv.make("mock:battle", game_kwargs=maps, pad=True, seed=0, **settings) as envs:
            envs.set_tag("small", 0)
            return play(envs, envs.reset(), 40)[0], envs.stats.by_tag()

    assert run(backend="ray", workers=2) == run(workers=0)

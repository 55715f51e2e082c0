"""Checks that the games at an address play as they do here, in whichever environment runs it."""

import sys

import conformance
from conformance import assert_same, contents
from service_games import SAMPLE

import vecenv

DIARY = "python:service_games.Diary"
GAMES = [conformance.COUNTER, conformance.MIRROR, conformance.UNLIKE, conformance.BATTLE]


def check(address):
    for game in GAMES:
        settings = {"seed": 3, "infos": "all"}
        local = vecenv.make(game, 3, workers=0, **settings)
        with local, vecenv.connect(address, game, 3, **settings) as remote:
            assert remote.spec == local.spec
            assert_same(contents(remote.reset()), contents(local.reset()))
            for _ in range(40):
                actions = local.sample_actions()
                assert_same(contents(remote.step(actions)), contents(local.step(actions)))
            assert remote.stats.summary() == local.stats.summary()
    with vecenv.connect(address, DIARY) as remote:
        assert_same(remote.call("echo", SAMPLE), [SAMPLE])


if __name__ == "__main__":
    check(sys.argv[1])

"""What adapters ask about games crosses the network, and opens nothing that is shut."""

import pytest
from serving import Server

import vecenv
from vecenv.adapters.common.slot_games import SlotGames
from vecenv.adapters.gymnasium import wrap
from vecenv.runner.runner import engine_of
from vecenv.worker.commands import Request, Verb

GAME = "python:adapter_games:Walk"


def test_a_served_game_gives_its_infos_and_tells_about_itself():
    with (
        Server(GAME, "--allow-get", "lock") as server,
        vecenv.connect(server.address, GAME, 2, workers=1) as envs,
    ):
        env, games = wrap(envs), SlotGames(envs)
        assert env.render_mode is None and env.metadata["render_fps"] == 7
        env.reset()
        assert env.step([0, 0])[4]["t"].tolist() == [1, 1]
        assert games.have("lock") and games.are_wrapped(object, [0]) == [False]
        with pytest.raises(vecenv.GameError, match="not allowed"):
            games.have("length")
        engine = engine_of(envs)
        with pytest.raises(vecenv.GameError, match="its games cannot leave it"):
            engine.ask(engine.everyone, Request(Verb.SOURCE))

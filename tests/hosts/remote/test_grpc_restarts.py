"""What must outlast a game's fault does so on a server too."""

import pytest
from journal_games import kill_worker
from serving import Server

import vecenv

WALK, TRAP = "python:journal_games.Walk", "python:journal_games.Trap"


@pytest.fixture(scope="module")
def server():
    with Server(WALK, TRAP, "--allow-call", "set_bonus", "--allow-set", "*") as server:
        yield server


def until_done(envs):
    envs.reset()
    while not (batch := envs.step([[0, 0]])).done[0]:
        pass
    return batch


def test_a_finished_step_is_delivered_though_the_reset_kills_its_worker(server):
    with vecenv.make(WALK, workers=0, seed=0, journal=True) as envs:
        expected = until_done(envs)
        while not (batch := envs.step([[0, 0]])).done[0]:
            pass
    trap = {"kills": True, "bad_seed": batch.episodes[0].seed}
    with vecenv.connect(server.address, TRAP, seed=0, journal=True, game_kwargs=trap) as envs:
        batch = until_done(envs)
        assert envs.stats.summary()["faults"] == 1 and not batch.faulted[0]
    assert (batch.episodes, batch.infos) == (expected.episodes, expected.infos)
    assert (batch.final_obs == expected.final_obs).all()
    assert (batch.rewards == expected.rewards).all()


def test_a_setting_is_repeated_only_where_the_call_is_allowed(server):
    with vecenv.connect(server.address, WALK) as envs:
        envs.reset()
        envs.call("set_bonus", 7)
        kill_worker(envs)
        batch = envs.step([[0, 0]])
        assert batch.faulted[0] and batch.obs[0, 0, 2] == 7
        with vecenv.make(WALK, workers=0) as local:
            local.reset()
            local.call("push", 1)
            with pytest.raises(vecenv.GameError, match="--allow-call push"):
                envs.load_state_dict(local.state_dict())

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


def test_the_server_counts_by_tag_as_the_client_does(server):
    def counts(by_tag):
        return {tag: summary["episodes"] for tag, summary in by_tag.items()}

    with vecenv.connect(server.address, WALK, 4, workers=2, max_episode_steps=1) as envs:
        envs.set_tag("easy", [0, 3])
        envs.set_tag("hard", 2)
        envs.reset()
        envs.step(envs.sample_actions())
        envs.set_tag(None, 0)
        kill_worker(envs)
        for _ in range(3):
            envs.step(envs.sample_actions())
        assert envs.stats.faults
        theirs = server.status()["games"][WALK]["by_tag"]
    assert counts(theirs) == counts(envs.stats.by_tag()) == {"easy": 5, "hard": 4}

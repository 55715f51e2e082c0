"""With a journal, a run outlives its connection and its server, and stays the local run."""

import contextlib
import json

import pytest
from journal_games import MODES, Walk, kill_worker, play, run, whole
from serving import Relay, Server

import vecenv

pytestmark = pytest.mark.slow

WALK = "python:journal_games.Walk"
FLAGS = (WALK, "--allow-call", "push", "--max-workers", 16)
RESUME = {"seed": 5, "on_fault": "resume"}


@pytest.fixture(scope="module")
def server():
    with Server(*FLAGS, "--insecure") as server:
        yield server


def run_at(peer, before_step, steps=24, **settings):
    """As `run`, with two envs."""
    with vecenv.connect(peer.address, WALK, 2, **RESUME, **settings) as envs:
        first = envs.reset()
        seen = [whole(first), *play(envs, first, steps, lambda step: before_step(envs, step))[0]]
        summary = envs.stats.summary()
        return seen, summary, summary.pop("resumed")


@pytest.mark.parametrize(
    ("autoreset", "standby"), [*[(mode, 0) for mode in MODES], ("same_step", 1)]
)
def test_a_lost_connection_changes_nothing(server, autoreset, standby):
    def push(envs, step):
        if step == 2:
            envs.call("push", 0.5)

    def push_and_cut(envs, step):
        push(envs, step)
        if step in (3, 16):
            relay.cut()

    *expected, _ = run(Walk, 2, 24, push, workers=0, autoreset=autoreset, **RESUME)
    with Relay(server.port) as relay:
        got = run_at(relay, push_and_cut, workers=1, autoreset=autoreset, standby=standby)
    assert got == (*expected, 4 * (1 + standby))


def test_a_worker_that_is_killed_on_the_server_changes_nothing(server):
    def kill(envs, step):
        if step == 11:
            kill_worker(envs)

    assert run_at(server, kill, workers=1) == (*run(Walk, 2, 24, workers=0, **RESUME)[:2], 2)


def test_a_step_that_is_lost_on_its_way_counts_once(server):
    with vecenv.make(Walk, 2, workers=0, **RESUME) as envs:
        expected = play(envs, envs.reset(), 12)[0], envs.stats.summary() | {"resumed": 2}
    with (
        Relay(server.port) as relay,
        vecenv.connect(relay.address, WALK, 2, workers=1, **RESUME) as envs,
    ):
        seen, batch = play(envs, envs.reset(), 2)
        actions = envs.sample_actions(batch)
        relay.flowing.clear()
        envs.step_async(actions)
        relay.cut()
        seen.append([actions.tolist(), whole(batch := envs.step_wait())])
        assert (seen + play(envs, batch, 9)[0], envs.stats.summary()) == expected


def test_a_new_server_goes_on_where_a_killed_one_was():
    def replace(envs, step):
        if step == 11:
            old.process.kill()
            old.process.wait()
            stack.enter_context(Server(*FLAGS, port=old.port))

    with Server(*FLAGS) as old, contextlib.ExitStack() as stack:
        got = run_at(old, replace, workers=1)
    assert got == (*run(Walk, 2, 24, workers=0, **RESUME)[:2], 2)


@pytest.mark.parametrize("standby", [0, 1])
def test_a_checkpoint_goes_on_over_another_connection(server, standby):
    with vecenv.make(WALK, 2, workers=0, **RESUME) as envs:
        expected = play(envs, envs.reset(), 24)[0], envs.stats.summary()
    settings = {"workers": 1, "standby": standby, "on_fault": "resume"}
    with vecenv.connect(server.address, WALK, 2, seed=5, **settings) as envs:
        before, last = play(envs, envs.reset(), 11)
        saved = json.dumps(envs.state_dict())
    assert last.obs[:, 0, 0].any()  # in mid-episode
    with vecenv.connect(server.address, WALK, 2, **settings) as envs:
        after = play(envs, envs.load_state_dict(json.loads(saved)), 13)[0]
        assert (before + after, envs.stats.summary()) == expected

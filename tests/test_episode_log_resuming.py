"""A run that is killed and goes on from its checkpoint reads as one that was left alone."""

import contextlib
import functools
import json
import multiprocessing
import os
import signal

import pytest
from making import make

from vecenv.episode_log import EpisodeLog, read_log
from vecenv.faults import Inject
from vecenv.rollout import Collector

battles = functools.partial(make, "mock:battle", workers=0, journal=True, max_episode_steps=3)


def train(path, rounds, state=None, *, loads_first=True, rollouts=False, then=None, **options):
    """Gives the state after each round, by its number."""
    states = {}
    with battles(**options) as envs, contextlib.ExitStack() as stack:
        if state is not None and loads_first:
            envs.load_state_dict(state)
        log = stack.enter_context(EpisodeLog(envs, path))
        if state is not None and not loads_first:
            envs.load_state_dict(state)
        if state is None and not rollouts:
            envs.reset()
        collector = Collector(envs, envs.sample_actions)
        for number in rounds:
            if rollouts:
                log.write(collector.collect(4))
            for _ in range(0 if rollouts else 4):
                log.write(envs.step(envs.sample_actions()))
            log.record("update", {"number": number})
            states[number] = json.loads(json.dumps(envs.state_dict()))
        if then is not None:
            then(states)
    return states


def story(path):
    records = read_log(path)
    assert len({record["run"] for record in records}) == 1
    return [{k: v for k, v in each.items() if k not in ("run", "time")} for each in records]


def drop_summary(path, more_bytes=0):
    kept = b"".join(path.read_bytes().splitlines(keepends=True)[:-1])
    path.write_bytes(kept[: len(kept) - more_bytes])


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    train(path := tmp_path_factory.mktemp("alone") / "log.jsonl", range(4))
    assert len(read_log(path, type="episode")) == 10
    return story(path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.mark.parametrize("cut", [0, 1, 30])
@pytest.mark.parametrize("rollouts", [False, True])
@pytest.mark.parametrize("loads_first", [False, True])
def test_a_resumed_run_reads_as_one_left_alone(path, alone, loads_first, rollouts, cut):
    states = train(path, range(3), rollouts=rollouts)
    drop_summary(path, cut)
    before = path.read_bytes()
    train(path, range(1, 4), states[0], loads_first=loads_first, rollouts=rollouts)
    assert story(path) == alone and path.read_bytes().startswith(before)


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_after_a_real_kill(path, alone):
    def die(states):
        path.with_name("state").write_text(json.dumps(states[1]))
        os.kill(os.getpid(), signal.SIGKILL)

    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=train, args=(path, range(3)), kwargs={"then": die})
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    train(path, range(2, 4), json.loads(path.with_name("state").read_text()))
    assert story(path) == alone


@pytest.mark.parametrize("loads_first", [False, True])
def test_any_checkpoint_will_do_and_any_number_of_times(path, alone, loads_first):
    first = train(path, range(3))
    second = train(path, range(1, 2), first[0], loads_first=loads_first)
    for number, state in [(2, first[2]), (1, second[1]), (0, first[0]), (0, first[0])]:
        train(path, range(number + 1, 4), state, loads_first=loads_first)
        assert story(path) == alone


def test_a_state_saved_after_the_log_closed_takes_back_the_summary(path, alone):
    with battles() as envs:
        with EpisodeLog(envs, path) as log:
            log.write(Collector(envs, envs.sample_actions).collect(4))
            log.record("update", {"number": 0})
        state = envs.state_dict()
    train(path, range(1, 4), state)
    assert story(path) == alone


@pytest.mark.parametrize("steps", [0, 7])
def test_an_open_log_follows_its_runner_back(path, alone, steps):
    with battles() as envs, EpisodeLog(envs, path) as log:
        envs.reset()
        state = envs.state_dict()
        for _ in range(steps):
            log.write(envs.step(envs.sample_actions()))
        envs.load_state_dict(state)
        for number in range(4):
            for _ in range(4):
                log.write(envs.step(envs.sample_actions()))
            log.record("update", {"number": number})
    assert story(path) == alone


def test_other_runs_in_the_file_stay(path, alone):
    states = train(path, range(2))
    train(path, range(4), seed=1)
    other = read_log(path)[-len(alone) :]
    train(path, range(1, 4), states[0])
    records = read_log(path)
    assert [record for record in records if record["run"] == other[0]["run"]] == other
    assert len(records) == 2 * len(alone)


@pytest.mark.parametrize("loads_first", [False, True])
def test_another_file_gets_a_new_run(path, alone, loads_first):
    states = train(path.with_name("first"), range(3))
    train(path, range(3, 4), states[2], loads_first=loads_first)
    assert story(path)[1:] == alone[-4:]


def test_without_a_journal_the_log_agrees_with_the_statistics(path):
    lose = [Inject("lose", step=2, episode=2, env_ids=1)]
    states = train(path, range(4), journal=False, transforms=lose)
    train(path, range(2, 4), states[1], journal=False, loads_first=False)
    kinds, summary = [record["type"] for record in story(path)], story(path)[-1]
    assert kinds.count("episode") == summary["episodes"]
    assert kinds.count("fault") == summary["faults"] == 1


def test_records_that_a_power_cut_lost_are_reported(path, alone, caplog):
    states = train(path, range(3))
    drop_summary(path, 30)
    train(path, range(3, 4), states[2])
    assert "lacks 1 records" in caplog.text
    assert story(path) == alone[:11] + alone[12:]


@pytest.mark.parametrize("loads_first", [False, True])
@pytest.mark.parametrize(("is_written", "window"), [(True, 1), (True, 100), (False, 100)])
def test_a_state_saved_before_its_step_is_logged_loses_nothing(
    path, alone, is_written, window, loads_first
):
    with battles(stats_window=window) as envs, EpisodeLog(envs, path) as log:
        envs.reset()
        for _ in range(2):
            log.write(envs.step(envs.sample_actions()))
        batch = envs.step(envs.sample_actions())
        state = json.loads(json.dumps(envs.state_dict()))
        for _ in range(5 * is_written):
            log.write(batch)
            batch = envs.step(envs.sample_actions())
    for _ in range(2):
        train(path, range(3), state, loads_first=loads_first, stats_window=window)
        assert episodes(story(path)) == episodes(alone)


def episodes(records):
    return [{**record, "steps": None} for record in records if record["type"] == "episode"]


def test_an_episode_that_a_load_has_logged_is_not_logged_again(path, alone):
    with battles() as envs, EpisodeLog(envs, path) as log:
        envs.reset()
        for _ in range(16):
            batch = envs.step(envs.sample_actions())
            envs.load_state_dict(envs.state_dict())
            log.write(batch)
    assert episodes(story(path)) == episodes(alone)


@pytest.mark.parametrize("loads_first", [False, True])
def test_a_fault_that_was_saved_before_it_was_logged_is_logged_once(path, loads_first):
    with battles(transforms=[Inject("lose", step=1, env_ids=1)]) as envs, EpisodeLog(envs, path):
        envs.reset()
        envs.step(envs.sample_actions())
        state = envs.state_dict()
    train(path, range(1), state, loads_first=loads_first)
    assert [record["env"] for record in read_log(path, type="fault")] == [1]


@pytest.mark.parametrize("loads_first", [False, True])
def test_a_run_that_fails_before_it_goes_on_takes_nothing_back(path, loads_first):
    def fail(states):
        raise RuntimeError("the model does not fit")

    states = train(path, range(4))
    before = read_log(path)
    with pytest.raises(RuntimeError):
        train(path, [], states[0], loads_first=loads_first, then=fail)
    assert read_log(path)[: len(before)] == before

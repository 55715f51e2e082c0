"""Factories of Gymnasium vector envs, and what any batched engine is held to."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from processes import kill, living, until

SEEDS = [3, 4, 5, 7]


def of_single_envs(num_envs, env_id="CartPole-v1", kind="sync", mode=None, **options):
    chosen = {} if mode is None else {"autoreset_mode": gymnasium.vector.AutoresetMode(mode)}
    return gymnasium.make_vec(env_id, num_envs, kind, vector_kwargs=chosen, **options)


def cart_poles(num_envs, **options):
    return gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point", **options)


def assert_plays_as(envs, bare, first, steps):
    """`bare` resets in the next step and has just shown `first`. Gives the flags' totals."""
    np.testing.assert_array_equal(envs.reset().obs[:, 0], first)
    ends = cuts = 0
    for _ in range(steps):
        batch = envs.step(actions := envs.sample_actions())
        obs, rewards, terminated, truncated, _ = bare.step(actions[:, 0])
        np.testing.assert_array_equal(batch.obs[:, 0], obs)
        np.testing.assert_array_equal(batch.rewards[:, 0], rewards.astype(np.float32))
        np.testing.assert_array_equal(batch.terminated[:, 0], terminated)
        np.testing.assert_array_equal(batch.truncated[:, 0], truncated)
        np.testing.assert_array_equal(batch.final_obs[batch.done, 0], obs[terminated | truncated])
        ends, cuts = ends + terminated.sum(), cuts + truncated.sum()
    return ends, cuts


def episodes_of(envs, steps):
    """For each env, what its steps gave. Actions follow from an episode's length so far, so this
    is the same in every reset mode, except that next-step mode gets through fewer."""
    with envs:
        seen = [[obs.tobytes()] for obs in envs.reset().obs]
        lengths, idle = np.zeros(envs.num_envs, int), np.zeros(envs.num_envs, bool)
        for _ in range(steps):
            batch = envs.step((lengths[:, None] // 3 + np.arange(envs.num_envs)[:, None]) % 2)
            for env in np.flatnonzero(~idle):
                obs = (batch.final_obs if batch.done[env] else batch.obs)[env]
                flags = batch.terminated[env, 0], batch.truncated[env, 0]
                seen[env].append((obs.tobytes(), batch.rewards[env, 0], *flags))
            lengths = np.where(batch.done | idle, 0, lengths + 1)
            idle = batch.done & (envs.autoreset == "next_step")
            if envs.autoreset == "disabled" and batch.done.any():
                envs.reset(env_ids=batch.done)
        assert envs.stats.summary()["episodes"] >= 2 * envs.num_envs
        return seen


def assert_same_episodes(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        common = min(len(own), len(other))
        assert own[:common] == other[:common]


def assert_survives(envs, signum, victim=lambda worker: worker):
    """`envs` has four envs in two workers, and episodes of at most ten steps."""
    envs.reset()
    envs.step(envs.sample_actions())
    worker = psutil.Process([each.pid for each in envs.processes() if each.kind == "worker"][1])
    children = worker.children()
    kill((pid := victim(worker).pid), signum)
    if signum == signal.SIGSTOP:
        until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    assert envs.step(envs.sample_actions()).faulted.tolist() == [False, False, True, True]
    finished = np.zeros(4, bool)
    for _ in range(12):
        batch = envs.step(envs.sample_actions())
        assert not batch.faulted.any()
        finished |= batch.done
    assert finished.all()
    until(lambda: not living(children))


def command(*words, folder=Path(__file__).parent):
    """What `vecenv WORDS --json` prints."""
    line = [sys.executable, "-m", "vecenv", *map(str, words), "--json"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def assert_equal(ours, theirs):
    """For all that two vector envs have returned."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs.keys() - {"t"}:  # RecordEpisodeStatistics' clock
            assert_equal(ours[key], theirs[key])
    elif isinstance(theirs, (tuple, list)) or getattr(theirs, "dtype", None) == np.dtype(object):
        for one, other in zip(ours, theirs, strict=True):
            assert_equal(one, other)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=isinstance(theirs, np.ndarray))

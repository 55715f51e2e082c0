"""Plays a bare game beside a runner, and requires the same values of both at every step.

Each loop yields what the runner should show, first for the reset and then for each step, with the
actions that it goes on to play. Every value is a dict by agent, without the absent.
"""

import numpy as np
import pytest
from conformance import assert_same, contents, play


def choose(rng, space, mask=None):
    if not hasattr(space, "n"):
        return rng.uniform(space.low, space.high).astype(space.dtype)
    return int(rng.choice(np.flatnonzero(np.ones(space.n) if mask is None else mask)))


def state_of(env, field, before=None):
    try:
        return {field: env.state()}
    except NotImplementedError:
        return {}
    except (AttributeError, ValueError):  # once a walker has fallen, or a team is wiped out
        return {field: before} if before is not None else {}


def parallel_loop(env, seed, rng):
    obs, _ = env.reset(seed=seed)
    row = {}
    while True:
        actions = {agent: choose(rng, env.action_space(agent)) for agent in env.agents}
        state = state_of(env, "state")
        yield {**row, "obs": obs, **state, "alive": list(env.agents)}, actions
        obs, rewards, terminated, truncated, _ = env.step(actions)
        row = {"rewards": rewards, "terminated": terminated, "truncated": truncated}
        if not env.agents:
            row.update(done=True, final_obs=obs, **state_of(env, "final_state", state.get("state")))
            obs, _ = env.reset()


def turn_based_loop(env, seed, rng):
    """An env that has only `dones` must have no time limit."""

    def look(agent):
        obs = env.observe(agent)
        if isinstance(obs, dict):
            return obs["observation"], obs["action_mask"]
        return obs, env.infos[agent]["action_mask"]

    env.reset(seed=seed)
    row = {}
    while True:
        mover = env.agent_selection
        obs, mask = look(mover)
        action = choose(rng, env.action_space(mover), mask)
        shown = {"obs": {mover: obs}, "masks": {mover: mask}, "alive": list(env.agents)}
        yield {**row, **shown}, {mover: action}
        env.step(action)
        ends, cuts = (
            (env.dones, {}) if hasattr(env, "dones") else (env.terminations, env.truncations)
        )
        row = {"rewards": dict(env.rewards), "terminated": dict(ends), "truncated": dict(cuts)}
        if all(ends.get(agent) or cuts.get(agent) for agent in env.agents):
            row.update(done=True, final_obs={agent: look(agent)[0] for agent in env.agents})
            env.reset()


def gymnasium_loop(env, seed, rng, limit=None):
    """With `limit`, a tuple of agents that reports that time limit as terminated."""
    spaces = env.action_space if limit else [env.action_space]
    agents = [f"agent_{index}" for index in range(len(spaces))]

    def each(values):
        return dict(zip(agents, values if limit else [values], strict=True))

    obs, _ = env.reset(seed=seed)
    row, steps = {}, 0
    while True:
        actions = tuple(choose(rng, space) for space in spaces)
        yield {**row, "obs": each(obs), "alive": agents}, dict(zip(agents, actions, strict=True))
        obs, rewards, terminated, truncated, _ = env.step(actions if limit else actions[0])
        steps += 1
        row = {
            "rewards": each(rewards),
            "terminated": dict.fromkeys(agents, terminated and steps != limit),
            "truncated": dict.fromkeys(agents, truncated or steps == limit),
        }
        if terminated or truncated:
            row.update(done=True, final_obs=each(obs))
            (obs, _), steps = env.reset(), 0


def old_gym_loop(env, seed, rng):
    """For `seed()`, a `reset` without an info and a `step` of four values."""
    env.seed(seed)
    obs, row = env.reset(), {}
    while True:
        action = choose(rng, env.action_space)
        yield {**row, "obs": {"agent_0": obs}, "alive": ["agent_0"]}, {"agent_0": action}
        obs, reward, done, info = env.step(action)
        late = info.get("TimeLimit.truncated", False)
        row = {"rewards": reward, "terminated": done and not late, "truncated": late}
        row = {field: {"agent_0": value} for field, value in row.items()}
        if done:
            row.update(done=True, final_obs={"agent_0": obs})
            obs = env.reset()


def plain_run(build, loop, seeds, steps):
    """For each step, each env's expected row and next actions."""
    loops = [loop(build(), seed, np.random.default_rng(seed)) for seed in seeds]
    return [[next(one) for one in loops] for _ in range(steps + 1)]


def table(rows, field, agents, like):
    expected = np.zeros_like(like)
    for env, row in enumerate(rows):
        for index, agent in enumerate(agents):
            expected[env, index] = row.get(field, {}).get(agent, 0)
    return expected


def check(batch, rows, actions):
    assert batch.done.tolist() == [row.get("done", False) for row in rows]
    for env, row in enumerate(rows):
        for field in ("state", "final_state"):
            if field in row and batch.state is not None:
                np.testing.assert_array_equal(getattr(batch, field)[env], np.float32(row[field]))
    for group in batch.groups.values():
        for field in ("obs", "final_obs", "rewards", "terminated", "truncated"):
            actual = getattr(group, field)
            np.testing.assert_array_equal(actual, table(rows, field, group.agents, actual), field)
        assert group.alive.tolist() == [[a in row["alive"] for a in group.agents] for row in rows]
        assert group.acting.tolist() == [[a in each for a in group.agents] for each in actions]
        if "masks" in rows[0]:
            masks = table(rows, "masks", group.agents, group.avail_actions)
            masks[~group.acting, 0] = True
            np.testing.assert_array_equal(group.avail_actions, masks)


def assert_replays(envs, run):
    """`envs` has been made with the run's seeds. Gives the totals of both flags."""
    batch, ends, cuts = envs.reset(), 0, 0
    for step in run:
        rows, actions = zip(*step, strict=True)
        check(batch, rows, actions)
        ends, cuts = ends + batch.terminated.sum(), cuts + batch.truncated.sum()
        wrapped = [{"actions": each} for each in actions]
        by_group = {
            name: table(wrapped, "actions", group.agents, _blank(group, len(rows)))
            for name, group in envs.spec.groups.items()
        }
        batch = envs.step(by_group)
    assert envs.stats.summary()["episodes"] > 0
    return ends, cuts


def _blank(group, count):
    space = group.action_space
    return np.zeros((count, len(group.agents), *space.shape), space.dtype)


def assert_repeats_by_seed(envs, steps):
    """For a runner that has been played already, too."""
    first, other, again = (
        [contents(batch) for batch in play(envs, steps, seed=seed)] for seed in (1, 2, 1)
    )
    assert_same(again, first)
    with pytest.raises(AssertionError):
        assert_same(other, first)

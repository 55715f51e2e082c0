"""Real games give the same values through the runner as in a plain loop, for any worker count."""

import functools
import importlib

import gymnasium
import numpy as np
import pytest

import vecenv
from vecenv.games.pettingzoo.names import installed_games

SEEDS = [11, 12, 13, 14, 15]

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def pettingzoo_env(stem, style, **kwargs):
    versions = installed_games()[stem]
    return getattr(importlib.import_module(versions[max(versions)]), style)(**kwargs)


def backgammon():
    import shimmy

    class Repeatable(shimmy.OpenSpielCompatibilityV0):
        """shimmy takes fresh entropy at every unseeded reset, so no two runs would agree."""

        def reset(self, seed=None, options=None):
            super().reset(int(self.np_random.integers(2**31)) if seed is None else seed)

    return Repeatable(game_name="backgammon")


def choose(rng, space, mask=None):
    if isinstance(space, gymnasium.spaces.Box):
        return rng.uniform(space.low, space.high).astype(space.dtype)
    return int(rng.choice(np.flatnonzero(np.ones(space.n) if mask is None else mask)))


# Each loop yields what the runner should show, first for the reset and then for each step, with
# the actions that it goes on to play. Every value is a dict by agent, without the absent.


def state_of(env, field):
    try:
        return {field: env.state()}
    except AttributeError:  # multiwalker, once a walker has fallen
        return {}


def parallel_loop(env, seed, rng):
    obs, _ = env.reset(seed=seed)
    row = {}
    while True:
        actions = {agent: choose(rng, env.action_space(agent)) for agent in env.agents}
        yield {**row, "obs": obs, **state_of(env, "state"), "alive": list(env.agents)}, actions
        obs, rewards, terminated, truncated, _ = env.step(actions)
        row = {"rewards": rewards, "terminated": terminated, "truncated": truncated}
        if not env.agents:
            row.update(done=True, final_obs=obs, **state_of(env, "final_state"))
            obs, _ = env.reset()


def turn_based_loop(env, seed, rng):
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
        row = {
            "rewards": dict(env.rewards),
            "terminated": dict(env.terminations),
            "truncated": dict(env.truncations),
        }
        if all(env.terminations.values()) or all(env.truncations.values()):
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


def parallel(stem, steps=27, **kwargs):
    build = functools.partial(pettingzoo_env, stem, "parallel_env", **kwargs)
    return f"pettingzoo:{stem}", kwargs, build, parallel_loop, steps


def poker(stem):
    return (
        f"pettingzoo:{stem}",
        {},
        functools.partial(pettingzoo_env, stem, "env"),
        turn_based_loop,
        20,
    )


def gym(env_id, steps, limit=None, **kwargs):
    build = functools.partial(gymnasium.make, env_id, disable_env_checker=True, **kwargs)
    return f"gym:{env_id}", kwargs, build, functools.partial(gymnasium_loop, limit=limit), steps


CASES = {
    "spread": parallel("simple_spread"),
    "adversary": parallel("simple_adversary", continuous_actions=True),
    "crypto": parallel("simple_crypto"),
    "speaker_listener": parallel("simple_speaker_listener"),
    "world_comm": parallel("simple_world_comm"),
    "multiwalker": parallel("multiwalker", 130, terminate_on_fall=False, max_cycles=120),
    "leduc": poker("leduc_holdem"),
    "limit_holdem": poker("texas_holdem"),
    "no_limit_holdem": poker("texas_holdem_no_limit"),
    "backgammon": (backgammon, {}, backgammon, turn_based_loop, 150),
    "lbforaging": gym("lbforaging:Foraging-8x8-2p-1f-v3", 55, limit=50),
    "rware": gym("rware:rware-tiny-2ag-v2", 12, limit=10, max_steps=10),
    "cartpole": gym("CartPole-v1", 40),
}


@functools.cache
def plain_run(case):
    """For each step, each env's expected row and next actions."""
    _, _, build, loop, steps = CASES[case]
    loops = [loop(build(), seed, np.random.default_rng(seed)) for seed in SEEDS]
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
            if field in row:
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


@pytest.mark.parametrize("workers", [0, 1, 2, 5])
@pytest.mark.parametrize("case", CASES)
def test_same_values_as_a_plain_loop(case, workers):
    game, kwargs = CASES[case][:2]
    run = plain_run(case)
    # Fresh interpreters spend the test importing, so only the two workers start that way.
    method = "spawn" if workers == 2 else "fork"
    with vecenv.make(
        game, 5, game_kwargs=kwargs, seed=SEEDS, workers=workers, start_method=method
    ) as envs:
        batch = envs.reset()
        for step in run:
            rows, actions = zip(*step, strict=True)
            check(batch, rows, actions)
            wrapped = [{"actions": each} for each in actions]
            by_group = {
                name: table(wrapped, "actions", group.agents, blank(group))
                for name, group in envs.spec.groups.items()
            }
            batch = envs.step(by_group)
        assert envs.stats.summary()["episodes"] > 0


def blank(group):
    space = group.action_space
    return np.zeros((len(SEEDS), len(group.agents), *space.shape), space.dtype)


def test_the_walkers_do_fall_mid_episode():
    rows = [row for step in plain_run("multiwalker") for row, _ in step]
    assert any(0 < len(row["alive"]) < 3 for row in rows)


def test_multiwalker_has_a_state_after_a_fall():
    with vecenv.make("pettingzoo:multiwalker", workers=0, seed=1) as envs:
        batch = envs.reset()
        while not batch.done[0]:
            batch = envs.step(envs.sample_actions())
    walkers = batch.final_state[0, :72].reshape(3, 24)
    assert 0 < walkers.any(axis=1).sum() < 3 and batch.final_state[0, 72:].all()


def test_the_spec_names_the_version_and_a_game_renders_without_being_asked_beforehand():
    with vecenv.make("pettingzoo:simple_spread", workers=0) as envs:
        assert (
            envs.spec.name == f"pettingzoo:simple_spread_v{max(installed_games()['simple_spread'])}"
        )
        assert envs.spec.max_episode_steps == 25
        envs.reset()
        (frame,) = envs.render()
        assert frame.ndim == 3 and frame.std() > 0
        envs.set_attr("max_cycles", 2)
        assert [envs.step(envs.sample_actions()).done[0] for _ in range(2)] == [False, True]


def test_masks_in_a_gymnasium_info():
    with vecenv.make("gym:Taxi", 2, workers=0, seed=0, infos="all") as envs:
        batch = envs.reset()
        masks = [info["action_mask"] for info in batch.infos]
        assert batch.avail_actions[:, 0].tolist() == np.array(masks, bool).tolist()
        assert not batch.avail_actions.all()

"""dm_env's own classes, mobile-env and multigrid, beside their plain loops."""

import dm_env
import gymnasium
import mobile_env  # noqa: F401 - registers its games
import multigrid.envs  # noqa: F401 - registers its games
import numpy as np
import pytest
from dm_env import specs
from plain_loops import assert_replays, choose, plain_run

import vecenv

SEEDS = [3, 4]
either_way = pytest.mark.parametrize("workers", [0, 1])


class Walk(dm_env.Environment):
    """Ends at a wall, or is cut after six steps. It validates what it is given."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def observation_spec(self):
        return specs.BoundedArray((2,), np.float64, -9, 9)

    def action_spec(self):
        return specs.DiscreteArray(3)

    def reset(self):
        self.place, self.t = self.rng.uniform(-1, 1, 2), 0
        return dm_env.restart(self.place)

    def step(self, action):
        self.place, self.t = self.place + (self.action_spec().validate(action) - 1), self.t + 1
        if abs(self.place[0]) > 2:
            return dm_env.termination(1.0, self.place)
        return (dm_env.truncation if self.t == 6 else dm_env.transition)(-0.5, self.place)


def dm_loop(build, seed, rng):
    env, row = build(seed), {}
    result = env.reset()
    while True:
        action = np.int32(rng.integers(3))
        obs = {"agent_0": result.observation}
        yield {**row, "obs": obs, "alive": ["agent_0"]}, {"agent_0": action}
        result = env.step(action)
        row = {
            "rewards": {"agent_0": result.reward},
            "terminated": {"agent_0": result.last() and result.discount == 0},
            "truncated": {"agent_0": result.last() and result.discount != 0},
        }
        if result.last():
            row.update(done=True, final_obs={"agent_0": result.observation})
            result = env.reset()


@either_way
def test_dm_env(workers, caplog):
    with vecenv.make(Walk, 2, seed=SEEDS, workers=workers) as envs:
        assert all(assert_replays(envs, plain_run(lambda: Walk, dm_loop, SEEDS, 60)))
    assert not caplog.records


def test_dm_envs_kinds_of_spec():
    class Wordy(Walk):
        def observation_spec(self):
            return {"say": specs.StringArray(()), "n": (specs.Array((2,), np.int16),)}

        def reset(self):
            return dm_env.restart({"say": "go", "n": ([-3, 300],)})

    with vecenv.make(Wordy, workers=0) as envs:
        obs = envs.reset().obs
    assert obs["say"].tolist() == [["go"]] and obs["n"][0].tolist() == [[[-3, 300]]]


def mobile(seed, name="mobile-small-ma-v0"):
    config = {**gymnasium.spec(name).kwargs["config"], "seed": seed, "EP_MAX_TIME": 6}
    return gymnasium.make(name, config=config, disable_env_checker=True)


def mobile_loop(build, seed, rng):
    env = build(seed)
    (obs, _), row = env.reset(seed=seed), {}
    while True:
        actions = {user: choose(rng, env.action_space[user]) for user in obs}
        yield {**row, "obs": obs, "alive": list(obs)}, actions
        before, (obs, rewards, _, truncated, _) = obs, env.step(actions)
        row = {"rewards": rewards, "truncated": dict.fromkeys(before, truncated)}
        if truncated:
            assert not obs
            row.update(done=True, final_obs=before)
            obs, _ = env.reset()


@either_way
def test_mobile_env(workers, caplog):
    with vecenv.make(mobile, 2, seed=SEEDS, workers=workers) as envs:
        assert assert_replays(envs, plain_run(lambda: mobile, mobile_loop, SEEDS, 14)) == (0, 20)
    assert not caplog.records


def test_mobile_envs_central_form_is_one_agent_and_its_dropped_seed_is_reported(caplog):
    with vecenv.make("gym:mobile-small-central-v0", 2, workers=0) as envs:
        first, second = envs.reset().obs
        assert len(envs.agents) == 1 and (first == second).all()
    assert "the seed in its config" in caplog.text


def rooms(seed):
    env = gymnasium.make(
        "MultiGrid-BlockedUnlockPickup-v0", agents=2, max_steps=8, disable_env_checker=True
    )
    env.unwrapped.np_random.bit_generator.state = np.random.PCG64(seed).state  # lays out the grid
    return env


@either_way
def test_multigrid(workers):
    env = rooms(3)
    obs, _ = env.reset(seed=3)
    with vecenv.make(rooms, seed=[3], workers=workers) as envs:
        batch = envs.reset()
        for step in range(20):
            # An unseeded reset draws its mission from fresh entropy.
            for key in ("image", "direction", "mission")[: 3 if step < 8 else 2]:
                shown = batch.obs[key]
                np.testing.assert_array_equal(shown[0], [np.asarray(obs[a][key]) for a in (0, 1)])
            actions = envs.sample_actions()
            batch = envs.step(actions)
            obs, *results, _ = env.step(dict(enumerate(actions[0])))
            shown = batch.rewards, batch.terminated, batch.truncated
            assert [each[0].tolist() for each in shown] == [[*each.values()] for each in results]
            if env.unwrapped.is_done():
                obs, _ = env.reset()
        assert envs.stats.summary()["episodes"] == 2 and envs.render()[0].ndim == 3


def test_a_multigrid_agent_that_reaches_the_goal_leaves_and_the_other_plays_on():
    options = {"agents": 2, "max_steps": 9, "success_termination_mode": "all"}
    right, forward, wait = 1, 2, 6
    with vecenv.make("gym:MultiGrid-Empty-5x5-v0", workers=0, game_kwargs=options) as envs:
        envs.reset()
        moves = [forward, forward, right, forward, forward, *[wait] * 4]
        batches = [envs.step([[move, wait]]) for move in moves]
    assert batches[4].terminated.tolist() == [[True, False]] and batches[4].rewards[0, 0] > 0
    assert batches[8].done.all() and batches[8].truncated.tolist() == [[False, True]]

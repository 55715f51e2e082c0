"""sumo-rl's `SumoEnvironment`, with all of its signals and with one, beside its plain loop."""

import functools
from pathlib import Path

import numpy as np
import pytest
from plain_loops import assert_replays, choose, gymnasium_loop, plain_run

import vecenv

STEPS = 12  # of an episode


def traffic(single_agent=False):
    import sumo  # noqa: F401 - sets SUMO_HOME
    import sumo_rl

    stem = "single-intersection/single-intersection" if single_agent else "2x2grid/2x2"
    files = Path(sumo_rl.__file__).parent / "nets" / stem
    return sumo_rl.SumoEnvironment(
        f"{files}.net.xml",
        f"{files}.rou.xml",
        num_seconds=5 * STEPS,
        single_agent=single_agent,
        sumo_warnings=False,
        additional_sumo_cmd="--no-step-log",
    )


def signals_loop(env, seed, rng):
    obs, row = env.reset(seed=seed), {}
    while True:
        actions = {signal: choose(rng, env.action_spaces(signal)) for signal in obs}
        yield {**row, "obs": obs, "alive": env.ts_ids}, actions
        obs, rewards, dones, _ = env.step(actions)
        row = {"rewards": rewards, "truncated": dict.fromkeys(obs, dones["__all__"])}
        if dones["__all__"]:
            row.update(done=True, final_obs=obs)
            obs = env.reset()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("single_agent", "loop"), [(False, signals_loop), (True, gymnasium_loop)])
def test_an_episode_equals_the_plain_loops(single_agent, loop, workers):
    """The next one has another seed under vecenv, but its first frame has no traffic yet."""
    env = traffic(single_agent)
    try:
        run = plain_run(lambda: env, loop, [3], STEPS)
    finally:
        env.close()
    with vecenv.make(functools.partial(traffic, single_agent), seed=[3], workers=workers) as envs:
        assert envs.spec.max_episode_steps == STEPS
        assert assert_replays(envs, run) == (0, 1 if single_agent else 4)
        assert envs.render() == [None]


@pytest.mark.parametrize("single_agent", [False, True])
def test_episodes_differ_although_sumo_rl_keeps_its_seed(single_agent):
    with vecenv.make(functools.partial(traffic, single_agent), seed=3, workers=0) as envs:
        actions = np.zeros_like(envs.sample_actions(envs.reset()))
        frames = [envs.step(actions).obs for _ in range(2 * STEPS)]
    assert not np.array_equal(frames[:STEPS], frames[STEPS:])

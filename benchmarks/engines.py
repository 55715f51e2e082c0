"""Sets batched engines under vecenv beside themselves, and writes a table in docs/performance.md.

    python benchmarks/engines.py [CASE ...] [--pairs 41] [--seconds 0.15]

It runs in the environment that `tests/suites/run engines` builds. The table is written only when
every case has run.
"""

import contextlib
import functools
import itertools

import gymnasium
import numpy as np
import pairs
import report
from environments import ROOT
from pairs import Case, drawn_actions, runner
from trial import touch

from vecenv.spec.spaces import from_gym

ENVS, ATARI_ENVS = 1024, 128
BARE = "The engine alone"
SIDES = (
    "The engine alone holds all envs in the caller's process, with its default threads. It takes "
    "numpy actions, begins new episodes as vecenv has it do, and gives numpy observations, rewards "
    "and flags, which the caller reads. It checks no actions and keeps no statistics. A step spent "
    "on a reset counts on both sides. Vector envs run in their own mode, `next_step`. VMAS's "
    "simple_spread has discrete actions and 25 steps, and is a smaller game than `mpe:`'s, with "
    "no state."
)
SPREAD = {"continuous_actions": False, "max_steps": 25}
BALANCE = {"continuous_actions": True, "max_steps": 100}


def bare_vmas(scenario, options, count):
    import torch
    import vmas

    env = vmas.make_env(scenario, count, seed=0, terminated_truncated=True, **options)
    space = from_gym(env.action_space[0])
    for actions in itertools.cycle(list(drawn_actions(space, count, env.n_agents))):
        obs, rewards, terminated, truncated, _ = env.step(list(torch.from_numpy(actions).unbind(1)))
        done = (terminated | truncated).numpy()
        if done.all():
            obs = env.reset()
        else:
            ended = np.flatnonzero(done).tolist()
            for row in ended:
                obs = env.reset_at(row, return_observations=row == ended[-1])
        obs, rewards = torch.stack(obs, 1).numpy(), torch.stack(rewards, 1).numpy()
        yield touch({"obs": obs, "rewards": rewards, "done": done})


def bare_vector(build, count):
    with contextlib.closing(build(count)) as envs:
        envs.reset()
        for actions in itertools.cycle(list(drawn_actions(envs.single_action_space, count))):
            obs, rewards, terminated, truncated, _ = envs.step(actions)
            yield touch({"obs": obs, "rewards": rewards, "done": terminated | truncated})


def sync_cart_poles(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs, "sync")


def cart_poles(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point")


def pong(num_envs):
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv("pong", num_envs)


def pool(task, num_envs):
    import envpool

    return envpool.make_gymnasium(task, num_envs=num_envs)


def _both_ways(name, title, count, game, bare, **settings):
    ours = functools.partial(runner, game, **settings)
    inline = functools.partial(ours, workers=0)
    label = f"{title}, `workers={settings['workers']}`" if "workers" in settings else title
    return {
        name: Case(label, count, ours, BARE, bare),
        f"{name}-inline": Case(f"{title}, `workers=0`", count, inline, BARE, bare),
    }


def _vmas(name, scenario, options):
    bare, game = functools.partial(bare_vmas, scenario, options), f"vmas:{scenario}"
    return _both_ways(name, f"`{game}`", ENVS, game, bare, workers=2, game_kwargs=options)


def _vector(name, title, build, count=ENVS):
    bare = functools.partial(bare_vector, build)
    return _both_ways(name, title, count, build, bare, autoreset="next_step")


CASES = {
    **_vmas("spread", "simple_spread", SPREAD),
    **_vmas("balance", "balance", BALANCE),
    **_vector("sync", "`SyncVectorEnv` of CartPole", sync_cart_poles),
    **_vector("cartpole", "Gymnasium's vector CartPole", cart_poles),
    **_vector("atari", "ale-py's Pong", pong, ATARI_ENVS),
    **_vector("pool-cartpole", "EnvPool's CartPole", functools.partial(pool, "CartPole-v1")),
    **_vector("pool-cheetah", "EnvPool's HalfCheetah", functools.partial(pool, "HalfCheetah-v4")),
    "mpe": Case(
        "`mpe:simple_spread`",
        ENVS,
        functools.partial(runner, "mpe:simple_spread"),
        "VMAS's simple_spread",
        functools.partial(bare_vmas, "simple_spread", SPREAD),
        shows_rate=False,
    ),
}


if __name__ == "__main__":
    if table := pairs.main(CASES):
        report.write_between(ROOT / "docs/performance.md", "engines", f"{table} {SIDES}")

"""AgileRL's vector env: a process for each env, and an array for each agent."""

import contextlib
import functools
import itertools

import numpy as np
from agilerl.vector.pz_async_vec_env import AsyncPettingZooVecEnv

from runners.plain_boxes import PlainBoxes


def vector(workload):
    factories = [functools.partial(PlainBoxes, workload)] * workload.envs
    envs = AsyncPettingZooVecEnv(factories, copy=False)
    agents = list(envs.possible_agents)
    drawn = [
        [dict(zip(agents, row, strict=True)) for row in step] for step in workload.draw_actions()
    ]
    with contextlib.closing(envs):
        envs.reset(seed=0)
        for actions in itertools.cycle(drawn):
            envs.step_async(actions)  # `step` would add checks
            obs, rewards, terminated, truncated, _ = envs.step_wait()
            arrays = {
                "obs": np.stack([obs[agent] for agent in agents], 1),
                "rewards": np.stack([rewards[agent] for agent in agents], 1),
                "done": terminated[agents[0]] | truncated[agents[0]],
            }
            yield workload.envs, workload.envs, arrays

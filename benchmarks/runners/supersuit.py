"""SuperSuit's vector envs, which have a row for each agent."""

import contextlib
import itertools

import supersuit

from runners.plain_boxes import PlainBoxes


def vector(workload, workers):
    one = supersuit.pettingzoo_env_to_vec_env_v1(PlainBoxes(workload))
    envs = supersuit.concat_vec_envs_v1(one, workload.envs, num_cpus=workers)
    agents = workload.agents
    with contextlib.closing(envs):
        envs.reset(seed=0)
        for actions in itertools.cycle([step.ravel() for step in workload.draw_actions()]):
            obs, rewards, terminated, truncated, _ = envs.step(actions)
            done = terminated[::agents] | truncated[::agents]
            yield workload.envs, workload.envs, {"obs": obs, "rewards": rewards, "done": done}

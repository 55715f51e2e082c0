"""xuance's two vector envs, and vecenv's classes of the same names on the same factories."""

import contextlib
import itertools

import numpy as np
from workloads import Player
from xuance.environment import RawMultiAgentEnv, XuanCeMultiAgentEnvWrapper
from xuance.environment.vector_envs import DummyVecMultiAgentEnv, SubprocVecMultiAgentEnv

import vecenv


def _show(game, obs, rewards, terminated, truncated):
    state = None if game.state_space is None else game.state()
    return obs, rewards, dict.fromkeys(obs, terminated), truncated, state


class Raw(RawMultiAgentEnv):
    def __init__(self, workload, seed):
        super().__init__()
        game = workload.build()
        self.player, self.seed = Player(game, _show), seed
        self.agents = list(game.possible_agents)
        self.num_agents = len(self.agents)
        self.observation_space = {agent: game.observation_space(agent) for agent in self.agents}
        self.action_space = {agent: game.action_space(agent) for agent in self.agents}
        # xuance needs a state space, whether or not there is a state.
        self.state_space = game.state_space or self.observation_space[self.agents[0]]
        self.max_episode_steps = workload.episode_steps or game.limit
        self.masks = getattr(game, "masks", None)
        self.alive = dict.fromkeys(self.agents, True)

    def reset(self):
        obs, _, _, _, self.shown_state = self.player.reset(self.seed)
        self.seed = None
        return obs, {}

    def step(self, actions):
        obs, rewards, terminated, truncated, self.shown_state = self.player.step(actions)
        return obs, rewards, terminated, truncated, {}

    def state(self):
        return self.shown_state

    def avail_actions(self):
        return self.masks

    def agent_mask(self):
        return self.alive

    def render(self, *args):
        return None

    def close(self):
        self.player.game.close()


def _factories(workload):
    return [lambda env_seed: XuanCeMultiAgentEnvWrapper(Raw(workload, env_seed))] * workload.envs


def _flat(dicts):
    values = []
    for by_agent in dicts:
        values += by_agent.values()
    return values


def _play(workload, envs):
    drawn = [
        [dict(zip(envs.agents, row, strict=True)) for row in step]
        for step in workload.draw_actions().tolist()
    ]
    shape = (workload.envs, workload.agents)
    with contextlib.closing(envs):
        envs.reset()
        for actions in itertools.cycle(drawn):
            obs, rewards, terminated, truncated, infos = envs.step(actions)
            done = [cut or all(ends.values()) for cut, ends in zip(truncated, terminated)]  # noqa: B905
            masks, states = envs.buf_avail_actions, envs.buf_state
            for env in itertools.compress(range(workload.envs), done):
                obs[env] = infos[env]["reset_obs"]
                masks[env] = infos[env]["reset_avail_actions"]
                states[env] = infos[env]["reset_state"]
            # Joining and reshaping is quicker than np.array or np.stack.
            arrays = {
                "obs": np.concatenate(_flat(obs)).reshape(*shape, -1),
                "rewards": np.array(_flat(rewards), np.float32).reshape(shape),
                "done": np.array(done),
            }
            if workload.masked:
                arrays["masks"] = np.concatenate(_flat(masks)).reshape(*shape, -1)
            if workload.state_size:
                arrays["state"] = np.concatenate(states).reshape(workload.envs, -1)
            yield workload.envs, workload.envs, arrays


def dummy(workload):
    return _play(workload, DummyVecMultiAgentEnv(_factories(workload), 1))


def subproc(workload, workers):
    in_series = workload.envs // workers
    return _play(workload, SubprocVecMultiAgentEnv(_factories(workload), 1, "fork", in_series))


def our_dummy(workload):
    return _play(workload, vecenv.DummyVecMultiAgentEnv(_factories(workload), 1))


def our_subproc(workload):
    # Forking only saves the workers from importing torch before the clock starts.
    return _play(workload, vecenv.SubprocVecMultiAgentEnv(_factories(workload), 1, "fork"))

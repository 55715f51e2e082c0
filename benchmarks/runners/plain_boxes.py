"""The PettingZoo env that suits the peers with no channel for masks: one Box, and empty infos."""

from pettingzoo import ParallelEnv
from workloads import Player, space_with_masks, with_masks


def _show(game, obs, rewards, terminated, truncated):
    flags = dict.fromkeys(obs, terminated), dict.fromkeys(obs, truncated)
    return with_masks(game, obs), rewards, *flags, terminated or truncated


class PlainBoxes(ParallelEnv):
    metadata = {"name": "plain_boxes", "render_modes": []}  # noqa: RUF012
    render_mode = None

    def __init__(self, workload):
        game = workload.build()
        self.player = Player(game, _show)
        self.possible_agents = list(game.possible_agents)
        self.agents = list(self.possible_agents)
        self.spaces = space_with_masks(game), game.action_space(self.agents[0])

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.player.reset(seed)[0], {}

    def step(self, actions):
        obs, rewards, terminated, truncated, over = self.player.step(actions)
        if over:
            self.agents = []  # SuperSuit puts the last observations in these infos
            return obs, rewards, terminated, truncated, {agent: {} for agent in obs}
        return obs, rewards, terminated, truncated, {}

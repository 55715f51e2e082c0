"""PufferLib's side of feeding.py: its games, and a loop like that of its own trainer.

It has no channel for a state, masks or last frames. So its critic reads a team's observations, a
game's masks ride behind them, and a time limit counts as a termination.
"""

import contextlib
import dataclasses
import functools
import time

import numpy as np
import pufferlib
import pufferlib.vector
import torch
from gymnasium import spaces
from runners.puffer import Native
from workloads import WORKLOADS

from vecenv.games import mpe
from vecenv.games.mock_battle import Battle
from vecenv.table.batch_arrays import allocate

# Its workers spin for half a second after a step, which would slow the next side's turn.
SPIN_S = 0.6


class _Many(pufferlib.PufferEnv):
    """All the envs of one worker."""

    def __init__(self, copies, agents, width, actions, buf):
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (width,), np.float32)
        self.single_action_space = spaces.Discrete(actions)
        self.num_agents = copies * agents
        super().__init__(buf)
        self.obs = self.observations.reshape(copies, agents, width)
        self.result = self.observations, self.rewards, self.terminals, self.truncations, []

    def close(self):
        pass


class Spreads(_Many):
    """vecenv's compiled game with no runner, writing straight into PufferLib's shared memory."""

    def __init__(self, copies, buf=None, seed=0):
        self.game, self.rows = mpe.resolve("simple_spread", {})(), np.arange(copies)
        out, _ = allocate(self.game.spec, copies)
        super().__init__(*out.obs.shape, out.avail_actions.shape[-1], buf)
        groups = {name: group._replace(obs=self.obs) for name, group in out.groups.items()}
        truncated = self.truncations.reshape(copies, -1)
        self.out = dataclasses.replace(out, obs=self.obs, groups=groups, truncated=truncated)
        self.game.attach(self.out)
        self.nothing = [None] * copies

    def reset(self, seed=0):
        self.game.reset(self.rows, (self.rows + seed * len(self.rows)).tolist(), self.nothing)
        return self.observations, []

    def step(self, actions):
        self.truncations[:] = False
        self.game.step(self.rows, actions.reshape(len(self.rows), -1).astype(np.int64))
        self.rewards[:] = self.out.rewards.ravel()
        if self.truncations[0]:  # all episodes have one length
            self.game.reset(self.rows, self.nothing, self.nothing)
        return self.result


class Battles(_Many):
    def __init__(self, copies, buf=None, seed=0):
        self.games = [Battle(seed=seed * copies + index) for index in range(copies)]
        game = self.games[0]
        self.width = game.get_obs_size()
        super().__init__(copies, game.n_agents, self.width + game.n_actions, game.n_actions, buf)

    def reset(self, seed=None):
        for game, obs in zip(self.games, self.obs, strict=True):
            game.reset()
            self._show(game, obs)
        return self.observations, []

    def step(self, actions):
        count = len(self.games)
        rewards, ends = self.rewards.reshape(count, -1), self.terminals.reshape(count, -1)
        for index, own in enumerate(actions.reshape(count, -1).tolist()):
            game = self.games[index]
            rewards[index], is_over, _ = game.step(own)
            ends[index] = is_over
            if is_over:
                game.reset()
            self._show(game, self.obs[index])
        return self.result

    def _show(self, game, obs):
        obs[:, : self.width], obs[:, self.width :] = game.get_obs(), game.get_avail_actions()


def _make(game, count, workers):
    """Two halves of the workers take turns, and each half's batch is one slice of memory."""
    if game in WORKLOADS:
        factory, units = functools.partial(Native, WORKLOADS[game]), count
    else:
        many = {"compiled": Spreads, "battle": Battles}[game]
        factory, units = functools.partial(many, count // workers), workers
    return pufferlib.vector.make(
        factory,
        backend=pufferlib.vector.Multiprocessing,
        num_envs=units,
        num_workers=workers,
        batch_size=units // 2,
        overwork=True,
    )


def rollouts(game, count, workers, build_team, device, steps, gamma, lam):
    """Yields advantages and targets. As in its trainer, the last step only lends its value."""
    with contextlib.closing(_make(game, count, workers)) as envs:
        lead, choices = (count // 2, envs.num_agents // count), int(envs.single_action_space.n)
        masked = choices if game == "battle" else 0
        shown = torch.from_numpy(envs.single_observation_space.sample())
        width = shown.numel() - masked
        team = build_team(width, choices, lead[1] * width)

        def column(dtype, *shape):
            return torch.zeros(steps, 2, *lead, *shape, dtype=dtype, device=device)

        frames, actions = column(shown.dtype, shown.numel()), column(torch.long)
        log_probs, rewards, ends = column(torch.float), column(torch.float), column(torch.bool)
        everything = torch.ones(*lead, choices, dtype=torch.bool, device=device)
        envs.async_reset(0)
        while True:
            for at in np.ndindex(steps, 2):
                obs, paid, terminated, truncated, _, ids, _ = envs.recv()
                assert bool(ids[0]) == at[1], "the halves must take turns"
                frame = frames[at]
                frame.copy_(torch.from_numpy(obs).view_as(frame))
                rewards[at].copy_(torch.from_numpy(paid).view(lead))
                ends[at].copy_(torch.from_numpy(terminated | truncated).view(lead))
                masks = frame[..., width:].bool() if masked else everything
                chosen, log_prob = team.act(frame[..., :width], masks)
                envs.send(chosen.cpu().numpy().ravel())
                actions[at], log_probs[at] = chosen, log_prob
            values = team.values(frames[..., :width].flatten(-2))[..., None]
            discounts = gamma * ~ends[1:]
            advantages = rewards[1:] + discounts * values[1:] - values[:-1]
            for step in reversed(range(steps - 2)):
                advantages[step].addcmul_(discounts[step], advantages[step + 1], value=lam)
            yield advantages, advantages + values[:-1]


def let_workers_rest():
    time.sleep(SPIN_S)

"""PufferLib: an emulated PettingZoo env, a native env for each game, or one for many."""

import contextlib
import functools
import itertools

import numpy as np
import pufferlib
import pufferlib.emulation
import pufferlib.vector
from workloads import EPISODE_STEPS, NoOp, Player, space_with_masks, with_masks

from runners.plain_boxes import PlainBoxes


def _emulated(workload, buf=None, seed=0):
    return pufferlib.emulation.PettingZooPufferEnv(PlainBoxes(workload), buf=buf, seed=seed)


def _show(game, obs, rewards, terminated, truncated):
    obs = np.array([*with_masks(game, obs).values()])
    return obs, np.array([*rewards.values()], np.float32), terminated, truncated


class _InPlace(pufferlib.PufferEnv):
    def __init__(self, game, copies, buf):
        self.single_observation_space = space_with_masks(game)
        self.single_action_space = game.action_space(game.possible_agents[0])
        self.num_agents = len(game.possible_agents) * copies
        super().__init__(buf)
        self.result = self.observations, self.rewards, self.terminals, self.truncations, []

    def close(self):
        pass


class Native(_InPlace):
    def __init__(self, workload, buf=None, seed=0):
        self.player = Player(workload.build(), _show)
        super().__init__(self.player.game, 1, buf)

    def reset(self, seed=None):
        self.observations[:] = self.player.reset(seed)[0]
        return self.observations, []

    def step(self, actions):
        obs, self.rewards[:], terminated, truncated = self.player.step(actions)
        self.terminals[:], self.truncations[:] = terminated, truncated
        self.observations[:] = self.player.reset()[0] if terminated or truncated else obs
        return self.result


class BatchedNoOp(_InPlace):
    """Does what `runners.ours.BatchedNoOp` does: writes every value, and counts steps."""

    def __init__(self, copies, buf=None, seed=0):
        game = NoOp()
        super().__init__(game, copies, buf)
        self.shown = _show(game, game.obs, game.rewards, False, False)[0]
        self.obs = self.observations.reshape(copies, *self.shown.shape)
        self.truncated = self.truncations.reshape(copies, -1)
        self.steps = np.zeros(copies, int)

    def reset(self, seed=None):
        self.steps[:] = 0
        self.obs[:] = self.shown
        return self.observations, []

    def step(self, actions):
        self.steps += 1
        self.obs[:] = self.shown
        self.rewards[:] = 1
        ended = self.steps >= EPISODE_STEPS
        self.truncated[:] = ended[:, None]
        if np.count_nonzero(ended):
            self.steps[ended] = 0
            self.obs[ended] = self.shown
        return self.result


def _make(factory, count, workers, batch):
    if not workers:
        return pufferlib.vector.make(factory, backend=pufferlib.vector.Serial, num_envs=count)
    envs = pufferlib.vector.make(
        factory,
        backend=pufferlib.vector.Multiprocessing,
        num_envs=count,
        num_workers=workers,
        batch_size=batch,
        zero_copy=batch == count,
        overwork=True,
    )
    envs.sync_traj = batch == count  # otherwise, first come first served
    return envs


def _play(workload, envs, batch, emulated=False):
    agents = workload.agents
    drawn = [step[:batch].astype(np.int32).ravel() for step in workload.draw_actions()]
    with contextlib.closing(envs):
        envs.async_reset(0)
        envs.recv()
        for actions in itertools.cycle(drawn):
            envs.send(actions)
            obs, rewards, terminated, truncated, _, _, _ = envs.recv()
            done = terminated[::agents] | truncated[::agents]
            # An emulated env spends a call on each reset, which is no step.
            steps = batch - np.count_nonzero(done) if emulated else batch
            yield batch, steps, {"obs": obs, "rewards": rewards, "done": done}


def vector(workload, interface, workers, batch=None):
    factory = functools.partial({"emulated": _emulated, "native": Native}[interface], workload)
    batch = batch or workload.envs
    envs = _make(factory, workload.envs, workers, batch)
    return _play(workload, envs, batch, emulated=interface == "emulated")


def batched(workload, workers, batch=None):
    """With no workers, PufferLib hands back the env itself: nothing stands between."""
    copies, batch = workload.envs // max(workers, 1), batch or workload.envs
    factory = functools.partial(BatchedNoOp, copies)
    if not workers:
        return _play(workload, pufferlib.vector.make(factory), batch)
    return _play(workload, _make(factory, workers, workers, batch // copies), batch)

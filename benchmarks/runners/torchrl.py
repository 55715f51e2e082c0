"""TorchRL's batched envs, over a native env, which does less work than its PettingZoo wrapper."""

import contextlib
import functools
import itertools

import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, ParallelEnv, SerialEnv
from workloads import Player, stacked

torch.set_num_threads(1)


def _show(game, obs, rewards, terminated, truncated):
    fields = {key: torch.from_numpy(array) for key, array in stacked(game, obs, rewards).items()}
    flags = {"terminated": terminated, "truncated": truncated, "done": terminated or truncated}
    fields.update({key: torch.tensor([flag]) for key, flag in flags.items()})
    fields["reward"] = fields.pop("rewards")[:, None]
    return TensorDict(fields)


class Team(EnvBase):
    def __init__(self, workload):
        super().__init__()
        self.player, self.next_seed = Player(workload.build(), _show), None
        seen = self.player.reset().exclude("reward", "done", "terminated", "truncated")
        self.observation_spec = Composite(
            {key: _spec(value.shape, value.dtype) for key, value in seen.items()}
        )
        self.action_spec = Categorical(workload.actions, (workload.agents,))
        self.reward_spec = Unbounded((workload.agents, 1))
        self.done_spec = Composite(
            {key: _spec((1,), torch.bool) for key in ("done", "terminated", "truncated")}
        )

    def _reset(self, tensordict=None):
        seed, self.next_seed = self.next_seed, None
        return self.player.reset(seed).exclude("reward")

    def _step(self, tensordict):
        return self.player.step(tensordict.get("action")).copy()  # shallow: TorchRL edits it

    def _set_seed(self, seed):
        self.next_seed = seed


def _spec(shape, dtype):
    if dtype is torch.bool:
        return Categorical(2, shape, dtype=dtype)
    return Unbounded(shape, dtype=dtype)


def vector(workload, workers):
    one, each = functools.partial(Team, workload), workload.envs // max(workers, 1)
    if not workers:
        envs = SerialEnv(each, one)
    else:
        shard = one if each == 1 else lambda: SerialEnv(each, one)
        envs = ParallelEnv(workers, shard, mp_start_method="fork")
    drawn = [torch.tensor(step).view(*envs.batch_size, -1) for step in workload.draw_actions()]
    with contextlib.closing(envs), torch.no_grad():
        envs.set_seed(0)
        shown = envs.reset()
        fields = [key for key in ("obs", "masks", "state") if key in shown.keys()]  # noqa: SIM118
        for actions in itertools.cycle(drawn):
            result, shown = envs.step_and_maybe_reset(shown.set("action", actions))
            arrays = {key: shown.get(key).numpy() for key in fields}
            arrays["rewards"] = result.get(("next", "reward")).numpy()
            arrays["done"] = result.get(("next", "done")).numpy()
            yield workload.envs, workload.envs, arrays

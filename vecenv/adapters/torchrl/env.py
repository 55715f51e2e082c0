"""The `EnvBase` behind `vecenv.adapters.torchrl.wrap`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from tensordict import TensorDict
from torchrl import data
from torchrl.envs import EnvBase

from vecenv.adapters.common.actions import ActionReader, action_array, shifted
from vecenv.adapters.common.masks import mask_parts, mask_width
from vecenv.adapters.common.object_parts import refuse_objects
from vecenv.adapters.common.runners import all_or_reset, own_groups
from vecenv.adapters.common.terminal_first import Shown, TerminalFirst
from vecenv.adapters.torchrl.infos import InfoKeys, InfoReader
from vecenv.errors import ConfigError
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.nested import at
from vecenv.spec.spaces import Leaf, children, leaves, pick

_FLAGS = ("done", "terminated", "truncated")
_ROOT_KEYS = (*_FLAGS, "faulted", "state", "next", "collector")


class RunnerEnv(EnvBase):
    """A runner as a batched TorchRL env, with a nested tensordict for each agent group."""

    def __init__(
        self, envs: Runner, info_keys: InfoKeys | None = None, agent_info_keys: InfoKeys = ()
    ) -> None:
        terminal_first = TerminalFirst(envs)
        infos = InfoReader(envs.spec, info_keys, agent_info_keys)
        if clash := envs.spec.groups.keys() & {*_ROOT_KEYS, *(path[0] for path in infos.of_env)}:
            raise ConfigError(f"TorchRL has its own use for the key {clash}; rename those agents")
        refuse_objects(envs.spec, "TorchRL's collectors and losses work on tensors")
        super().__init__(device="cpu", batch_size=(envs.num_envs,))
        self.runner = envs
        self.group_map = {name: list(group.agents) for name, group in envs.spec.groups.items()}
        self._terminal_first, self._infos = terminal_first, infos
        if infos.of_env or infos.of_agents:
            engine_of(envs).keep_every_info()
        self._groups = envs.spec.groups
        self._masked = {
            name: list(filter(mask_width, leaves(group.action_space)))
            for name, group in self._groups.items()
        }
        self._readers = {
            name: ActionReader(group.action_space, _counted_from_start, "Follow `action_spec`")
            for name, group in self._groups.items()
        }
        self._next_seed: int | None = None
        self._declare_specs()
        self._latest = self.full_observation_spec.zero()

    def _declare_specs(self) -> None:
        lead = (self.runner.num_envs,)
        observation, action, reward, done = (data.Composite(shape=lead) for _ in range(4))
        for name, group in self._groups.items():
            shape = (*lead, len(group.agents))
            observation[name] = data.Composite(
                observation=_spec(group.observation_space, shape, bounded=False),
                mask=_flags(shape),
                alive=_flags(shape),
                shape=shape,
            )
            if self._masked[name]:
                observation[name, "action_mask"] = _mask_spec(group.action_space, shape)
            self._declare_infos(observation[name], self._infos.of_agents)
            chosen = _spec(group.action_space, shape, bounded=True)
            action[name] = data.Composite(action=chosen, shape=shape)
            earned = data.Unbounded((*shape, 1), dtype=torch.float32)
            reward[name] = data.Composite(reward=earned, shape=shape)
            done[name] = data.Composite({key: _flags((*shape, 1)) for key in _FLAGS}, shape=shape)
        if (state_space := self.runner.spec.state_space) is not None:
            observation["state"] = _spec(state_space, lead, bounded=False)
        observation["faulted"] = _flags((*lead, 1))
        self._declare_infos(observation, self._infos.of_env)
        done.update({key: _flags((*lead, 1)) for key in _FLAGS})
        self._bound_each_env(action)
        self.observation_spec = observation
        self.action_spec = action
        self.reward_spec = reward
        self.done_spec = done

    @staticmethod
    def _declare_infos(parent: Any, entries: dict[tuple[str, str], Space[Any]]) -> None:
        for path, space in entries.items():
            parent[path] = _spec(space, tuple(parent.shape), bounded=False)

    def _bound_each_env(self, action: Any) -> None:
        """Where the envs' Box actions differ in their bounds, give each row its own."""
        unlike = {
            env: {agent: group.action_space for group in own for agent in group.agents}
            for env, own in own_groups(self.runner).items()
        }
        for name, group in self._groups.items() if unlike else ():
            for leaf in leaves(group.action_space):
                if not isinstance(leaf.space, spaces.Box):
                    continue
                shape = (self.runner.num_envs, len(group.agents), *leaf.shape)
                low, high = np.full(shape, leaf.space.low), np.full(shape, leaf.space.high)
                for env, space_of in unlike.items():
                    boxes = [pick(space_of[agent], leaf.path) for agent in group.agents]
                    low[env], high[env] = [box.low for box in boxes], [box.high for box in boxes]
                key, bounds = (name, "action", *_keys(leaf)), map(torch.from_numpy, (low, high))
                if np.isfinite([low, high]).all():
                    action[key] = data.Bounded(*bounds, shape, dtype=action[key].dtype)

    def _set_seed(self, seed: int | None) -> None:
        self._next_seed = seed

    def _reset(self, tensordict: TensorDict | None = None, **kwargs: Any) -> TensorDict:
        first = self._begin_episodes(self._rows(tensordict, "_reset"), kwargs.get("options"))
        self._next_seed = None
        return first

    @all_or_reset
    def _begin_episodes(self, rows: list[int], options: Any) -> TensorDict:
        shown = self._terminal_first.begin(rows, self._next_seed, options)
        return self._remember(shown, np.zeros(len(rows), bool))

    @all_or_reset
    def step(self, tensordict: Any) -> Any:
        return super().step(tensordict)

    @all_or_reset
    def _step(self, tensordict: TensorDict) -> TensorDict:
        rows = self._rows(tensordict, "_step")
        actions, index = {}, self._index(rows)
        for name, group in self._groups.items():
            # `rollout(break_when_all_done=True)` leaves this in each group, then trips over it.
            tensordict.pop((name, "_neg_step"), None)
            chosen = _by_own_keys(group.action_space, tensordict.get((name, "action")))
            actions[name] = at(self._readers[name].read(chosen), index)
        only = next(iter(actions.values()))
        shown, batch = self._terminal_first.step(actions if len(actions) > 1 else only, rows)
        result = self._remember(shown, batch.faulted)
        cut = batch.done & (batch.truncated & ~batch.terminated).any(axis=1)
        fields: dict[tuple[str, ...], np.ndarray] = {
            ("done",): batch.done,
            ("terminated",): batch.done & ~cut,
            ("truncated",): cut,
        }
        for name, group in self._groups.items():
            columns = list(group.indices)
            ends, cuts = batch.terminated[:, columns], batch.truncated[:, columns]
            for key, value in zip(_FLAGS, (ends | cuts, ends, cuts), strict=True):
                fields[name, key] = value
            fields[name, "reward"] = batch.rewards[:, columns]
        for path, value in fields.items():
            whole = np.zeros((self.runner.num_envs, *value.shape[1:], 1), value.dtype)
            whole[index, ..., 0] = value
            result.set(path, torch.from_numpy(whole))
        return result

    def _rows(self, tensordict: TensorDict | None, key: str) -> list[int]:
        chosen = None if tensordict is None else tensordict.get(key, None)
        if chosen is None:
            return list(range(self.runner.num_envs))
        return np.flatnonzero(chosen.cpu().numpy()).tolist()

    def _index(self, rows: list[int]) -> slice | np.ndarray:
        """For rows in ascending order. A list would be converted anew for every tensor."""
        return slice(None) if len(rows) == self.runner.num_envs else np.array(rows, np.int64)

    def _remember(self, shown: Shown, faulted: np.ndarray) -> TensorDict:
        """What all envs show, now that some show something new."""
        count = len(shown.env_ids)
        news = TensorDict({"faulted": torch.tensor(faulted[:, None])}, (count,))
        if shown.state is not None:
            news["state"] = _tensors(self.runner.spec.state_space, shown.state)
        for name, group in self._groups.items():
            columns = list(group.indices)
            entries = {
                "observation": _tensors(group.observation_space, shown.obs[name]),
                "mask": torch.from_numpy(shown.acting[:, columns]),
                "alive": torch.from_numpy(shown.alive[:, columns]),
            }
            news[name] = TensorDict(entries, (count, len(columns)))
            for leaf in self._masked[name]:
                mask = pick(shown.masks[name], leaf.path)
                mask = mask.reshape(count, len(columns), *_mask_shape(leaf))
                news[(name, "action_mask", *_keys(leaf))] = torch.from_numpy(mask)
        for path, values in self._infos.read(shown.infos, shown.env_ids).items():
            news[path] = torch.from_numpy(values)
        self._latest[self._index(shown.env_ids)] = news
        for name, masked in self._masked.items():
            for leaf in filter(_spec_takes_mask, masked):
                # This is what makes TorchRL's random actions legal.
                allowed = self._latest[(name, "action_mask", *_keys(leaf))].clone()
                self.full_action_spec[(name, "action", *_keys(leaf))].update_mask(allowed)
        return self._latest.clone()

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.runner.close()
        self.is_closed = True


def _flags(shape: tuple[int, ...]) -> Any:
    return data.Categorical(2, shape, dtype=torch.bool)


def _keys(leaf: Leaf) -> tuple[str, ...]:
    return tuple(map(str, leaf.path))


def _mask_shape(leaf: Leaf) -> tuple[int, ...]:
    """The shape in which TorchRL's spec for the leaf takes a mask."""
    if isinstance(leaf.space, spaces.MultiBinary):
        return *leaf.shape, 2
    return (mask_width(leaf),)


def _spec_takes_mask(leaf: Leaf) -> bool:
    return not isinstance(leaf.space, spaces.MultiDiscrete) or len(leaf.shape) == 1


def _mask_spec(actions: Space[Any], lead: tuple[int, ...]) -> Any:
    return mask_parts(
        actions,
        lambda leaf: _flags((*lead, *_mask_shape(leaf))),
        lambda parts: data.Composite(parts, shape=lead),
    )


def _spec(space: Space[Any], lead: tuple[int, ...], bounded: bool) -> Any:
    """Observations are not `bounded`, because an absent agent's are zeros whatever the bounds."""
    if (parts := children(space)) is not None:
        specs = {str(key): _spec(part, lead, bounded) for key, part in parts}
        return data.Composite(specs, shape=lead)
    shape = (*lead, *(space.shape or ()))
    dtype = torch.from_numpy(np.zeros((), space.dtype)).dtype
    if bounded and isinstance(space, spaces.Discrete):
        return data.Categorical(int(space.n), shape, dtype=torch.int64)
    if bounded and isinstance(space, spaces.MultiDiscrete):
        return data.MultiCategorical(torch.tensor(space.nvec).expand(shape).clone(), shape)
    if bounded and isinstance(space, spaces.MultiBinary):
        return data.Binary(shape=shape, dtype=dtype)
    if bounded and isinstance(space, spaces.Box) and space.is_bounded():
        low, high = (torch.tensor(bound).expand(shape) for bound in (space.low, space.high))
        return data.Bounded(low, high, shape, dtype=dtype)
    return data.Unbounded(shape, dtype=dtype)


def _tensors(space: Any, value: Any) -> Any:
    if (parts := children(space)) is None:
        return torch.from_numpy(value)
    return {str(key): _tensors(part, value[key]) for key, part in parts}


def _by_own_keys(space: Any, value: Any) -> Any:
    """A tensordict's keys are text, whatever those of the space are."""
    if (parts := children(space)) is None:
        return value
    return {key: _by_own_keys(part, value.get(str(key))) for key, part in parts}


def _counted_from_start(leaf: Leaf, tensor: Any) -> np.ndarray:
    """TorchRL counts choices from zero."""
    array = action_array(tensor, tuple(tensor.shape[:2]), leaf.shape)
    return shifted(array, getattr(leaf.space, "start", None))

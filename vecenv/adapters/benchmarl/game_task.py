"""The `TaskClass` behind `vecenv.adapters.benchmarl.task`."""

from __future__ import annotations

import functools
import pickle
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from benchmarl.environments import TaskClass
from gymnasium import spaces
from torchrl.data import Composite
from torchrl.envs import ActionMask, DTypeCastTransform, UnsqueezeTransform

from vecenv.adapters.common.runners import closed_on_error
from vecenv.adapters.torchrl.env import RunnerEnv
from vecenv.arguments import is_list
from vecenv.errors import ConfigError
from vecenv.factory import make
from vecenv.spec.groups import Spec
from vecenv.spec.spaces import children


class GameTask(TaskClass):
    """Its `config` holds arguments of `make`. It owns no process, so it can be pickled."""

    @classmethod
    def get_task(cls, config: Mapping[str, Any]) -> GameTask:
        """Named as the method by which BenchMARL turns an entry of its registry into a task."""
        game = config["game"]
        if not (isinstance(game, str) or callable(game)):
            raise ConfigError(f"a task's game is one name or one factory, not {game!r}")
        if taken := sorted(config.keys() & {"num_envs", "seed"}):
            raise ConfigError(f"BenchMARL's experiment decides {taken}; leave that out")
        if is_list(config.get("game_kwargs")):
            raise ConfigError("a task's game_kwargs is one dict: its two runners differ in size")
        try:
            pickle.dumps(config)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ConfigError(
                f"BenchMARL saves its task with pickle, which fails on this one ({error}); "
                "give a game's name, or a class or function from the top level of a module"
            ) from error
        name = game if isinstance(game, str) else getattr(game, "__name__", "game")
        return cls(re.sub(r"\W+", "_", name), dict(config))  # it names a folder

    @staticmethod
    def env_name() -> str:
        return "vecenv"

    @functools.cached_property
    def _spec(self) -> Spec:
        """BenchMARL asks about the actions before it makes any env, so one is built to tell."""
        workers = 0 if self.config.get("workers") == 0 else 1
        with make(**{**self.config, "workers": workers, "standby": 0}) as runner:
            spec = runner.spec
        actions = [group.action_space for group in spec.groups.values()]
        if not (all(map(_is_vector, actions)) or all(map(_is_choice, actions))):
            raise ConfigError(
                "BenchMARL needs every agent's action to be a Discrete, or every agent's a Box "
                f"with one axis, but this game has {actions}"
            )
        if spec.state_space is not None and children(spec.state_space) is not None:
            raise ConfigError("BenchMARL takes a state of one array only; pass state=False")
        if spec.max_episode_steps is None:
            raise ConfigError(
                "BenchMARL needs a limit on an episode's steps; set max_episode_steps"
            )
        return spec

    def supports_discrete_actions(self) -> bool:
        return all(_is_choice(group.action_space) for group in self._spec.groups.values())

    def supports_continuous_actions(self) -> bool:
        return not self.supports_discrete_actions()

    def get_env_fun(
        self, num_envs: int, continuous_actions: bool, seed: int | None, device: Any
    ) -> Callable[[], RunnerEnv]:
        if torch.device(device).type != "cpu":
            raise ConfigError(
                f'the games are on the CPU, so sampling_device must be "cpu", not {device!r}; '
                "train_device may be any"
            )
        return functools.partial(_make_env, {**self.config, "num_envs": num_envs, "seed": seed})

    def get_env_transforms(self, env: Any) -> list[Any]:
        """Its models take floats with at least one axis, and its random actions need the masks."""
        transforms = []
        shown = env.full_observation_spec_unbatched
        inputs = _select(shown, [*_in_groups(env, "observation"), "state"])
        for key, part in inputs.items(include_nested=True, leaves_only=True):
            if part.dtype != torch.float32:
                transforms.append(
                    DTypeCastTransform(part.dtype, torch.float32, [key], in_keys_inv=[])
                )
            if part.ndim == (0 if key == "state" else 1):
                transforms.append(UnsqueezeTransform(-1, in_keys=[key]))
        if self.supports_discrete_actions():
            for name in env.group_map:
                transforms.append(ActionMask((name, "action"), (name, "action_mask")))
        return transforms

    def max_steps(self, env: Any) -> int:
        return env.runner.spec.max_episode_steps

    def group_map(self, env: Any) -> dict[str, list[str]]:
        return env.group_map

    def observation_spec(self, env: Any) -> Composite:
        return _select(env.full_observation_spec_unbatched, _in_groups(env, "observation"))

    def action_mask_spec(self, env: Any) -> Composite | None:
        return _if_any(_select(env.full_observation_spec_unbatched, _in_groups(env, "action_mask")))

    def state_spec(self, env: Any) -> Composite | None:
        return _if_any(_select(env.full_observation_spec_unbatched, ["state"]))

    def info_spec(self, env: Any) -> Composite | None:
        return _if_any(_select(env.full_observation_spec_unbatched, ["info"]))

    def action_spec(self, env: Any) -> Composite:
        return env.full_action_spec_unbatched

    def has_render(self, env: Any) -> bool:
        return True

    @staticmethod
    def render_callback(experiment: Any, env: Any, data: Any) -> np.ndarray:
        (picture,) = env.runner.render(0)
        if picture is None:  # `has_render` is asked before the first reset, when no game can tell
            warnings.warn("the game draws nothing; set the experiment's render=False", stacklevel=1)
            return np.zeros((2, 2, 3), np.uint8)
        return picture

    def log_info(self, batch: Any) -> dict[str, float]:
        """BenchMARL averages infos over all steps, but an outcome belongs to an episode."""
        after, family = batch["next"], self._spec.family
        logged = {"collection/faults": float(after["faulted"].sum())}
        if family is not None and family.outcome and family.outcome not in family.summed:
            known = after["done"] & after["has_info", family.outcome]
            if known.any():
                won = after["info", family.outcome][known] > 0
                logged["collection/win_rate"] = won.float().mean().item()
        return logged


def _make_env(arguments: Mapping[str, Any]) -> RunnerEnv:
    runner = make(**arguments)
    with closed_on_error(runner):
        return RunnerEnv(runner)


def _is_choice(space: Any) -> bool:
    return isinstance(space, spaces.Discrete)


def _is_vector(space: Any) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def _in_groups(env: Any, key: str) -> list[Any]:
    return [(name, key) for name in env.group_map]


def _select(spec: Composite, keys: list[Any]) -> Composite:
    """Those of `keys` that `spec` has, with the shapes of the groups that hold them."""
    chosen = Composite(device=spec.device)
    for key in keys:
        if (part := spec.get(key, None)) is not None:
            if isinstance(key, tuple):
                chosen[key[0]] = Composite(shape=spec[key[0]].shape, device=spec.device)
            chosen[key] = part.clone()
    return chosen


def _if_any(spec: Composite) -> Composite | None:
    return None if spec.is_empty() else spec

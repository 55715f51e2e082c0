"""Presents a runner as a DI-engine env manager. See docs/trainers/ding.md."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from vecenv.adapters.common.actions import ActionReader, action_array
from vecenv.adapters.common.masks import FloatMasks
from vecenv.adapters.common.object_parts import has_objects, objects_as_tuples
from vecenv.adapters.common.runners import all_or_reset, closed_on_error
from vecenv.adapters.common.terminal_first import Shown, TerminalFirst
from vecenv.arguments import flag
from vecenv.errors import ActionError, ConfigError, NotSteppingError, pip_install, require
from vecenv.factory import make
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.groups import only_group
from vecenv.spec.nested import at
from vecenv.spec.seeding import env_seeds
from vecenv.spec.spaces import Leaf
from vecenv.table.episodes import absent_from, mean_return
from vecenv.transforms.flattening import Flattener
from vecenv.worker.snapshot import snapshot

__all__ = ["EnvManager", "register", "wrap"]

_REMEDY = (
    "DI-engine's pins conflict with current torch, so run "
    f"`{pip_install('--no-deps DI-engine')}` and add its other packages as vecenv's "
    "docs/trainers/ding.md says"
)


class EnvTimestep(NamedTuple):
    """Has the fields of DI-engine's `BaseEnvTimestep`."""

    obs: Any
    reward: np.ndarray
    done: bool
    info: dict[Any, Any]


def wrap(
    envs: Runner,
    *,
    team: bool | None = None,
    agent_specific_state: bool = False,
    episode_num: float = math.inf,
) -> EnvManager:
    """Return an `EnvManager` for DI-engine's collectors and evaluators. DI-engine is not needed.

    Args:
        envs: The runner, in any auto-reset mode.
        team: Makes each observation a dict of "agent_state" (A, ...), "global_state" and, where
            there are masks, "action_mask" (A, n). `None` does so unless the game has just one
            agent.
        agent_specific_state: Gives "global_state" a row for each agent, as DI-engine's MAPPO needs.
            A row is the agent's observation followed by the state.
        episode_num: An env leaves `ready_obs` once it has finished this many episodes.

    Raises:
        ConfigError: `envs` is not a runner, `team` is false for several agents, or `episode_num` is
            below 1.
        GroupError: The agents form several groups. Pass `pad=True` to `make`.
    """
    return EnvManager(
        envs, team=team, agent_specific_state=agent_specific_state, episode_num=episode_num
    )


def register() -> None:
    """Let DI-engine's configs choose `env_manager=dict(type="vecenv")`.

    Raises:
        MissingPackageError: DI-engine is not installed.
    """
    registry = require("ding.utils", _REMEDY).ENV_MANAGER_REGISTRY
    if "vecenv" not in registry:
        registry.register("vecenv", _Configured)


class EnvManager:
    """A runner with the members of DI-engine's `BaseEnvManager` that trainers use.

    Get one from `wrap`, and call `launch` before anything else but `seed`. No array that it returns
    is ever reused.

    Attributes:
        runner: The runner underneath. Closing the manager closes it.
        env_num: The number of envs.
        observation_space: The space of one env's observation.
        action_space: The space of one env's action, which for a team has a row for each agent.
        reward_space: The space of one env's reward, which has shape (1,).
    """

    def __init__(
        self,
        envs: Runner,
        *,
        team: bool | None = None,
        agent_specific_state: bool = False,
        episode_num: float = math.inf,
    ) -> None:
        self._terminal_first = TerminalFirst(envs)
        self._group = only_group(envs.spec.groups, "observation_space")
        self._team = len(envs.agents) > 1 if team is None else flag("team", team)
        if len(envs.agents) > 1 and not self._team:
            raise ConfigError(f"team=False needs a game of one agent, not of {envs.agents}")
        if not isinstance(episode_num, (int, float, np.integer)) or not episode_num >= 1:
            raise ConfigError(f"episode_num must be from 1 up, not {episode_num!r}")
        self.runner = envs
        self.env_num = envs.num_envs
        self._agent_specific_state = flag("agent_specific_state", agent_specific_state)
        self._episode_num = episode_num
        self._episodes_before: list[int] | None = None  # None until launched
        self._ready: dict[int, Any] = {}
        self._seeds: dict[int, int] = {}
        self._seed_once = True
        self._masks = FloatMasks(envs.spec.action_space, (len(envs.agents),))
        self._flat_obs = Flattener(envs.spec.observation_space, one_hot=False)
        self._flat_state = None
        if envs.spec.state_space is not None:
            self._flat_state = Flattener(envs.spec.state_space, one_hot=False)
        self._has_objects = has_objects(envs.spec.observation_space)
        self.observation_space = self._observation_space()
        self.action_space = envs.spec.action_space
        if self._team:
            self.action_space = batch_space(self.action_space, len(envs.agents))
        remedy = f"Give each env an action in {self.action_space}"
        as_array = functools.partial(_stack, len(envs.agents))
        self._actions = ActionReader(envs.spec.action_space, as_array, remedy)
        self.reward_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        engine_of(envs).keep_every_info()

    @property
    def closed(self) -> bool:
        """Whether the runner is closed. As in DI-engine, it is also true before `launch`."""
        return self._episodes_before is None or self.runner.closed

    @property
    def ready_obs(self) -> dict[int, Any]:
        """The observation of each env that waits for an action, by env id."""
        return dict(sorted(self._ready.items()))

    @property
    def ready_obs_id(self) -> list[int]:
        """The ids of the envs that wait for an action, in ascending order."""
        return sorted(self._ready)

    @property
    def ready_imgs(self) -> dict[int, Any]:
        """A picture of each env that waits for an action, by env id."""
        return dict(zip(self.ready_obs_id, self.runner.render(self.ready_obs_id), strict=True))

    @property
    def done(self) -> bool:
        """Whether every env has finished its `episode_num` episodes."""
        return all(map(self.env_state_done, range(self.env_num)))

    def env_state_done(self, env_id: int) -> bool:
        """Whether the env has finished its `episode_num` episodes."""
        if self._episodes_before is None or self._episode_num == math.inf:
            return False
        played = self.runner.stats.summary(env_id)["episodes"] - self._episodes_before[env_id]
        return bool(played >= self._episode_num)

    def seed(
        self, seed: int | Sequence[int] | Mapping[int, int], dynamic_seed: bool | None = None
    ) -> None:
        """Set the seeds for the next `reset`, or with `dynamic_seed=False` for every full `reset`.

        Args:
            seed: An int from which each env's seed is derived, a list with one for each env, or a
                dict by env id.

        Raises:
            ConfigError: A seed is not an int from 0 up, or the list has the wrong length.
        """
        if isinstance(seed, Mapping):
            self._seeds.update(zip(seed, env_seeds(list(seed.values()), list(seed)), strict=True))
        else:
            self._seeds = dict(enumerate(env_seeds(seed, engine_of(self.runner).settings.numbers)))
        self._seed_once = dynamic_seed is not False

    def launch(self, reset_param: Mapping[int, Any] | None = None) -> None:
        """Begin an episode in every env, and count towards `episode_num` from now on.

        `reset_param` holds reset options by env id.
        """
        self._episodes_before = [summary["episodes"] for summary in self.runner.stats.per_env()]
        self.reset({**dict.fromkeys(range(self.env_num)), **reset_param} if reset_param else None)

    def reset(self, reset_param: Mapping[int, Any] | None = None) -> None:
        """Begin new episodes, whose first observations are then in `ready_obs`.

        Args:
            reset_param: The ids of the envs to reset, each with its reset options or `None`.
                Without it, every env is reset.

        Raises:
            NotSteppingError: `launch` has not been called.
            ConfigError: There is no env with one of the ids.
        """
        self._check_launched()
        chosen = dict.fromkeys(range(self.env_num)) if reset_param is None else reset_param
        self._check_ids(chosen)
        seeds = self._seeds if self._seed_once or reset_param is None else {}
        self._begin_episodes(chosen, seeds)
        if self._seed_once:
            self._seeds = {env: seed for env, seed in seeds.items() if env not in chosen}

    @all_or_reset
    def _begin_episodes(self, chosen: Mapping[int, Any], seeds: Mapping[int, int]) -> None:
        plain = [env for env, options in chosen.items() if not self._changes_options(env, options)]
        unseeded = [env for env in plain if env not in seeds]
        seeded = [env for env in plain if env in seeds]
        # Envs that are reset in one call are reset at the same time.
        for envs in (unseeded, seeded, *([env] for env in chosen if env not in plain)):
            if envs:
                own = [seeds[env] for env in envs] if envs[0] in seeds else None
                self._make_ready(self._terminal_first.begin(envs, own, chosen[envs[0]]))

    def _changes_options(self, env: int, options: Any) -> bool:
        """As in DI-engine, options last until others, or empty ones, replace them."""
        return bool(options) or (options == {} and bool(engine_of(self.runner).envs.options[env]))

    @all_or_reset
    def step(self, actions: Mapping[int, Any]) -> dict[int, EnvTimestep]:
        """Step the envs whose ids are the keys of `actions`, and return their timesteps by id.

        A timestep has `obs`, `reward`, `done` and `info`. The reward is the mean over the agents,
        with shape (1,). The timestep that ends an episode has its last observation and
        `info["eval_episode_return"]`, and `ready_obs` then has the next episode's first. A fault
        ends the episode with `info["abnormal"]` instead.

        Raises:
            ActionError: `actions` is not a dict, or an action is refused. No env has stepped.
            NotSteppingError: `launch` has not been called.
            ConfigError: There is no env with one of the ids.
            GameError: A game raised, or its data does not fit its spaces.
        """
        self._check_launched()
        if not isinstance(actions, Mapping):
            raise ActionError(f"actions must be a dict by env id, not a {type(actions).__name__}")
        self._check_ids(actions)
        if not actions:
            return {}
        chosen = self._actions.read(list(actions.values()), lists=1)
        shown, batch = self._terminal_first.step(chosen, list(actions))
        rewards = batch.rewards.mean(axis=1, keepdims=True)
        episodes = {episode.env: episode for episode in batch.episodes}
        timesteps = {}
        for row, env in enumerate(shown.env_ids):
            info, done = dict(shown.infos[row]), bool(batch.done[row])
            if batch.faulted[row]:
                info["abnormal"] = True
            elif done:
                earned = mean_return(episodes[env].returns, absent_from(episodes[env]))
                info.setdefault("eval_episode_return", earned)
                cut = batch.truncated[row] & ~batch.terminated[row]
                info["TimeLimit.truncated"] = bool(cut.any())
            self._ready[env] = obs = self._observation(shown, row)
            timesteps[env] = EnvTimestep(obs if done else snapshot(obs), rewards[row], done, info)
            if done:
                del self._ready[env]
        if due := [
            env for env in actions if env not in self._ready and not self.env_state_done(env)
        ]:
            self._make_ready(self._terminal_first.begin(due))
        return timesteps

    def random_action(self) -> dict[int, Any]:
        """Return random legal actions for the envs in `ready_obs`, in the form `step` takes."""
        actions = self.runner.sample_actions(self.runner.observe(self.ready_obs_id))
        return {env: at(actions, row) for row, env in enumerate(self.ready_obs_id)}

    def close(self) -> None:
        """Close the runner, with its games and workers. It is safe to repeat."""
        self.runner.close()

    def _check_launched(self) -> None:
        if self._episodes_before is None:
            raise NotSteppingError("the env manager has not been launched; call launch() first")

    def _check_ids(self, env_ids: Any) -> None:
        if unknown := [env for env in env_ids if env not in range(self.env_num)]:
            raise ConfigError(f"no env {unknown[0]!r}; ids run from 0 to {self.env_num - 1}")

    def _make_ready(self, shown: Shown) -> None:
        for row, env in enumerate(shown.env_ids):
            self._ready[env] = self._observation(shown, row)

    def _observation(self, shown: Shown, row: int) -> Any:
        if not self._team:
            return at(shown.obs[self._group], (row, 0))
        obs, size = at(shown.obs[self._group], row), len(self.runner.agents)
        flat_obs, flat_state = self._flat_obs, self._flat_state
        state = flat_obs.flatten(obs, ()) if flat_state is None else at(shown.state, row)
        if self._agent_specific_state:
            shared = state if flat_state is None else flat_state.flatten(state, ())
            state = np.hstack([flat_obs.flatten(obs, (size,)), np.tile(shared, (size, 1))])
        obs = objects_as_tuples(obs) if self._has_objects else obs
        observed = {"agent_state": obs, "global_state": state}
        if self._masks.space is not None:
            observed["action_mask"] = self._masks.at(shown.masks[self._group], row)
        return observed

    def _observation_space(self) -> Space[Any]:
        spec, size = self.runner.spec, len(self.runner.agents)
        if not self._team:
            return spec.observation_space
        obs = batch_space(spec.observation_space, size)
        width = self._flat_obs.width
        state = _floats(size * width) if spec.state_space is None else spec.state_space
        if self._agent_specific_state:
            state = _floats(size, width + Flattener(state, one_hot=False).width)
        parts = {"agent_state": obs, "global_state": state}
        if self._masks.space is not None:
            parts["action_mask"] = self._masks.space
        return spaces.Dict(parts)


def _stack(agents: int, leaf: Leaf, by_env: Sequence[Any]) -> np.ndarray:
    shape = (agents, *leaf.shape)  # a lone agent's action may lack the first axis
    return np.stack([action_array(one, (agents,), leaf.shape).reshape(shape) for one in by_env])


def _floats(*shape: int) -> Space[Any]:
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


class _Configured(EnvManager):
    """What DI-engine builds from its factories and `cfg.env.manager`."""

    @classmethod
    def default_config(cls) -> Any:
        defaults = {"episode_num": math.inf, "team": None, "agent_specific_state": False}
        easydict = require("easydict", _REMEDY)
        return easydict.EasyDict(**defaults, settings={}, cfg_type="VecEnvManagerDict")

    def __init__(self, env_fn: Sequence[Callable[..., Any]], cfg: Mapping[str, Any]) -> None:
        if not cfg.get("auto_reset", True):
            raise ConfigError("vecenv's env manager always resets; use episode_num to stop envs")
        theirs = {f"{key}_s": cfg.get(key) for key in ("step_timeout", "reset_timeout")}
        deadlines = {key: value for key, value in theirs.items() if value is not None}
        runner = make(list(env_fn), **{**deadlines, **cfg.get("settings", {})})
        options = cfg.keys() & {"team", "agent_specific_state", "episode_num"}
        with closed_on_error(runner):
            super().__init__(runner, **{key: cfg[key] for key in options})

"""xuance's six multi-agent vector envs, as thin layers over the runner. xuance is not needed."""

from __future__ import annotations

import logging
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.adapters.common.by_agent import ActionStacker, unstack
from vecenv.adapters.common.runners import all_or_reset, closed_on_error
from vecenv.adapters.xuance.factories import runner_factories
from vecenv.arguments import mapping, require_int
from vecenv.errors import ConfigError, VecEnvError
from vecenv.factory import make
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.xuance import ledger
from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.runner import engine_of
from vecenv.settings import Settings
from vecenv.spec.nested import at

logger = logging.getLogger("vecenv")

ByAgent = dict[Any, Any]
Info = dict[str, Any]

# xuance's conventions decide these arguments of `make`.
_FIXED = {"autoreset": "same_step", "copy": True, "pad": False, "state": True}


class SubprocVecMultiAgentEnv:
    """Takes the place of xuance's class of this name, and plays its games in a runner's workers.

    Results are lists with an entry for each env. They are yours, and no later step changes them.
    The step that ends an episode returns its last observations, and its info has the next episode's
    first frame in `reset_obs`, `reset_state` and `reset_avail_actions`. A fault truncates the
    episode, with its cause in `info["fault"]`. Errors are those of `make` and `Runner`.

    Args:
        env_fns: A factory or a game's name for each env. A factory returns a xuance env or any
            other game.
        env_seed: Factory i is called with `env_seed=env_seed + i`. `None` fixes no seed.
        context: How workers start, as `start_method` in `make`.
        in_series: The most envs in one worker. `None` gives a worker for each usable CPU.
        **settings: Further arguments of `make`, such as deadlines. xuance's conventions decide
            `num_envs`, `seed`, `autoreset`, `copy`, `pad` and `state`, so these raise
            `ConfigError`.

    Attributes:
        runner: The runner underneath, for its `stats`, `processes()` and `call`.
        buf_obs: The observations that were last returned. As in xuance, you may assign into this
            list and the next three.
        buf_state: The `state` of each info that was last returned.
        buf_avail_actions: The `avail_actions` of each.
        buf_info: Those infos.

    It also has xuance's `num_envs`, `agents`, `num_agents`, `observation_space`, `action_space`,
    `state_space`, `max_episode_steps`, `env_info` and `groups_info`.
    """

    _family: str | None = None
    _in_process = False

    def __init__(
        self,
        env_fns: Iterable[Callable[..., Any] | str],
        env_seed: int | None,
        context: str = "spawn",
        in_series: int | None = None,
        **settings: Any,
    ) -> None:
        if clash := settings.keys() & {*_FIXED, "seed", "num_envs"}:
            raise ConfigError(f"xuance's conventions decide {sorted(clash)}; leave that out")
        if env_seed is not None and not isinstance(env_seed, numbers.Integral):
            raise ConfigError(f"env_seed must be an int or None, not {env_seed!r}")
        factories = runner_factories(
            env_fns,
            env_seed is not None,
            mapping("game_kwargs", settings.pop("game_kwargs", None)),
            settings.pop("transforms", ()),
        )
        self.num_envs = count = len(factories)
        workers = _workers(count, in_series)
        in_run = Settings(num_envs=count, rank=settings.get("rank")).numbers
        defaults = {
            "seed": None if env_seed is None else [env_seed + index for index in in_run],
            "workers": 0 if self._in_process else workers,
            "start_method": context,
            "infos": "all",
            "family": self._family,
        }
        self.runner = make(factories, **{**defaults, **settings, **_FIXED})
        with closed_on_error(self.runner):
            (description,) = self.runner.call("describe", env_ids=0)
        engine_of(self.runner).envs.other_calls.clear()  # a fault's cause must not name our own
        self.env_info, self.groups_info, self._boxed = description
        self.agents = list(self.env_info["agents"])
        self._dicts = AgentDicts(self.agents)
        self._ledgers = ledger.LedgerReader(self._dicts)
        self._stacker = ActionStacker(self.runner.spec)
        self.num_agents = self.env_info["num_agents"]
        self.observation_space = self.env_info["observation_space"]
        self.action_space = self.env_info["action_space"]
        self.state_space = self.env_info["state_space"]
        self.max_episode_steps = self.runner.spec.max_episode_steps
        state_shape = getattr(self.state_space, "shape", None) or ()
        self.buf_state: list[Any] = [np.zeros(state_shape) for _ in range(count)]
        self.buf_obs: list[ByAgent] = [{} for _ in range(count)]
        self.buf_avail_actions: list[Any] = [{} for _ in range(count)]
        self.buf_info: list[Info] = [{} for _ in range(count)]

    def __enter__(self) -> SubprocVecMultiAgentEnv:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        """Whether the runner is closed."""
        return self.runner.closed

    @property
    def waiting(self) -> bool:
        """Whether `step_async` has started a step that `step_wait` has not returned yet."""
        return engine_of(self.runner).status(0).stepping

    @all_or_reset
    def reset(self) -> tuple[list[ByAgent], list[Info]]:
        """Begin a new episode in every env, and drop any step that is under way.

        Returns:
            A list of observations, each a dict by agent, and a list of infos. An info has `state`,
            `avail_actions`, `agent_mask`, `episode_step` and `episode_score` beside the game's own
            entries.
        """
        try:
            engine_of(self.runner).cancel()
            batch = self.runner.reset()
        except VecEnvError as error:
            # xuance's agents swallow this exception, and fail later on the empty buffers.
            logger.error("reset failed: %s", error)
            raise
        obs, infos = self._read(batch)
        self._publish(obs, infos, batch)
        return obs, infos

    @all_or_reset
    def step(self, actions: Sequence[ByAgent]) -> tuple[list[Any], ...]:
        """Step every env, given a list with a dict of actions by agent for each.

        Returns:
            Five lists, of observations, rewards, terminated, truncated and infos. The first three
            have a dict by agent for each env, and truncated has one bool for each.
        """
        return self._present(self.runner.step(self._stack(actions)))

    def step_async(self, actions: Sequence[ByAgent]) -> None:
        """Start a step, with actions as for `step`, and return at once."""
        self.runner.step_async(self._stack(actions))

    @all_or_reset
    def step_wait(self) -> tuple[list[Any], ...]:
        """Wait for the step that `step_async` started, and return what `step` does."""
        return self._present(self.runner.step_wait())

    def render(self, mode: str = "rgb_array") -> list[Any]:
        """Return a list of what each env draws in this `mode`."""
        return [picture for (picture,) in self.runner.call("render_as", mode)]

    def close(self) -> None:
        """Close the runner, with its games and workers. It is safe to repeat."""
        self.runner.close()

    def _stack(self, actions: Any) -> Any:
        if self.num_envs == 1 and isinstance(actions, Mapping):
            actions = [actions]
        return self._stacker.stack(actions)

    def _present(self, batch: Batch) -> tuple[list[Any], ...]:
        obs, infos = self._read(batch)
        ledgers = batch.state[0]
        if (ended := batch.done.nonzero()[0]).size:
            last_ledgers = batch.final_state[0]
            # A fault repeats the last good frame. xuance files transitions by `episode_step`.
            last_ledgers[batch.faulted, ledger.REWARD] = 0
            last_ledgers[batch.faulted, ledger.STEP] += 1
            ledgers = ledgers.copy()
            ledgers[ended] = last_ledgers[ended]
            for env, seen, info in zip(ended.tolist(), *self._read(batch, ended), strict=True):
                info["reset_obs"] = obs[env]
                for key in ("avail_actions", "state"):
                    info[f"reset_{key}"] = batch.reset_infos[env].get(key, infos[env][key])
                obs[env], infos[env] = seen, info
        self._publish(obs, infos, batch)
        rewards, terminated = self._ledgers.results(ledgers)
        return obs, rewards, terminated, batch.truncated[:, 0].tolist(), infos

    def _read(
        self, batch: Batch, ended: np.ndarray | None = None
    ) -> tuple[list[ByAgent], list[Info]]:
        """The observations, and the infos that xuance's wrapper adds.

        With `ended`, they are those of the last frames of these envs.
        """
        ledgers, masks, state = batch.state if ended is None else at(batch.final_state, ended)
        count = len(ledgers)
        if isinstance(masks, np.ndarray):
            masks = self._dicts.split(masks)
        elif masks:  # an array for each agent
            masks = list(map(self._dicts.keyed, zip(*masks, strict=True)))
        else:
            masks = [None] * count
        states = [None] * count if self.state_space is None else list(unstack(state, count))
        infos = self._ledgers.infos(ledgers, masks, states)
        return self._observations(batch, ended, count), infos

    def _observations(self, batch: Batch, ended: np.ndarray | None, count: int) -> list[ByAgent]:
        groups = self.runner.spec.groups
        found = []
        for name in groups:
            part = batch if len(groups) == 1 else batch.groups[name]
            obs = part.obs if ended is None else at(part.final_obs, ended)
            found.append(obs[0] if self._boxed else obs)
        if len(found) == 1 and isinstance(found[0], np.ndarray):
            return self._dicts.split(found[0])
        merged = [dict.fromkeys(self.agents) for _ in range(count)]
        for group, obs in zip(groups.values(), found, strict=True):
            for target, row in zip(merged, unstack(obs, count), strict=True):
                target.update(zip(group.agents, unstack(row, len(group.agents)), strict=True))
        return merged

    def _publish(self, obs: list[ByAgent], infos: list[Info], batch: Batch) -> None:
        if (parts := parts_of(batch)).infos or parts.reset_infos:
            for info, own in zip(infos, batch.infos, strict=True):
                info.update(own)
        # New lists each time: xuance keeps the old ones, and assigns into these.
        self.buf_obs, self.buf_info = list(obs), list(infos)
        self.buf_state = [info["state"] for info in infos]
        self.buf_avail_actions = [info["avail_actions"] for info in infos]


def _workers(count: int, in_series: Any) -> int | None:
    if in_series is None:
        return None
    return -(-count // require_int("in_series", in_series))


class _Counting(SubprocVecMultiAgentEnv):
    def _totals(self, key: str) -> np.ndarray:
        return np.array([summary[key] for summary in self.runner.stats.per_env()], np.int32)

    @property
    def battles_game(self) -> np.ndarray:
        """How many episodes with a known outcome each env has finished, as an (E,) int32 array."""
        return self._totals("battles_game")

    @property
    def battles_won(self) -> np.ndarray:
        """How many episodes each env has won, as an (E,) int32 array."""
        return self._totals("battles_won")


class SubprocVecEnv_StarCraft2(_Counting):
    """A `SubprocVecMultiAgentEnv` with xuance's counters for StarCraft II.

    The counters are never cleared, and leave out episodes that a fault has cut. Each read gives a
    new array.
    """

    _family = "smac"

    @property
    def num_enemies(self) -> int:
        """The number of enemy units, or 0 if the game's `env_info` does not say."""
        return int(self.env_info.get("num_enemies", 0))

    @property
    def dead_allies_count(self) -> np.ndarray:
        """How many allies have died in each env's finished episodes, as an (E,) int32 array."""
        return self._totals("dead_allies")

    @property
    def dead_enemies_count(self) -> np.ndarray:
        """How many enemies have died in each env's finished episodes, as an (E,) int32 array."""
        return self._totals("dead_enemies")


class SubprocVecEnv_Football(_Counting):
    """A `SubprocVecMultiAgentEnv` with xuance's counters for Football.

    An episode is won if the sum of its steps' `score_reward` is above 0. The counters are never
    cleared, and leave out episodes that a fault has cut. Each read gives a new array.
    """

    _family = "football"

    @property
    def num_adversaries(self) -> int:
        """The number of adversaries, or 0 if the game's `env_info` does not say."""
        return int(self.env_info.get("num_adversaries", 0))


class DummyVecMultiAgentEnv(SubprocVecMultiAgentEnv):
    """A `SubprocVecMultiAgentEnv` whose games run in the caller's process, without deadlines."""

    _in_process = True

    @property
    def envs(self) -> list[Any]:
        """A list of the games themselves, each with xuance's interface."""
        return self.runner.get_attr("env")


class DummyVecEnv_StarCraft2(DummyVecMultiAgentEnv, SubprocVecEnv_StarCraft2):
    """A `SubprocVecEnv_StarCraft2` whose games run in the caller's process, and are in `envs`."""


class DummyVecEnv_Football(DummyVecMultiAgentEnv, SubprocVecEnv_Football):
    """A `SubprocVecEnv_Football` whose games run in the caller's process, and are in `envs`."""

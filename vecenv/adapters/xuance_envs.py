"""xuance's six multi-agent vector envs, as thin layers over the runner. xuance is not needed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from vecenv.batch import Batch
from vecenv.errors import ActionError, ConfigError
from vecenv.family import Family
from vecenv.games import xuance_ledger as ledger
from vecenv.making import make
from vecenv.spaces import children, leaves, nest, pick
from vecenv.spec import GroupSpec

ByAgent = dict[Any, Any]

# xuance judges a Football episode by its last step alone.
_LAST_GOAL = Family("football", last=("score_reward",), outcome="score_reward")


class SubprocVecMultiAgentEnv:
    """A drop-in for xuance's class of this name, with vecenv's speed and supervision.

    The step that ends an episode returns its terminal observation, and the next episode's first in
    `info["reset_obs"]`. A fault ends the episode as truncated, with its cause in `info["fault"]`.

    Args:
        env_fns: Factory i is called with `env_seed=env_seed + i`.
        context: How workers start; see `start_method` in `make`.
        in_series: Envs per worker. By default there is a worker per usable CPU.
        settings: Further arguments for `make`, such as deadlines.

    Attributes:
        runner: The runner underneath, for its `stats` and `processes()`.
    """

    _family: Family | str | None = None
    _in_process = False

    def __init__(
        self,
        env_fns: Iterable[Callable[..., Any]],
        env_seed: int | None,
        context: str = "spawn",
        in_series: int | None = None,
        **settings: Any,
    ) -> None:
        env_fns = list(env_fns)
        self.num_envs = count = len(env_fns)
        if in_series is not None and in_series < 1:
            raise ConfigError(f"in_series must be from 1 up, not {in_series!r}")
        workers = None if in_series is None else -(-count // in_series)
        seeded = env_seed is not None
        factories = {id(fn): functools.partial(ledger.build, fn, seeded) for fn in env_fns}
        self.runner = make(
            [factories[id(fn)] for fn in env_fns],
            seed=None if env_seed is None else [env_seed + index for index in range(count)],
            autoreset="same_step",
            infos="all",
            copy=True,
            pad=False,
            **{
                "workers": 0 if self._in_process else workers,
                "start_method": context,
                "family": self._family,
                **settings,
            },
        )
        self.env_info, self.groups_info = self.runner.call("describe", env_ids=0)[0]
        self.agents = self.env_info["agents"]
        self.num_agents = self.env_info["num_agents"]
        self.observation_space = self.env_info["observation_space"]
        self.action_space = self.env_info["action_space"]
        self.state_space = self.env_info["state_space"]
        self.max_episode_steps = self.env_info["max_episode_steps"]
        self.waiting = False
        blank = np.zeros(getattr(self.state_space, "shape", None) or ())
        self.buf_state: list[Any] = [blank.copy() for _ in range(count)]
        self.buf_obs: list[ByAgent] = [{} for _ in range(count)]
        self.buf_avail_actions: list[Any] = [{} for _ in range(count)]
        self.buf_info: list[dict[str, Any]] = [{} for _ in range(count)]

    @property
    def closed(self) -> bool:
        return self.runner.closed

    def reset(self) -> tuple[list[ByAgent], list[dict[str, Any]]]:
        if self.waiting:
            self.step_wait()
        batch = self.runner.reset()
        obs, infos, _ = self._read(batch, final=False)
        for info, own in zip(infos, batch.infos, strict=True):
            info.update({**own, **info})
        return self._publish(obs, infos)

    def step(self, actions: Sequence[ByAgent]) -> tuple[list[Any], ...]:
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        if isinstance(actions, Mapping) and self.num_envs == 1:
            actions = [actions]
        groups = self.runner.spec.groups
        by_group = {name: _stack(group, actions) for name, group in groups.items()}
        self.runner.step_async(by_group if len(groups) > 1 else by_group.popitem()[1])
        self.waiting = True

    def step_wait(self) -> tuple[list[Any], ...]:
        self.waiting = False
        batch = self.runner.step_wait()
        obs, infos, books = self._read(batch, final=False)
        if (ended := np.flatnonzero(batch.done)).size:
            books = books.copy()
            last_obs, last_infos, books[ended] = self._read(batch, final=True, rows=ended)
            books[batch.faulted, ledger.REWARD] = 0
            for env, seen, info in zip(ended.tolist(), last_obs, last_infos, strict=True):
                info["reset_obs"] = obs[env]
                info["reset_avail_actions"] = infos[env]["avail_actions"]
                info["reset_state"] = infos[env]["state"]
                obs[env], infos[env] = seen, info
        for info, own in zip(infos, batch.infos, strict=True):
            if own:
                info.update({**own, **info})
        rewards = self._by_agent(books[:, ledger.REWARD].tolist())
        terminated = self._by_agent(books[:, ledger.TERMINATED].astype(bool).tolist())
        obs, infos = self._publish(obs, infos)
        return obs, rewards, terminated, batch.truncated[:, 0].tolist(), infos

    def render(self, mode: str = "rgb_array") -> list[Any]:
        return self.runner.call("render_as", mode)

    def close(self) -> None:
        self.runner.close()

    def _read(
        self, batch: Batch, final: bool, rows: Any = slice(None)
    ) -> tuple[list[ByAgent], list[dict[str, Any]], np.ndarray]:
        """The observations, the infos that xuance's wrapper adds, and the ledgers."""
        books, *state = batch.final_state if final else batch.state
        books, count = books[rows], len(books[rows])
        obs: list[ByAgent] = [dict.fromkeys(self.agents) for _ in range(count)]
        masks: list[Any] = [{} for _ in range(count)]
        for name, group in self.runner.spec.groups.items():
            part: Any = batch if len(self.runner.spec.groups) == 1 else batch.groups[name]
            seen, allowed = part.final_obs if final else part.obs
            seen = _unstack(group.observation_space[0], seen, rows, 2)  # type: ignore[index]
            for found, row in zip(obs, seen, strict=True):
                found.update(zip(group.agents, row))  # noqa: B905 - the keyword costs time here
            if allowed.shape[2]:
                for found, row in zip(masks, allowed[rows], strict=True):
                    found.update(zip(group.agents, row))  # noqa: B905
        states = [None] * count
        if state:
            states = _unstack(self.runner.spec.state_space[1], state[0], rows, 1)  # type: ignore[index]
        columns = zip(
            books[:, ledger.STEP, 0].astype(int).tolist(),
            self._by_agent(books[:, ledger.SCORE].tolist()),
            self._by_agent(books[:, ledger.ALIVE].astype(bool).tolist()),
            masks,
            states,
            strict=True,
        )
        infos = [
            {
                "episode_step": step,
                "episode_score": score,
                "agent_mask": alive,
                "avail_actions": mask or None,
                "state": state,
            }
            for step, score, alive, mask, state in columns
        ]
        return obs, infos, books

    def _by_agent(self, rows: Sequence[Sequence[Any]]) -> list[ByAgent]:
        agents = self.agents
        return [dict(zip(agents, row)) for row in rows]  # noqa: B905

    def _publish(
        self, obs: list[ByAgent], infos: list[dict[str, Any]]
    ) -> tuple[list[ByAgent], list[dict[str, Any]]]:
        # New lists each time: xuance keeps the old ones, and assigns into these.
        self.buf_obs, self.buf_info = list(obs), list(infos)
        self.buf_state = [info["state"] for info in infos]
        self.buf_avail_actions = [info["avail_actions"] for info in infos]
        return obs, infos


def _stack(group: GroupSpec, actions: Sequence[ByAgent]) -> Any:
    arrays = []
    for leaf in leaves(group.action_space):
        try:
            rows = [[action[agent] for agent in group.agents] for action in actions]
            if leaf.path:
                rows = [[pick(item, leaf.path) for item in row] for row in rows]
            array = np.array(rows)
        except (LookupError, TypeError, ValueError) as error:
            raise ActionError(
                f"actions must be a list with a dict per env, each with an action in "
                f"{group.action_space} for {list(group.agents)}: {error!r}"
            ) from error
        arrays.append(array[..., 0] if array.shape[2:] == (*leaf.shape, 1) else array)
    return nest(group.action_space, arrays)


def _unstack(space: Space[Any], value: Any, rows: Any, depth: int) -> Any:
    """Index the first `depth` axes of a nested batch, leaving a value of `space` in each place."""
    if children(space) is None:
        return value[rows]
    arrays = [pick(value, leaf.path)[rows] for leaf in leaves(space)]

    def descend(parts: Sequence[Any], left: int) -> Any:
        if not left:
            return nest(space, parts)
        return [descend(entries, left - 1) for entries in zip(*parts, strict=True)]

    return descend(arrays, depth)


class _Counting(SubprocVecMultiAgentEnv):
    def _totals(self, key: str) -> np.ndarray:
        return np.array([summary[key] for summary in self.runner.stats.per_env()], np.int32)

    @property
    def battles_game(self) -> np.ndarray:
        return self._totals("battles_game")

    @property
    def battles_won(self) -> np.ndarray:
        return self._totals("battles_won")


class SubprocVecEnv_StarCraft2(_Counting):
    """Adds counters with an entry per env, which are never cleared."""

    _family = "smac"

    @property
    def num_enemies(self) -> int:
        return int(self.env_info["num_enemies"])

    @property
    def dead_allies_count(self) -> np.ndarray:
        return self._totals("dead_allies")

    @property
    def dead_enemies_count(self) -> np.ndarray:
        return self._totals("dead_enemies")


class SubprocVecEnv_Football(_Counting):
    """Adds counters with an entry per env, which are never cleared."""

    _family = _LAST_GOAL

    @property
    def num_adversaries(self) -> int:
        return int(self.env_info.get("num_adversaries", 0))


class DummyVecMultiAgentEnv(SubprocVecMultiAgentEnv):
    """The same results, stepped in the caller's process."""

    _in_process = True


class DummyVecEnv_StarCraft2(DummyVecMultiAgentEnv, SubprocVecEnv_StarCraft2):
    """`SubprocVecEnv_StarCraft2`, stepped in the caller's process."""


class DummyVecEnv_Football(DummyVecMultiAgentEnv, SubprocVecEnv_Football):
    """`SubprocVecEnv_Football`, stepped in the caller's process."""

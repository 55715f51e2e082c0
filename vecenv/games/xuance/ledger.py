# cython: auto_pickle=True
"""Writes what a xuance env returns as a timestep in which all agents stay; see passthrough.py."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.spec.conversion import SpaceMismatch, as_numbers
from vecenv.spec.game import Timestep
from vecenv.table.field import Field, build

# The ledger's rows; it has a column per agent. STEP is in its first column only.
REWARD, TERMINATED, ALIVE, SCORE, STEP = range(5)


def fetch(env: Any, name: str, info: dict[str, Any]) -> Any:
    """Take what xuance's wrapper has put in the info, or ask a bare env for it."""
    if name in info:
        return info.pop(name)
    value = getattr(env, name, None)
    return value() if callable(value) else value


def state_of(env: Any) -> GlobalState:
    """A bare env's `state` may be a method or an attribute."""
    return GlobalState(functools.partial(fetch, env, "state", {}))


def fetch_state(info: dict[str, Any], state: GlobalState, is_last: bool) -> Any:
    return info.pop("state") if "state" in info else state.read(is_last)


def is_cut(terminated: Any, truncated: Any) -> bool:
    """xuance asks for one flag; an env ported from PettingZoo may still give one per agent."""
    if not isinstance(truncated, dict):
        return bool(truncated)
    for agent in truncated:
        if not truncated[agent] and not terminated.get(agent):
            return False
    return any(truncated.values())


class Ledger:
    """One env's per-agent numbers.

    Args:
        mask_sizes: Of the agents whose actions are `Discrete`.
        has_masks: Whether any agent's actions have choices.
        boxed: Each observation travels in a tuple of one.
    """

    def __init__(
        self,
        env: Any,
        dicts: AgentDicts,
        old: OldInterface,
        mask_sizes: Sequence[int],
        has_masks: bool,
        state_space: Any,
        boxed: bool,
    ) -> None:
        size = len(dicts.agents)
        self._env = env
        self._dicts = dicts
        self._masks_as_info = has_masks and len(mask_sizes) < size
        self._open_masks = [np.ones(n, bool) for n in mask_sizes if not self._masks_as_info]
        self._old = old
        self._state = None if state_space is None else state_of(env)
        self._boxed = boxed
        self._everyone = [True] * size
        self._steps = 0
        self._numbers = Field(np.zeros((STEP + 1, size)))

    def first(self, obs: Any, info: Any) -> Timestep:
        self._steps = 0
        for row in (REWARD, TERMINATED, SCORE):
            self._numbers.fill(row, 0)
        return self._show(obs, False, False, info)

    def play(self, actions: Sequence[Any]) -> Timestep:
        result = self._env.step(self._dicts.keyed(actions))
        if type(result) is not tuple or len(result) != 5:
            result = self._old.step(result)
        obs, rewards, terminated, truncated, info = result
        self._steps += 1
        self._write(REWARD, self._dicts.required(rewards, "rewards"), "rewards")
        ends = self._dicts.required(terminated, "terminated")
        self._write(TERMINATED, ends, "terminated")
        return self._show(obs, all(ends), is_cut(terminated, truncated), info)

    def _write(self, row: int, values: list[Any], what: str) -> None:
        if not self._numbers.put(row, values):
            try:
                self._numbers.array[row] = as_numbers(values, len(values), np.dtype(float), what)
            except SpaceMismatch:
                raise ConfigError(f"{what} must hold one number per agent, not {values}") from None

    def _show(self, obs: Any, over: bool, cut: bool, given: Any) -> Timestep:
        env, dicts, numbers = self._env, self._dicts, self._numbers
        info = dict(given) if given else {}
        if "episode_score" in info:
            scores = dicts.required(info.pop("episode_score"), "episode_score")
            self._write(SCORE, scores, "episode_score")
        else:
            totals, rewards = numbers.doubles_at(SCORE), numbers.doubles_at(REWARD)
            for agent in range(len(dicts.agents)):
                totals[agent] += rewards[agent]
        alive = fetch(env, "agent_mask", info)
        alive = self._everyone if alive is None else dicts.required(alive, "agent_mask")
        self._write(ALIVE, alive, "agent_mask")
        numbers.doubles_at(STEP)[0] = info.pop("episode_step", self._steps)
        masks: Any = ()
        if self._open_masks:
            masks = fetch(env, "avail_actions", info)
            masks = self._open_masks if masks is None else dicts.required(masks, "avail_actions")
        else:  # what has no space to hold it travels as info
            if self._masks_as_info:
                info["avail_actions"] = fetch(env, "avail_actions", info)
            _drop_if_none(info, "avail_actions")
        state = () if self._state is None else fetch_state(info, self._state, over or cut)
        _drop_if_none(info, "state")
        seen = dicts.required(obs, "observations")
        if self._boxed:
            seen = [(item,) for item in seen]
        state = (numbers.array, masks, state)
        return build(
            Timestep, (seen, numbers.row(REWARD), over, cut, state, None, None, None, info, None)
        )


def _drop_if_none(info: dict[str, Any], name: str) -> None:
    if info and info.get(name) is None:
        info.pop(name, None)

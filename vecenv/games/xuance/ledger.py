# cython: auto_pickle=True, wraparound=False
"""Writes what a xuance env returns as a timestep, and reads it back; see passthrough.py."""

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


def state_of(env: Any, space: Any = None) -> GlobalState:
    """A bare env's `state` may be a method or an attribute."""
    return GlobalState(functools.partial(fetch, env, "state", {}), space)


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
        self._steps = 0
        self._numbers = Field(np.zeros((STEP + 1, size)))
        self._everyone = dicts.keyed([True] * size)
        # Every step fills the same lists, since the runner has packed a timestep by the next.
        self._values, self._seen, self._masks = [None] * size, [None] * size, [None] * size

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
        self._write(REWARD, rewards, "rewards")
        over = all(self._write(TERMINATED, terminated, "terminated"))
        return self._show(obs, over, is_cut(terminated, truncated), info)

    def _write(self, row: int, by_agent: Any, what: str) -> list[Any]:
        """Gives the values as they were, until the next call."""
        values = self._dicts.read_into(self._values, by_agent, what)
        if not self._numbers.put(row, values):
            try:
                self._numbers.array[row] = as_numbers(values, len(values), np.dtype(float), what)
            except SpaceMismatch:
                raise ConfigError(f"{what} must hold one number per agent, not {values}") from None
        return values

    def _show(self, obs: Any, over: bool, cut: bool, given: Any) -> Timestep:
        env, dicts, numbers = self._env, self._dicts, self._numbers
        info = dict(given) if given else {}
        if "episode_score" in info:
            self._write(SCORE, info.pop("episode_score"), "episode_score")
        else:
            totals, rewards = numbers.doubles_at(SCORE), numbers.doubles_at(REWARD)
            for agent in range(len(dicts.agents)):
                totals[agent] += rewards[agent]
        alive = fetch(env, "agent_mask", info)
        self._write(ALIVE, self._everyone if alive is None else alive, "agent_mask")
        numbers.doubles_at(STEP)[0] = info.pop("episode_step", self._steps)
        masks: Any = ()
        if self._open_masks:
            masks = fetch(env, "avail_actions", info)
            if masks is None:
                masks = self._open_masks
            else:
                masks = dicts.read_into(self._masks, masks, "avail_actions")
        else:  # what has no space to hold it travels as info
            if self._masks_as_info:
                info["avail_actions"] = fetch(env, "avail_actions", info)
            _drop_if_none(info, "avail_actions")
        state = () if self._state is None else fetch_state(info, self._state, over or cut)
        _drop_if_none(info, "state")
        seen = dicts.read_into(self._seen, obs, "observations")
        if self._boxed:
            seen = [(item,) for item in seen]
        state = (numbers.array, masks, state)
        earned, own = numbers.row(REWARD), info or None
        return build(Timestep, (seen, earned, over, cut, state, None, None, None, own, None))


class LedgerReader:
    """Makes xuance's dicts from a batch's ledgers, with a list entry for each env."""

    def __init__(self, dicts: AgentDicts) -> None:
        self._agents = dicts.agents
        self._nobody = dict.fromkeys(dicts.agents, False)
        self._everyone = dict.fromkeys(dicts.agents, True)

    def results(self, ledgers: np.ndarray) -> tuple[list[Any], list[Any]]:
        """The rewards, and who has terminated."""
        field, envs = Field(ledgers), len(ledgers)
        rewards = [self._numbers(field, env, REWARD) for env in range(envs)]
        return rewards, [self._flags(field, env, TERMINATED) for env in range(envs)]

    def infos(self, ledgers: np.ndarray, masks: list[Any], states: list[Any]) -> list[Any]:
        """What xuance's wrapper adds to a game's info."""
        field = Field(ledgers)
        return [
            {
                "episode_step": field.integer(env, STEP * len(self._agents)),
                "episode_score": self._numbers(field, env, SCORE),
                "agent_mask": self._flags(field, env, ALIVE),
                "avail_actions": masks[env],
                "state": states[env],
            }
            for env in range(len(ledgers))
        ]

    def _numbers(self, ledgers: Field, env: int, row: int) -> dict[Any, Any]:
        numbers, size = ledgers.doubles_at(env), len(self._agents)
        by_agent = self._nobody.copy()  # copying a dict is quicker than growing one
        for index in range(size):
            by_agent[self._agents[index]] = numbers[row * size + index]
        return by_agent

    def _flags(self, ledgers: Field, env: int, row: int) -> dict[Any, Any]:
        """Most agents' flags are as the first one's."""
        numbers, size = ledgers.doubles_at(env), len(self._agents)
        first = numbers[row * size] != 0
        by_agent = self._everyone.copy() if first else self._nobody.copy()
        for index in range(1, size):
            if (numbers[row * size + index] != 0) != first:
                by_agent[self._agents[index]] = not first
        return by_agent


def _drop_if_none(info: dict[str, Any], name: str) -> None:
    if info and info.get(name) is None:
        info.pop(name, None)

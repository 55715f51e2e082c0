# cython: auto_pickle=True
"""Plays the moves of a PettingZoo turn-based (AEC) env, and turns its state into timesteps."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.games.common.agent_dicts import AgentDicts, entry
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.games.pettingzoo.parallel_steps import check_known
from vecenv.spec.conversion import convert
from vecenv.spec.game import Timestep
from vecenv.spec.nested import own_arrays
from vecenv.supervisor.env_context import time_limit
from vecenv.table.field import build

_ROUNDING = 1e-5  # a game may add up its totals in float32
_STOCK_LASTS = ("AECEnv.last", "parallel_to_aec_wrapper.last")


class Payments:
    """What each move pays, such that the returns are those of PettingZoo's own loop.

    That loop gives a player its entry in `_cumulative_rewards`, its *total*, when its turn comes.
    The env's `rewards` tell of each move sooner, but some games clear them before anyone can look,
    and others leave old ones standing. So they count only where the totals bear them out.
    """

    def __init__(self, roster: list[Any]) -> None:
        self._roster = roster
        self._totals = [0.0] * len(roster)
        self._paid = [0.0] * len(roster)  # since each player's last turn
        self._keeps_totals = self._clears_rewards = False

    def at_reset(self, totals: Any) -> list[Any]:
        """What each player has been paid before any move, such as an ante."""
        self._totals = [_number(entry(totals, agent, 0.0)) for agent in self._roster]
        self._paid, self._keeps_totals = list(self._totals), any(self._totals)
        return list(self._totals)

    def after_move(self, rewards: list[Any], totals: Any) -> None:
        """Correct the env's `rewards` in place."""
        before = self._totals
        self._totals = [_number(entry(totals, agent, 0.0)) for agent in self._roster]
        for index in range(len(before)):
            if self._totals[index] and self._totals[index] != before[index]:
                self._keeps_totals = True
                self._clears_rewards |= not _number(rewards[index])
        for index in range(len(before)):
            reward = _number(rewards[index])
            self._paid[index] += reward
            # Some games leave a total standing after its player has had it, until the round ends.
            if reward or self._totals[index] != before[index] or self._clears_rewards:
                self._make_up(rewards, index, self._totals[index])

    def on_turn(self, rewards: list[Any], totals: Any, index: int) -> None:
        """Pay the rest of what the loop would give this player now."""
        self._make_up(rewards, index, _number(entry(totals, self._roster[index], 0.0)))
        self._paid[index] = 0.0

    def _make_up(self, rewards: list[Any], index: int, total: float) -> None:
        owed, reward = total - self._paid[index], _number(rewards[index])
        if self._keeps_totals and abs(owed) > _ROUNDING * (abs(total) + abs(reward)):
            rewards[index], self._paid[index] = reward + owed, total


def _number(value: Any) -> float:
    if isinstance(value, (float, int)):
        return float(value)
    return float(convert(value, (), np.dtype(float), "a reward"))


class Turns:
    """Makes the `step(None)` calls that remove finished agents.

    An env with a `last()` of its own may change anything there, and it speaks only of the player
    whose turn it is. So such an env's players are paid when their turns come.
    """

    def __init__(self, env: Any, dicts: AgentDicts, state: GlobalState) -> None:
        self._env = env
        self._dicts = dicts
        self._roster = list(dicts.agents)
        self._state = state
        self._old: Any = None
        last = getattr(env, "last", None)
        self._asks_last = callable(last) and getattr(last, "__qualname__", "") not in _STOCK_LASTS
        self._opening: list[Any] | None = None  # paid in the reset, which shows no rewards
        self._gone: list[Any] = []
        self._mover = self._moves = self._limit = 0

    def first(self, old: OldInterface | None) -> Timestep:
        """`old` is for an env that has only `dones`."""
        self._gone, self._old, self._payments = [], old, Payments(self._roster)
        self._moves, self._limit = 0, min(time_limit() or sys.maxsize, sys.maxsize)
        totals = self._totals()
        rewards = self._payments.at_reset(totals)
        first = self._show(rewards, totals, 0)
        self._opening = rewards if any(rewards) else None
        return first if self._opening is None else first._replace(rewards=[0.0] * len(rewards))

    def play(self, actions: Sequence[Any]) -> Timestep:
        self._env.step(actions[self._mover])
        self._moves += 1
        rewards = self._dicts.listed({} if self._asks_last else self._env.rewards, 0.0)
        totals = self._totals()
        self._payments.after_move(rewards, totals)
        if self._opening is not None:
            for index in range(len(rewards)):
                rewards[index] = _number(rewards[index]) + self._opening[index]
            self._opening = None
        return self._show(rewards, totals, 1)

    def _totals(self) -> Any:
        return {} if self._asks_last else getattr(self._env, "_cumulative_rewards", None) or {}

    def _ask_last(self, seen: list[Any], rewards: list[Any], infos: dict[Any, Any]) -> None:
        """Write down what `last()` gives the player whose turn it is."""
        agent, result = self._env.agent_selection, self._env.last()
        index = self._roster.index(agent)
        seen[index], infos[agent] = own_arrays(result[0]), result[-1]
        rewards[index] += _number(result[1])

    def _show(self, rewards: list[Any], totals: Any, moves: int) -> Timestep:
        env, count = self._env, len(self._roster)
        # Each is read once, because every read goes through all of the env's wrappers.
        present = env.agents
        if self._old is None:
            terminations, truncations = env.terminations, env.truncations
        else:
            terminations, truncations = self._old.flags(env.dones, env.infos, moves)
        if type(present) is list and present == self._roster:
            alive = [True] * count
        else:
            present = set(present)
            check_known(present, self._roster)
            alive = [agent in present for agent in self._roster]
        seen: list[Any] = [None] * count
        ends, cuts, acting, gone = [False] * count, [False] * count, [False] * count, []
        for index in range(count):
            agent = self._roster[index]
            if alive[index]:
                ends[index], cuts[index] = bool(terminations[agent]), bool(truncations[agent])
            if ends[index] or cuts[index]:
                gone.append(agent)
                if agent not in self._gone:
                    # Copied, because a game may build every agent's observation in one array.
                    seen[index], acting[index] = own_arrays(env.observe(agent)), True
                    self._payments.on_turn(rewards, totals, index)
        self._gone = gone
        infos = dict(env.infos) if gone or not present else {}  # before they are removed
        is_last = len(present) == len(gone)
        state = self._state.read(True) if is_last else None
        if is_last and self._asks_last:
            state = own_arrays(state)  # the env may clear it as its players leave
        if not is_last or self._asks_last:
            for _ in gone:
                if env.agent_selection in gone:
                    if self._asks_last:
                        self._ask_last(seen, rewards, infos)
                    env.step(None)
                    totals = self._totals()
        if not is_last:
            mover = env.agent_selection
            self._mover = self._roster.index(mover)
            self._payments.on_turn(rewards, totals, self._mover)
            if self._moves >= self._limit:  # the runner cuts here, so those who wait look too
                for index in range(count):
                    if alive[index] and index != self._mover and self._roster[index] not in gone:
                        seen[index] = own_arrays(env.observe(self._roster[index]))
            acting[self._mover] = True
            if self._asks_last:
                infos.update(env.infos)
                self._ask_last(seen, rewards, infos)
            else:
                seen[self._mover] = env.observe(mover)
                infos.update(env.infos)
            state = self._state.read(False)
        masks = self._dicts.masks_in(infos)
        return build(
            Timestep, (seen, rewards, ends, cuts, state, masks, alive, acting, infos, None)
        )

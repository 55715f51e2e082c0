# cython: auto_pickle=True
"""Turns the dicts of a PettingZoo parallel env into timesteps, as agents arrive and leave."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from vecenv.errors import ConfigError, FailureCode
from vecenv.games.common.agent_dicts import AgentDicts, entry
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.old_interfaces import says_timed_out
from vecenv.spec.game import Timestep
from vecenv.table.field import build


def check_known(present: Iterable[Any], agents: Sequence[Any]) -> None:
    if strangers := set(present).difference(agents):
        problem = f"{strangers} are in agents, but not in possible_agents"
        raise ConfigError(problem, code=FailureCode.MISSING_AGENT)


class ParallelSteps:
    """Reads one env's steps."""

    def __init__(self, dicts: AgentDicts, state: GlobalState) -> None:
        self._dicts = dicts
        self._roster = list(dicts.agents)
        self._state = state
        self._present = [False] * len(self._roster)

    def read_first(self, listed: Any, obs: Any, infos: Any) -> Timestep:
        self._present = [False] * len(self._roster)
        return self.read(listed, (obs, {}, {}, {}, infos))

    def read(self, listed: Any, result: Sequence[Any]) -> Timestep:
        """`listed` is the env's `agents` after the step that gave `result`."""
        obs, rewards, terminated, truncated, infos = result
        all_listed = type(listed) is list and listed == self._roster
        if not all_listed:
            listed = set(listed)
            check_known(listed, self._roster)
        seen, count = self._dicts.listed(obs, None), len(self._roster)
        ends = cuts = alive = None  # until someone is flagged or absent
        is_last = True
        for index in range(count):
            agent = self._roster[index]
            end, cut = bool(entry(terminated, agent, False)), bool(entry(truncated, agent, False))
            is_listed, flagged = all_listed or agent in listed, end or cut
            if is_listed and not flagged:
                if seen[index] is None:
                    problem = f"agent {agent!r} is in agents, but has no observation"
                    raise ConfigError(problem, code=FailureCode.MISSING_AGENT)
                self._present[index], is_last = True, False
                continue
            if ends is None or cuts is None or alive is None:
                ends, cuts, alive = [False] * count, [False] * count, [True] * count
            late = flagged and bool(infos) and says_timed_out(entry(infos, agent, None))
            vanished = self._present[index] and not flagged
            ends[index], cuts[index] = (end and not late) or vanished, cut or late
            alive[index] = is_listed or (flagged and agent in obs)
            self._present[index] = False
        earned, masks = self._dicts.rewards_in(rewards, obs), self._dicts.masks_in(infos)
        state = self._state.read(is_last)
        return build(
            Timestep,
            (seen, earned, ends or False, cuts or False, state, masks, alive, None, infos, None),
        )

# cython: auto_pickle=True
"""Plays the moves of a PettingZoo turn-based (AEC) env, and turns its state into timesteps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vecenv.core.game import Timestep
from vecenv.core.named_tuples import build
from vecenv.core.nested import own_arrays
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.global_state import read_state
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.games.pettingzoo.parallel_steps import check_known


class Turns:
    """Makes the `step(None)` calls that remove finished agents. `state` is a method, or `None`."""

    def __init__(self, env: Any, dicts: AgentDicts, state: Any, state_space: Any) -> None:
        self._env = env
        self._dicts = dicts
        self._roster = list(dicts.agents)
        self._state, self._state_space = state, state_space
        self._old: Any = None
        self._anyone_left = False
        self._gone: list[Any] = []
        self._mover = 0

    def first(self, old: OldInterface | None) -> Timestep:
        """`old` is for an env that has only `dones`."""
        self._gone, self._old, self._anyone_left = [], old, False
        return self._show(self._dicts.listed({}, 0.0), 0)

    def play(self, actions: Sequence[Any]) -> Timestep:
        self._env.step(actions[self._mover])
        return self._show(self._dicts.listed(self._env.rewards, 0.0), 1)

    def _show(self, rewards: list[Any], moves: int) -> Timestep:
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
        self._gone = gone
        infos = dict(env.infos) if gone or not present else {}  # before they are removed
        if len(present) > len(gone):
            for _ in gone:
                if env.agent_selection in gone:
                    env.step(None)
            mover = env.agent_selection
            self._mover = self._roster.index(mover)
            seen[self._mover], acting[self._mover] = env.observe(mover), True
            infos.update(env.infos)
        self._anyone_left |= bool(gone) or not present
        state = read_state(self._state, self._state_space, self._anyone_left)
        masks = self._dicts.masks_in(infos)
        return build(
            Timestep, (seen, rewards, ends, cuts, state, masks, alive, acting, infos, None)
        )

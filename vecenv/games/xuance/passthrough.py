"""Carries everything that xuance's vector envs return through the runner unchanged.

The runner would blank an agent that has left, and xuance expects it to stay in every dict. So here
all agents stay, and the runner's state is a triple: a *ledger* of the per-agent numbers, the masks,
and the game's own state. All of it lands in shared memory like any other field.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.errors import ConfigError
from vecenv.core.game import Timestep
from vecenv.core.spec import carries_mask
from vecenv.core.speedups import native
from vecenv.games.common.foreign_game import unpack
from vecenv.games.xuance.game import XuanceEnv, is_cut
from vecenv.games.xuance.raw_env import RawEnv, groups_info

# The ledger's rows; it has a column per agent. STEP is in its first column only.
REWARD, TERMINATED, ALIVE, SCORE, STEP = range(5)

# What xuance's wrapper adds to each info, in the order that the C extension expects.
_ADDED = ("agent_mask", "episode_score", "episode_step", "avail_actions", "state")
_BOOL: Any = np.bool_


class Description(NamedTuple):
    """xuance's two dicts, and whether each observation travels in a tuple of one."""

    env_info: dict[str, Any]
    groups_info: dict[str, Any]
    boxed: bool


class PassthroughGame(XuanceEnv):
    """A xuance env as a game whose agents all stay to the end."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        own, size = self.spec, len(self.agents)
        sizes = [int(space.n) for space in self.action_spaces if isinstance(space, spaces.Discrete)]
        self._partly_masked = 0 < len(sizes) < size
        sizes = sizes if len(sizes) == size else []
        self._open_masks = [np.ones(n, bool) for n in sizes]
        self._has_state = own.state_space is not None
        shaped = {"avail_actions": sizes, "state": self._has_state}
        self._unshaped = [name for name, known in shaped.items() if not known]
        # The runner would take an `action_mask` entry out of a Dict that it can see.
        self._boxed = any(map(carries_mask, own.observation_spaces, own.action_spaces))
        self._all_in_arrays = not self._unshaped and not self._boxed
        self._ledger = np.zeros((STEP + 1, size))
        self._rewards = self._ledger[REWARD]
        # Several times quicker than numpy at reading a row of mixed Python and numpy numbers.
        row = struct.Struct(f"{STEP * size + 1}d")
        self._write = functools.partial(row.pack_into, self._ledger.data, 0)
        self._roster = dict.fromkeys(self.agents)
        self._everyone = (True,) * size
        self._nobody = (False,) * size
        ledger_space = spaces.Box(-np.inf, np.inf, self._ledger.shape, np.float64)
        state_space = spaces.Tuple([]) if own.state_space is None else own.state_space
        self.spec = dataclasses.replace(
            own,
            observation_space=[
                spaces.Tuple([space]) if self._boxed else space for space in own.observation_spaces
            ],
            state_space=spaces.Tuple([ledger_space, _mask_space(sizes), state_space]),
            family=env.game.spec.family if isinstance(env, RawEnv) else own.family,
            truncates_itself=True,
        )

    @property
    def source(self) -> Any:
        return self  # other names are found further in, under `env`

    def describe(self) -> Description:
        env = self.env
        if hasattr(env, "get_groups_info"):
            groups = env.get_groups_info()
        elif (groups := getattr(env, "groups_info", None)) is None:
            groups = groups_info(getattr(env, "agent_groups", None) or [], self.env_info)
        return Description(self.env_info, groups, self._boxed)

    def render_as(self, mode: str) -> Any:
        return self.env.render(mode)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, info = unpack(self.reset_env(None, options), 2, "reset")
        self._steps = 0
        self._ledger[SCORE] = 0
        return self._record(obs, self._nobody, self._nobody, False, info)

    def step(self, actions: Sequence[Any]) -> Timestep:
        keyed = native and native.key_by_agent(self._roster, actions)
        result = self.env.step(keyed or dict(zip(self.agents, actions, strict=True)))
        self._steps += 1
        if self._all_in_arrays and native:
            step = native.read_xuance_step(result, self.agents, Timestep, self._ledger, _ADDED)
            if step:
                return step
        obs, rewards, terminated, truncated, info = unpack(result, 5, "step")
        rewards, terminated = self.each(rewards, "rewards"), self.each(terminated, "terminated")
        return self._record(obs, rewards, terminated, is_cut(truncated), info)

    def _record(
        self, obs: Any, rewards: Sequence[float], ends: Sequence[bool], cut: bool, info: Any
    ) -> Timestep:
        each, fetch = self.each, self.fetch
        info = dict(info or ())
        if "episode_score" in info:
            scores = each(info.pop("episode_score"), "episode_score")
        else:
            scores = tuple(map(operator.add, self._ledger[SCORE].tolist(), rewards))
        alive = fetch("agent_mask", info)
        alive = self._everyone if alive is None else each(alive, "agent_mask")
        steps = info.pop("episode_step", self._steps)
        try:
            self._write(*rewards, *ends, *alive, *scores, steps)
        except (struct.error, TypeError):
            raise ConfigError(
                "rewards, terminated and agent_mask must hold one number per agent, "
                f"not {rewards}, {ends} and {alive}"
            ) from None
        masks: Sequence[Any] = ()
        state = ()
        if self._open_masks:
            given = fetch("avail_actions", info)
            masks = self._open_masks if given is None else each(given, "avail_actions")
        elif self._partly_masked:
            info["avail_actions"] = fetch("avail_actions", info)
        if self._has_state:
            state = fetch("state", info)
        # What has no space to hold it travels as info.
        for name in self._unshaped:
            if info.get(name) is None:
                info.pop(name, None)
        obs = each(obs, "observations")
        if self._boxed:
            obs = list(zip(obs))
        return Timestep(obs, self._rewards, all(ends), cut, (self._ledger, masks, state), info=info)


def _mask_space(sizes: Sequence[int]) -> Space[Any]:
    if len(set(sizes)) == 1:
        return spaces.Box(0, 1, (len(sizes), sizes[0]), _BOOL)
    return spaces.Tuple([spaces.Box(0, 1, (size,), _BOOL) for size in sizes])

"""Carries everything that xuance's vector envs return through the runner unchanged.

The runner would blank an agent that has left, and xuance expects it to stay in every dict. So here
all agents stay, and the runner's state is a triple: a *ledger* of the per-agent numbers, the masks,
and the game's own state. All of it lands in shared memory like any other field.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from vecenv.games.common.seeding import report_dropped_seed
from vecenv.games.xuance.game import XuanceEnv
from vecenv.games.xuance.ledger import STEP, Ledger
from vecenv.games.xuance.raw_env import RawEnv, groups_info
from vecenv.spec.game import Timestep
from vecenv.spec.groups import carries_mask
from vecenv.spec.masks import has_masks

_BOOL: Any = np.bool_


class Description(NamedTuple):
    """xuance's two dicts, and whether each observation travels in a tuple of one."""

    env_info: dict[str, Any]
    groups_info: dict[str, Any]
    boxed: bool


class PassthroughGame(XuanceEnv):
    """A xuance env as a game whose agents all stay to the end.

    Args:
        seed: The seed that the env has been given already, if any.
    """

    def __init__(self, env: Any, seed: int | None) -> None:
        super().__init__(env)
        self._built_with = seed
        own, size = self.spec, len(self.agents)
        sizes = [int(space.n) for space in self.action_spaces if isinstance(space, spaces.Discrete)]
        # The runner would take an `action_mask` entry out of a Dict that it can see.
        self._boxed = any(map(carries_mask, own.observation_spaces, own.action_spaces))
        masked = any(map(has_masks, self.action_spaces))
        self._ledger = Ledger(
            env, self.dicts, self.old, sizes, masked, own.state_space, self._boxed
        )
        ledger_space = spaces.Box(-np.inf, np.inf, (STEP + 1, size), np.float64)
        mask_space = _mask_space(sizes if len(sizes) == size else [])
        state_space = spaces.Tuple([]) if own.state_space is None else own.state_space
        self.spec = dataclasses.replace(
            own,
            observation_space=[
                spaces.Tuple([space]) if self._boxed else space for space in own.observation_spaces
            ],
            state_space=spaces.Tuple([ledger_space, mask_space, state_space]),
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

    def render_as(self, mode: str) -> tuple[Any]:
        """In a tuple, since a call that returns `None` would be kept as a setting."""
        return (self.env.render(mode),)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        if seed not in (None, self._built_with):
            report_dropped_seed(
                "under xuance's classes a game is seeded once, and one with xuance's interface "
                "only through its factory's `env_seed`"
            )
        self._built_with = None
        return self._ledger.first(*self.old.first(self.reset_env(None, options)))

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self._ledger.play(actions)


def _mask_space(sizes: Sequence[int]) -> Space[Any]:
    if len(set(sizes)) == 1:
        return spaces.Box(0, 1, (len(sizes), sizes[0]), _BOOL)
    return spaces.Tuple([spaces.Box(0, 1, (size,), _BOOL) for size in sizes])

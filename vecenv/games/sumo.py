"""sumo-rl's `SumoEnvironment`, with one traffic signal or all of them. sumo-rl is not needed."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.dict_steps import ALL, DictSteps
from vecenv.games.common.foreign_game import ForeignGame
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.games.gymnasium.game import SingleAgentGame
from vecenv.spec.game import GameSpec, Timestep


class OneSignalGame(SingleAgentGame):
    """With `single_agent=True` it is a Gymnasium env."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        limit = self.spec.max_episode_steps or _limit(self.core)
        self.spec = dataclasses.replace(self.spec, max_episode_steps=limit)

    def render(self) -> Any:
        return _picture(self)


class SignalsGame(ForeignGame):
    """Each signal is an agent. Only those whose time has come are observed, paid and asked."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        agents = tuple(self.core.ts_ids)
        self.spec = GameSpec(
            agents,
            list(map(self.core.observation_spaces, agents)),
            list(map(self.core.action_spaces, agents)),
            max_episode_steps=_limit(self.core),
            truncates_itself=True,
        )
        self._dicts, self._old = AgentDicts(agents), OldInterface(None)
        self._steps = DictSteps(self._dicts, GlobalState(None), self.core)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        return self._steps.first(*self._old.first(self.reset_env(seed, options)))

    def step(self, actions: Sequence[Any]) -> Timestep:
        result = self.env.step(self._dicts.acting(actions))
        if len(result) == 4:  # traffic has no end but the clock
            obs, rewards, dones, info = result
            result = obs, rewards, False, dones[ALL], info
        return self._steps.read(*result)

    def render(self) -> Any:
        return _picture(self)


def _limit(core: Any) -> int | None:
    """The steps of an episode in which the signals act together, as they do by default."""
    try:
        return math.ceil(float(core.sim_max_time - core.begin_time) / float(core.delta_time))
    except AttributeError:
        return None


def _picture(game: ForeignGame) -> Any:
    """Only an env that was built with a `render_mode` has launched a program that draws."""
    return game.env.render() if getattr(game.core, "render_mode", None) else None

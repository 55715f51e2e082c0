# cython: auto_pickle=True
"""Steps a Gymnasium env and turns what it returns into timesteps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.errors import ConfigError, FailureCode
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.old_interfaces import says_timed_out
from vecenv.spec.game import Timestep
from vecenv.spec.groups import MASK_KEY
from vecenv.spec.nested import to_array
from vecenv.table.field import build

_TAKEN_FOR_ONE_AGENT = (
    "vecenv took the game for one agent, but its step gives a dict of rewards or flags. If the "
    "keys of both its Dict spaces are several agents, set the attribute n_agents to their number, "
    "in the env's class or its factory. Otherwise list its agents in possible_agents"
)


class GymnasiumSteps:
    """The part of a Gymnasium game that runs at every step.

    Attributes:
        mask_method: The env's `action_masks`, or `None`.
        has_masks: Whether any agent's actions have choices.
    """

    env: Any
    old: Any
    global_state: GlobalState
    mask_method: Any
    has_masks: bool
    has_state: bool

    def _play(self, action: Any) -> tuple[Any, ...]:
        result = self.env.step(action)
        if type(result) is not tuple or len(result) != 5:
            result = self.old.step(result)
        return result

    def _masks(self, info: Any) -> Any:
        if not self.has_masks:
            return None
        if (type(info) is dict or isinstance(info, Mapping)) and info and MASK_KEY in info:
            return info[MASK_KEY]
        return None if self.mask_method is None else self.mask_method()


class SingleAgentSteps(GymnasiumSteps):
    """For an env with one agent."""

    def first(self, obs: Any, info: Any) -> Timestep:
        return self._show((obs, 0.0, False, False, info))

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self._show(self._play(actions[0]))

    def _show(self, result: tuple[Any, ...]) -> Timestep:
        obs, reward, terminated, truncated, info = result
        if obs is None:
            raise ValueError("the env returned None as its observation")
        ends, cut = bool(terminated), bool(truncated)
        # A dict of flags is true, so only the steps that seem to end an episode need a look.
        if isinstance(reward, dict) or (
            (ends or cut) and (isinstance(terminated, Mapping) or isinstance(truncated, Mapping))
        ):
            raise ConfigError(_TAKEN_FOR_ONE_AGENT, code=FailureCode.PROBE)
        if ends and says_timed_out(info):
            ends, cut = False, True
        mask = self._masks(info)
        masks = None if mask is None else (mask,)
        state = self.global_state.read(ends or cut)
        return build(Timestep, ((obs,), reward, ends, cut, state, masks, None, None, info, None))


class TupleSteps(GymnasiumSteps):
    """For an env whose observations and actions are tuples with an entry per agent.

    Attributes:
        idle_actions: The env wants a whole tuple, even when an agent has left.
        own_limit: The env's own time limit, or `None`.
        may_be_one_agent: The env does not say how many agents it has, and no step has shown it.
        pack: What joins the actions for an env that wants them in another form, or `None`.
    """

    idle_actions: list[Any]
    own_limit: int | None
    may_be_one_agent: bool
    pack: Any

    def first(self, obs: Any, info: Any) -> Timestep:
        self._steps = 0
        state = self.global_state.read(False)
        return Timestep(obs, state=state, avail_actions=self._masks(info), info=info)

    def step(self, actions: Sequence[Any]) -> Timestep:
        chosen = list(actions)
        for agent in range(len(chosen)):
            if chosen[agent] is None:
                chosen[agent] = self.idle_actions[agent]
        obs, rewards, ends, cut, info = self._play(
            tuple(chosen) if self.pack is None else self.pack(chosen)
        )
        if self.may_be_one_agent:
            _require_several_agents(len(chosen), rewards, ends, cut)
            self.may_be_one_agent = False
        self._steps += 1
        if self._steps == self.own_limit and all(_each(ends)) and not self._solved():
            ends, cut = False, True  # these games report their limit as terminated
        state = self.global_state.read(self.has_state and _all_flagged(ends, cut))
        return build(
            Timestep, (obs, rewards, ends, cut, state, self._masks(info), None, None, info, None)
        )

    def _solved(self) -> bool:
        """In lbforaging, the last food can be taken on the very last step."""
        field = getattr(getattr(self.env, "unwrapped", self.env), "field", None)
        return isinstance(field, np.ndarray) and not field.any()


def _require_several_agents(count: int, *results: Any) -> None:
    if all(len(_each(result)) == 1 for result in results):
        raise ConfigError(
            f"the game's observation and action spaces are Tuples of {count}, but a step gives one "
            f"reward and one pair of flags, so it could be one agent or a team of {count}. In the "
            f"env's class or its factory, set the attribute n_agents = 1 or n_agents = {count}",
            code=FailureCode.PROBE,
        )


def _all_flagged(ends: Any, cut: Any) -> bool:
    ends, cut = _each(ends), _each(cut)
    if len(ends) != len(cut):  # one of them is for all agents
        return all(ends) or all(cut)
    return all(map(any, zip(ends, cut, strict=True)))


def _each(flags: Any) -> Any:
    """For one flag, or one per agent. Those in a list may be arrays of one element."""
    return flags if isinstance(flags, (list, tuple)) else to_array(flags).ravel()

# cython: auto_pickle=True, wraparound=False
"""Reads and builds the dicts by agent that PettingZoo, RLlib and xuance use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from vecenv.errors import ConfigError, FailureCode
from vecenv.spec.groups import MASK_KEY
from vecenv.spec.nested import to_array
from vecenv.table.field import Field

_MASK_KEY = MASK_KEY
_ABSENT = object()


def entry(by_agent: Any, agent: Any, default: Any) -> Any:
    """As `get`, but through any `__getitem__`. A default of `None` wins over a defaultdict's."""
    if type(by_agent) is dict:
        plain = by_agent
        return plain.get(agent, default)
    if default is None and isinstance(by_agent, Mapping) and agent not in by_agent:
        return None
    try:
        return by_agent[agent]
    except LookupError:
        return default


class AgentDicts:
    """Converts between dicts by agent and lists in the order of `agents`."""

    def __init__(self, agents: Sequence[Any]) -> None:
        self.agents = tuple(agents)
        self._blank = dict.fromkeys(self.agents)  # copying a dict is quicker than growing one

    def keyed(self, values: Sequence[Any]) -> dict[Any, Any]:
        by_agent = self._blank.copy()
        for index in range(len(self.agents)):
            by_agent[self.agents[index]] = values[index]
        return by_agent

    def acting(self, actions: Sequence[Any]) -> dict[Any, Any]:
        """As `keyed`, without the agents that have no action."""
        by_agent = self.keyed(actions)
        for index in range(len(self.agents)):
            if actions[index] is None:
                del by_agent[self.agents[index]]
        return by_agent

    def listed(self, by_agent: Any, default: Any) -> list[Any]:
        return [entry(by_agent, agent, default) for agent in self.agents]

    def required(self, by_agent: Any, what: str) -> list[Any]:
        return self.read_into([None] * len(self.agents), by_agent, what)

    def read_into(self, values: list[Any], by_agent: Any, what: str) -> list[Any]:
        """As `required`, in a list that is there already."""
        plain = by_agent if type(by_agent) is dict else None
        try:
            for index in range(len(self.agents)):
                agent = self.agents[index]
                values[index] = by_agent[agent] if plain is None else plain[agent]
            return values
        except (LookupError, TypeError):
            raise ConfigError(
                f"{what} must be a dict with an entry for each of {list(self.agents)}",
                code=FailureCode.MISSING_AGENT,
            ) from None

    def rewards_in(self, rewards: Any, obs: Any) -> list[Any]:
        """Each agent's reward. One under a name that is nobody's is refused, since it is lost."""
        earned, found = self.listed(rewards, _ABSENT), 0
        for index in range(len(earned)):
            if earned[index] is _ABSENT:
                earned[index] = 0.0
            else:
                found += 1
        if (type(rewards) is dict or isinstance(rewards, Mapping)) and len(rewards) > found:
            self._refuse_strangers(rewards, obs)
        return earned

    def _refuse_strangers(self, rewards: Any, obs: Any) -> None:
        for name, reward in rewards.items():
            # "__all__" and the like are sums. One who observes is a player that a wrapper hides.
            if name in self._blank or str(name).startswith("__") or name in obs:
                continue
            if (isinstance(reward, Number) or hasattr(reward, "shape")) and to_array(reward).any():
                raise ConfigError(
                    f"the game pays {reward} to {name!r}, which is none of its agents "
                    f"{list(self.agents)}; pay it under an agent's name, or put it in the info",
                    code=FailureCode.MISSING_AGENT,
                )

    def masks_in(self, infos: Any) -> list[Any] | None:
        """The masks in `infos[agent]["action_mask"]`, or else in `infos["action_mask"][agent]`."""
        if not infos:
            return None
        masks = None
        if (type(infos) is dict or isinstance(infos, Mapping)) and _MASK_KEY in infos:
            by_agent = infos[_MASK_KEY]
            masks = self.listed(by_agent, None) if isinstance(by_agent, Mapping) else None
        for index in range(len(self.agents)):
            info = entry(infos, self.agents[index], None)
            if (type(info) is dict or isinstance(info, Mapping)) and info and _MASK_KEY in info:
                masks = masks or [None] * len(self.agents)
                masks[index] = info[_MASK_KEY]
        return masks

    def split(self, array: np.ndarray) -> list[dict[Any, Any]]:
        """A dict for each env of a batch's (E, A, ...) array: of views, or of Python numbers."""
        if array.ndim == 2:
            return [self.keyed(numbers) for numbers in array.tolist()]
        field, by_env = Field(array), []
        for row in range(len(array)):
            by_agent = self._blank.copy()
            for index in range(len(self.agents)):
                by_agent[self.agents[index]] = field.lend_item(row, index)
            by_env.append(by_agent)
        return by_env

# cython: auto_pickle=True
"""Reads and builds the dicts by agent that PettingZoo, RLlib and xuance use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.core.errors import ConfigError
from vecenv.core.failures import FailureCode
from vecenv.core.field import Field
from vecenv.core.spec import MASK_KEY

_MASK_KEY = MASK_KEY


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
        try:
            return [by_agent[agent] for agent in self.agents]
        except (LookupError, TypeError):
            raise ConfigError(
                f"{what} must be a dict with an entry for each of {list(self.agents)}",
                code=FailureCode.MISSING_AGENT,
            ) from None

    def masks_in(self, infos: Any) -> list[Any] | None:
        """The masks that a game puts in its infos by agent, if it does."""
        if not infos:
            return None
        masks = None
        for index in range(len(self.agents)):
            info = entry(infos, self.agents[index], None)
            if (type(info) is dict or isinstance(info, Mapping)) and info and _MASK_KEY in info:
                masks = masks or [None] * len(self.agents)
                masks[index] = info[_MASK_KEY]
        return masks

    def split(self, array: np.ndarray) -> list[dict[Any, Any]]:
        """A dict for each env of an (E, A, ...) array: of views, or of Python numbers."""
        if array.ndim == 2:
            return [self.keyed(numbers) for numbers in array.tolist()]
        field, by_env = Field(np.require(array, requirements=["C", "W"])), []
        for row in range(len(array)):
            by_agent = self._blank.copy()
            for index in range(len(self.agents)):
                by_agent[self.agents[index]] = field.lend_item(row, index)
            by_env.append(by_agent)
        return by_env

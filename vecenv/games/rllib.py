"""Envs with the interface of RLlib's `MultiAgentEnv`. Ray is not needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.dict_steps import DictSteps
from vecenv.games.common.foreign_game import ForeignGame, any_limit
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.introspection import entries, has_methods
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.games.common.probing import declared_state
from vecenv.spec.game import GameSpec, Timestep


class RllibGame(ForeignGame):
    """Whoever gets an observation acts next, so turn-based games work too."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._old = OldInterface(any_limit(self.core))
        self.agents = agents = self._roster()
        state, state_space = declared_state(env)
        self.spec = GameSpec(
            agents, self._spaces("observation"), self._spaces("action"), state_space
        )
        self._dicts = AgentDicts(agents)
        self._steps = DictSteps(self._dicts, GlobalState(state, state_space), self.core)

    def _roster(self) -> tuple[Any, ...]:
        """An older env may declare none, and its `agents` is often a list of envs."""
        core = self.core
        return tuple(
            entries(core, "possible_agents")
            or entries(core, "observation_spaces")
            or [name for name in entries(core, "agents") if not hasattr(name, "step")]
            or sorted(entries(core, "_agent_ids"))
            or self._old.first(self.reset_early("since it lists no possible_agents"))[0]
        )

    def _spaces(self, kind: str) -> list[Any]:
        declared = getattr(self.core, f"{kind}_spaces", None)
        if callable(declared):
            return list(map(declared, self.agents))
        if not declared:
            declared = getattr(self.env, f"{kind}_space", None)
        by_key: Any = getattr(declared, "spaces", declared)  # old gym's Dict is no Mapping
        if isinstance(by_key, Mapping) and set(self.agents) <= set(by_key):
            return [by_key[agent] for agent in self.agents]
        if has_methods(self.core, f"get_{kind}_space"):
            return list(map(getattr(self.core, f"get_{kind}_space"), self.agents))
        return [declared] * len(self.agents)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        return self._steps.first(*self._old.first(self.reset_env(seed, options)))

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self._steps.read(*self._old.step(self.env.step(self._dicts.acting(actions))))

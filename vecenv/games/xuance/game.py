"""xuance's `RawMultiAgentEnv`, bare or in xuance's wrapper. xuance is not needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from vecenv.errors import ConfigError, FailureCode
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.foreign_game import ForeignGame, declared_limit
from vecenv.games.common.introspection import has_methods, takes, takes_any
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.games.xuance.ledger import fetch, fetch_state, is_cut, state_of
from vecenv.spec.figures import read_figure
from vecenv.spec.game import GameSpec, Timestep
from vecenv.spec.groups import idle_action
from vecenv.spec.masks import has_masks
from vecenv.spec.spaces import from_gym
from vecenv.spec.wrappers import layers
from vecenv.supervisor.env_context import wants_state


class XuanceEnv(ForeignGame):
    """Reads an env's declarations and dicts. Subclasses decide what its steps mean."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.env_info = about = read_env_info(env)
        self.agents = agents = tuple(about["agents"])
        self.action_spaces = [from_gym(about["action_space"][agent]) for agent in agents]
        state_space, limit = about["state_space"], about["max_episode_steps"]
        family = "smac" if "num_enemies" in about else None
        self.spec = GameSpec(
            agents,
            [about["observation_space"][agent] for agent in agents],
            self.action_spaces,
            state_space if wants_state() else None,
            int(limit) if limit else None,
            "football" if "num_adversaries" in about else family,
        )
        self.dicts = AgentDicts(agents)
        self.old = OldInterface(self.spec.max_episode_steps)

    def render(self) -> Any:
        return self.env.render("rgb_array") if has_methods(self.env, "render") else None


class XuanceGame(XuanceEnv):
    """The env by vecenv's own rules, for `make`."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._masked = list(map(has_masks, self.action_spaces))
        self._idle_actions = [idle_action(self.spec, space) for space in self.action_spaces]
        self._state = (
            None if self.spec.state_space is None else state_of(env, self.spec.state_space)
        )
        self._steps = 0

    def accepts_seed(self) -> bool:
        # The wrapper passes on any keyword, whether or not the raw env under it takes one.
        for layer in layers(self.env):
            if takes(layer.reset, "seed") or not takes_any(layer.reset):
                return takes(layer.reset, "seed")
            if callable(getattr(type(layer), "agent_mask", None)):
                break
        return True

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, info = self.old.first(self.reset_env(seed, options))
        self._steps = 0
        return self._show(obs, info, [False] * len(self.agents))

    def step(self, actions: Sequence[Any]) -> Timestep:
        pairs = zip(self.agents, actions, self._idle_actions, strict=True)
        chosen = {agent: idle if action is None else action for agent, action, idle in pairs}
        obs, rewards, terminated, truncated, info = self.old.step(self.env.step(chosen))
        self._steps += 1
        ends, cut = self.dicts.required(terminated, "terminated"), is_cut(terminated, truncated)
        if all(ends) and self._steps == self.spec.max_episode_steps:
            # xuance's SMAC and Football raise both flags at the limit, whatever the outcome.
            cut = not self._decided(info)
            ends = [not cut] * len(ends)
        return self._show(obs, info, [cut or end for end in ends])._replace(
            rewards=self.dicts.required(rewards, "rewards"),
            terminated=ends,
            truncated=[cut and not end for end in ends],
            done=cut or all(ends),
        )

    def _decided(self, info: Any) -> bool:
        won = read_figure(info, "battle_won") or read_figure(info, "score_reward")
        return bool(won) or read_figure(info, "dead_allies") == len(self.agents)

    def _show(self, obs: Any, info: Any, flagged: Sequence[Any]) -> Timestep:
        info = dict(info or {})
        state = None if self._state is None else fetch_state(info, self._state, all(flagged))
        masks = fetch(self.env, "avail_actions", info) if any(self._masked) else None
        alive = fetch(self.env, "agent_mask", info)
        if alive is not None:
            alive = self.dicts.required(alive, "agent_mask")
        return Timestep(
            obs=self.dicts.required(obs, "observations"),
            state=state,
            avail_actions=None if masks is None else self._listed_masks(masks, alive, flagged),
            alive=alive,
            info=info,
        )

    def _listed_masks(self, masks: Any, alive: Any, flagged: Sequence[Any]) -> list[Any]:
        """Only an agent who plays on, and has choices, needs an entry."""
        for index, agent in enumerate(self.agents):
            plays = (alive is None or alive[index]) and not flagged[index]
            if (
                plays
                and self._masked[index]
                and not (isinstance(masks, Mapping) and agent in masks)
            ):
                raise ConfigError(
                    f"avail_actions has no mask for {agent!r}; give a dict with one for each agent",
                    code=FailureCode.MISSING_AGENT,
                )
        return self.dicts.listed(masks, None)


def read_env_info(env: Any) -> dict[str, Any]:
    about = env.get_env_info() if has_methods(env, "get_env_info") else getattr(env, "env_info", {})
    names = ("agents", "observation_space", "action_space", "state_space")
    own = {name: getattr(env, name, None) for name in names if name not in about}
    if "max_episode_steps" not in about:
        own["max_episode_steps"] = declared_limit(env, "max_episode_steps")
    merged = {**own, **about}
    return {"num_agents": len(merged["agents"]), **merged}

"""xuance's `RawMultiAgentEnv`, bare or in xuance's wrapper. xuance is not needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from vecenv.errors import ConfigError
from vecenv.family import read_figure
from vecenv.game import Game, GameSpec, Timestep
from vecenv.games.foreign import ForeignGame, declared_limit, in_order, unpack
from vecenv.games.interfaces import from_gym, has_methods, layers, takes
from vecenv.spaces import zeros

_MARKS = ("env_info", "get_env_info", "agent_mask", "avail_actions", "agent_groups")


def is_xuance(env: Any) -> bool:
    if not has_methods(env, "reset", "step") or hasattr(env, "possible_agents"):
        return False
    # dir(), because on the wrapper some of these are properties that need a reset first.
    names = set(dir(env))
    if "observation_space" not in names:
        return "env_info" in names and "observation_space" in env.env_info
    return isinstance(env.observation_space, Mapping) and (
        "agents" in names and not names.isdisjoint({*_MARKS, "state_space"})
    )


def adapt(env: Any) -> Game | None:
    return XuanceGame(env) if is_xuance(env) else None


class XuanceGame(ForeignGame):
    """`verbatim` keeps the game's own flags at its time limit, as xuance's vector envs do."""

    def __init__(self, env: Any, verbatim: bool = False) -> None:
        super().__init__(env)
        self.env_info = about = _env_info(env)
        self.agents = agents = tuple(about["agents"])
        actions = [from_gym(about["action_space"][agent]) for agent in agents]
        state_space = about.get("state_space")
        limit = about.get("max_episode_steps")
        family = "smac" if "num_enemies" in about else None
        self.spec = GameSpec(
            agents,
            [from_gym(about["observation_space"][agent]) for agent in agents],
            actions,
            None if state_space is None else from_gym(state_space),
            int(limit) if limit else None,
            "football" if "num_adversaries" in about else family,
            truncates_itself=verbatim,
        )
        self._verbatim = verbatim
        self._masked = any(isinstance(space, spaces.Discrete) for space in actions)
        self._idle_actions = [0 if isinstance(s, spaces.Discrete) else zeros(s) for s in actions]
        self._in_order = in_order(agents)
        self._steps = 0

    def accepts_seed(self) -> bool:
        # The wrapper passes on any keyword, whether or not the raw env under it takes one.
        for layer in layers(self.env):
            if takes(layer.reset, "seed") or not takes(layer.reset, "kwargs"):
                return takes(layer.reset, "seed")
            if callable(getattr(type(layer), "agent_mask", None)):
                break
        return True

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, info = unpack(self.reset_env(None if self._verbatim else seed, options), 2, "reset")
        self._steps = 0
        return self._show(obs, 0.0, False, False, info)

    def step(self, actions: Sequence[Any]) -> Timestep:
        pairs = zip(self.agents, actions, self._idle_actions, strict=True)
        chosen = {agent: idle if action is None else action for agent, action, idle in pairs}
        obs, rewards, terminated, truncated, info = unpack(self.env.step(chosen), 5, "step")
        self._steps += 1
        ends = self._each(terminated, "terminated")
        cut = all(truncated.values()) if isinstance(truncated, Mapping) else bool(truncated)
        if not self._verbatim and all(ends) and self._timed_out(info):
            ends, cut = [False] * len(ends), True
        return self._show(obs, self._each(rewards, "rewards"), ends, cut, info, all(ends) or cut)

    def _timed_out(self, info: Any) -> bool:
        won = read_figure(info, "battle_won") or read_figure(info, "score_reward")
        wiped_out = read_figure(info, "dead_allies") == len(self.agents)
        return self._steps == self.spec.max_episode_steps and not (won or wiped_out)

    def _show(
        self, obs: Any, rewards: Any, ends: Any, cut: bool, info: Any, done: bool = False
    ) -> Timestep:
        info = dict(info or {})
        state = None if self.spec.state_space is None else self._fetch("state", info)
        masks = self._fetch("avail_actions", info) if self._masked else None
        alive = self._fetch("agent_mask", info)
        return Timestep(
            obs=self._each(obs, "observations"),
            rewards=rewards,
            terminated=ends,
            truncated=cut,
            state=state,
            avail_actions=None if masks is None else self._each(masks, "avail_actions"),
            alive=None if alive is None else self._each(alive, "agent_mask"),
            info=info,
            done=done,
        )

    def _fetch(self, name: str, info: dict[str, Any]) -> Any:
        """The wrapper puts these in the info; a raw env has methods."""
        if name in info:
            return info.pop(name)
        value = getattr(self.env, name, None)
        return value() if callable(value) else value

    def _each(self, values: Any, what: str) -> Sequence[Any]:
        try:
            return self._in_order(values)
        except (LookupError, TypeError):
            raise ConfigError(
                f"{what} must be a dict with an entry for each of {list(self.agents)}"
            ) from None

    def render(self) -> Any:
        return self.env.render("rgb_array")


def _env_info(env: Any) -> dict[str, Any]:
    about = env.get_env_info() if has_methods(env, "get_env_info") else getattr(env, "env_info", {})
    names = ("agents", "observation_space", "action_space", "state_space")
    own = {name: getattr(env, name, None) for name in names}
    own["max_episode_steps"] = declared_limit(env, "max_episode_steps")
    merged = {**own, **about}
    return {"num_agents": len(merged["agents"]), **merged}

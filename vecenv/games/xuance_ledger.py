"""Carries everything that xuance's vector envs return through the runner unchanged.

The runner would blank an agent that has left, and xuance expects it to stay in every dict. So here
all agents stay, each observation travels with its mask, and the per-agent numbers travel in a
*ledger* beside the state. All of it lands in shared memory like any other field.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.errors import ConfigError
from vecenv.game import Game, GameWrapper, Timestep
from vecenv.games.building import as_game
from vecenv.games.interfaces import takes
from vecenv.games.xuance import XuanceGame, is_xuance
from vecenv.spaces import zeros
from vecenv.spec import MASK_KEY, carries_mask

# The ledger's rows; it has a column per agent.
REWARD, TERMINATED, ALIVE, SCORE, STEP = range(5)
_BOOL: Any = np.bool_


def build(factory: Callable[..., Any], seeded: bool, *, seed: int) -> Game:
    wants_seed = seeded and (takes(factory, "env_seed") or takes(factory, "kwargs"))
    env = factory(env_seed=seed) if wants_seed else factory()
    game = XuanceGame(env, verbatim=True) if is_xuance(env) else as_game(env)
    if not isinstance(game, Game):
        raise ConfigError("xuance's vector envs take single games, not a BatchedGame")
    return Ledger(game)


class Ledger(GameWrapper):
    def __init__(self, game: Game) -> None:
        super().__init__(game)
        spec, state = game.spec, game.spec.state_space
        self._size = size = len(spec.agents)
        pairs = list(zip(spec.observation_spaces, spec.action_spaces, strict=True))
        sizes = [int(action.n) if isinstance(action, spaces.Discrete) else 0 for _, action in pairs]
        masks = [spaces.Box(0, 1, (n,), _BOOL) for n in sizes]
        ledger = spaces.Box(-np.inf, np.inf, (STEP + 1, size), np.float64)
        self.spec = dataclasses.replace(
            spec,
            observation_space=list(
                map(spaces.Tuple, zip(spec.observation_spaces, masks, strict=True))
            ),
            state_space=spaces.Tuple([ledger] if state is None else [ledger, state]),
        )
        self._blanks = [zeros(observation) for observation, _ in pairs]
        self._open_masks = [np.ones(mask.shape, bool) for mask in masks]
        self._masks_in_obs = [carries_mask(*pair) for pair in pairs]
        self._native = isinstance(game, XuanceGame)

    @property
    def source(self) -> Any:
        return self

    def describe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """xuance's `env_info` and `groups_info`."""
        spec, env = self.game.spec, self.game.source
        about: dict[str, Any] = {
            "state_space": spec.state_space,
            "observation_space": dict(zip(spec.agents, spec.observation_spaces, strict=True)),
            "action_space": dict(zip(spec.agents, spec.action_spaces, strict=True)),
            "agents": list(spec.agents),
            "num_agents": self._size,
            "max_episode_steps": spec.max_episode_steps,
        }
        if isinstance(self.game, XuanceGame):
            about = self.game.env_info
        elif hasattr(env, "n_enemies"):
            about["num_enemies"] = env.n_enemies
        if hasattr(env, "groups_info"):
            return about, env.groups_info
        groups = getattr(env, "agent_groups", None) or []
        by_group = {
            f"{key}_groups": [{agent: about[key][agent] for agent in group} for group in groups]
            for key in ("observation_space", "action_space")
        }
        sizes = {"num_groups": len(groups), "num_agents_groups": list(map(len, groups))}
        return about, {"agent_groups": groups, **sizes, **by_group}

    def render_as(self, mode: str) -> Any:
        return self.game.source.render(mode) if self._native else self.game.render()

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        self._scores = [0.0] * self._size
        self._steps = 0
        self._gone = [False] * self._size
        return self._record(self.game.reset(seed, options))

    def step(self, actions: Sequence[Any]) -> Timestep:
        self._steps += 1
        if not self._native:
            actions = [x if acts else None for x, acts in zip(actions, self._acting, strict=True)]
        return self._record(self.game.step(actions))

    def _record(self, step: Timestep) -> Timestep:
        if not self._native:
            step = self._as_xuance(step)
        info = dict(step.info or {})
        rewards, terminated = self._each(step.rewards), self._each(step.terminated)
        if (scores := info.pop("episode_score", None)) is None:
            self._scores = [old + new for old, new in zip(self._scores, rewards, strict=True)]
        else:
            self._scores = [scores[agent] for agent in self.spec.agents]
        alive = self._each(True if step.alive is None else step.alive)
        steps = self._each(info.pop("episode_step", self._steps))
        ledger = (rewards, terminated, alive, self._scores, steps)
        masks = self._open_masks if step.avail_actions is None else step.avail_actions
        return Timestep(
            obs=list(zip(step.obs, masks, strict=True)),
            rewards=rewards,
            terminated=all(terminated),
            truncated=step.truncated,
            state=(ledger,) if self.game.spec.state_space is None else (ledger, step.state),
            info=info,
        )

    def _each(self, value: Any) -> Sequence[Any]:
        many = isinstance(value, (list, tuple)) or np.ndim(value) > 0
        return value if many else [value] * self._size

    def _as_xuance(self, step: Timestep) -> Timestep:
        """Any other game, by xuance's conventions: nobody drops out, and the dead stay done."""
        seen = np.array([item is not None for item in step.obs])
        ends, cuts = (
            np.array(self._each(flag), bool) for flag in (step.terminated, step.truncated)
        )
        alive = (seen if step.alive is None else np.array(step.alive, bool)) & ~(ends | cuts)
        done = not alive.any() if step.done is None else step.done
        cut = bool(done and cuts.any())
        self._gone = list((self._gone | ends | (cuts & (not done)) | (done and not cut)) & ~alive)
        self._acting = alive if step.acting is None else alive & np.array(step.acting, bool)
        obs = [blank if x is None else x for x, blank in zip(step.obs, self._blanks, strict=True)]
        masks = list(self._open_masks)
        for index in np.flatnonzero(seen).tolist():
            given = None if step.avail_actions is None else step.avail_actions[index]
            if given is None and self._masks_in_obs[index]:
                given = obs[index][MASK_KEY]
            if given is not None and len(masks[index]):
                masks[index] = given
        shown_alive = seen if step.alive is None else step.alive
        return step._replace(
            obs=obs, terminated=self._gone, truncated=cut, avail_actions=masks, alive=shown_alive
        )

"""Wrappers that pass each agent's observations through an `Observer` of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.errors import ConfigError
from vecenv.spec.conversion import for_each_agent
from vecenv.spec.game import BatchArrays, BatchedGame, Game, GameWrapper, Infos, Timestep
from vecenv.spec.groups import MASK_KEY, OBSERVATION_KEY, group_agents, has_mask_entry
from vecenv.spec.nested import at, map_arrays, own_arrays, put
from vecenv.table.batch_arrays import BatchedWrapper, allocate
from vecenv.transforms.observers import Observer


class ObserverGame(GameWrapper):
    """Applies observers to a `Game`."""

    def __init__(self, game: Game, make: Callable[[int, Space[Any]], Observer]) -> None:
        super().__init__(checked(game))
        self._observers, self._picks, outer = [], [], []
        self._masked = [has_mask_entry(space) for space in game.spec.observation_spaces]
        for agent, space in enumerate(game.spec.observation_spaces):
            body, pick = split_space(space)
            observer = make(agent, body)
            self._observers.append(observer)
            self._picks.append(pick)
            outer.append(_with_mask(observer.space, space))
        self.spec = dataclasses.replace(game.spec, observation_space=outer)
        self._agents = len(outer)
        self._present = [False] * self._agents

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        for observer in self._observers:
            observer.forget()
        self._present = [False] * self._agents
        return self._show(self.game.reset(seed, options))

    def step(self, actions: Sequence[Any]) -> Timestep:
        shown = self.game.step(actions)
        rewards = for_each_agent(shown.rewards, self._agents, float, "rewards")
        for agent, observer in enumerate(self._observers):
            if self._present[agent]:
                observer.remember(actions[agent], rewards[agent])
        return self._show(shown)

    def _show(self, shown: Timestep) -> Timestep:
        if len(shown.obs) != self._agents:
            raise ValueError(
                f"the game gave {len(shown.obs)} observations for {self._agents} agents"
            )
        terminated = for_each_agent(shown.terminated, self._agents, bool, "terminated")
        truncated = for_each_agent(shown.truncated, self._agents, bool, "truncated")
        result = []
        for agent, (observer, obs) in enumerate(zip(self._observers, shown.obs, strict=True)):
            alive = obs is not None if shown.alive is None else bool(shown.alive[agent])
            result.append(None if obs is None else self._observe(agent, obs))
            self._present[agent] = alive and not (terminated[agent] or truncated[agent])
            if not self._present[agent]:
                observer.forget()
        return shown._replace(obs=result)

    def _observe(self, agent: int, obs: Any) -> Any:
        observer = self._observers[agent]
        body = observer.observe(without_tensors(self._picks[agent](obs)))
        if not self._masked[agent]:
            return body
        entries = body if isinstance(observer.space, spaces.Dict) else {OBSERVATION_KEY: body}
        return {**entries, MASK_KEY: obs[MASK_KEY]}


class ObserverBatch(BatchedWrapper):
    """Applies observers to a `BatchedGame`.

    That game writes its observations to arrays of its own, and shares all the others.
    """

    def __init__(self, game: BatchedGame, make: Callable[[int, Space[Any]], Observer]) -> None:
        super().__init__(game)
        self._observers = [make(*each) for each in enumerate(game.spec.observation_spaces)]
        outer = [observer.space for observer in self._observers]
        self.spec = dataclasses.replace(game.spec, observation_space=outer)
        before, after = ([g.indices for g in group_agents(s)] for s in (game.spec, self.spec))
        if before != after:
            raise ConfigError("this transform would regroup the agents of a BatchedGame; drop it")

    def attach(self, out: BatchArrays) -> None:
        own = allocate(self.env.spec, len(out.rewards))[0]
        groups = {key: g._replace(obs=own.groups[key].obs) for key, g in out.groups.items()}
        self._out, self._inner = out, dataclasses.replace(out, obs=own.obs, groups=groups)
        self._present = np.zeros_like(out.alive)
        for observer in self._observers:
            observer.allocate_rows(len(out.rewards))
        self.env.attach(self._inner)

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        for observer in self._observers:
            observer.forget_rows(rows)
        infos = self.env.reset(rows, seeds, options)
        self._show(rows)
        return infos

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        out, present = self._out, self._present[rows]
        acted, chosen = out.acting[rows] & present, map_arrays(np.copy, actions)
        infos = self.env.step(rows, actions)
        rewards = np.where(present, out.rewards[rows], 0)
        for name, group in out.groups.items():
            for member, agent in enumerate(group.indices):
                own = at(chosen[name] if len(out.groups) > 1 else chosen, np.s_[:, member])
                self._observers[agent].remember_rows(rows, acted[:, agent], own, rewards[:, agent])
        self._show(rows)
        return infos

    def _show(self, rows: np.ndarray) -> None:
        out = self._out
        self._present[rows] = present = (out.alive & ~(out.terminated | out.truncated))[rows]
        for name, group in out.groups.items():
            for member, agent in enumerate(group.indices):
                observer, place = self._observers[agent], (rows, member)
                shown = observer.observe_rows(rows, at(self._inner.groups[name].obs, place))
                put(group.obs, place, shown)
                observer.forget_rows(rows[~present[:, agent]])


def checked(game: Any) -> Any:
    if not isinstance(game, (Game, BatchedGame)):
        raise ConfigError(
            f"a transform wraps a vecenv Game, not a {type(game).__name__}; pass it as "
            "make(..., transforms=[...])"
        )
    return game


def without_tensors(obs: Any) -> Any:
    return obs if type(obs) is np.ndarray else own_arrays(obs)


def split_space(space: Space[Any]) -> tuple[Space[Any], Callable[[Any], Any]]:
    """An observation space without its mask, as a batch shows it; and how to pick that part."""
    if not isinstance(space, spaces.Dict) or not has_mask_entry(space):
        return space, lambda obs: obs
    rest = {key: part for key, part in space.spaces.items() if key != MASK_KEY}
    if list(rest) == [OBSERVATION_KEY]:
        return rest[OBSERVATION_KEY], lambda obs: obs[OBSERVATION_KEY]
    return spaces.Dict(list(rest.items())), lambda obs: {key: obs[key] for key in rest}


def _with_mask(body: Space[Any], original: Any) -> Space[Any]:
    if not has_mask_entry(original):
        return body
    entries = body.spaces if isinstance(body, spaces.Dict) else {OBSERVATION_KEY: body}
    return spaces.Dict([*entries.items(), (MASK_KEY, original[MASK_KEY])])

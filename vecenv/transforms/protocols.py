"""Fits a wrapper that is written once around a `Game` or a `BatchedGame`.

Only this module knows that there are two. A wrapper is either hooks, which are told of a game's
calls and read none of its data, or an `Observer` for each agent, which changes what it shows.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.errors import ConfigError
from vecenv.spec.conversion import for_each_agent
from vecenv.spec.game import BatchArrays, BatchedGame, Game, GameSpec, GameWrapper, Infos, Timestep
from vecenv.spec.groups import MASK_KEY, OBSERVATION_KEY, group_agents, has_mask_entry
from vecenv.spec.nested import at, map_arrays, own_arrays, put
from vecenv.supervisor.env_context import current_env_id, worker_seeds
from vecenv.table.batch_arrays import BatchedWrapper, allocate
from vecenv.transforms.observers import Observer, Past

Before = Callable[[str, Iterable[int]], None]
After = Callable[[str], None]
MakeObserver = Callable[[int, Space[Any]], Observer]
ONLY_ROW = (0,)


def env_ids(game: Any) -> list[int]:
    """The envs that the game which is being built will play."""
    if isinstance(game, BatchedGame):
        return list(worker_seeds.get() or [0])
    return [current_env_id() or 0]


def hooked(game: Any, before: Before, after: After | None = None) -> Any:
    """`game`, which calls `before(phase, rows)` ahead of each "reset", "step" and "close".

    `rows` are places in `env_ids(game)`. `after(phase)` follows a reset or a step that succeeded.
    """
    return (_HookedBatch if isinstance(game, BatchedGame) else _HookedGame)(game, before, after)


def observed(game: Any, make: MakeObserver, *, as_state: bool = False) -> Any:
    """`game`, with each agent's observations passed through `make(agent, space)`.

    With `as_state` the observations stay as they are, and the results are joined into the state.
    """
    kind = _ObservedBatch if isinstance(checked(game), BatchedGame) else _ObservedGame
    return kind(game, make, as_state)


def checked(game: Any) -> Any:
    if not isinstance(game, (Game, BatchedGame)):
        raise ConfigError(
            f"a transform wraps a vecenv Game, not a {type(game).__name__}; pass it as "
            "make(..., transforms=[...])"
        )
    return game


class _HookedGame(GameWrapper):
    def __init__(self, game: Game, before: Before, after: After | None) -> None:
        super().__init__(game)
        self._before, self._after = before, after

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        self._before("reset", ONLY_ROW)
        shown = self.game.reset(seed, options)
        if self._after is not None:
            self._after("reset")
        return shown

    def step(self, actions: Sequence[Any]) -> Timestep:
        self._before("step", ONLY_ROW)
        shown = self.game.step(actions)
        if self._after is not None:
            self._after("step")
        return shown

    def close(self) -> None:
        try:
            self._before("close", ONLY_ROW)
        finally:
            self.game.close()


class _HookedBatch(BatchedWrapper):
    def __init__(self, game: BatchedGame, before: Before, after: After | None) -> None:
        super().__init__(game)
        self._before, self._after = before, after
        self._all_rows = range(len(env_ids(game)))

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        self._before("reset", rows)
        infos = self.env.reset(rows, seeds, options)
        if self._after is not None:
            self._after("reset")
        return infos

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        self._before("step", rows)
        infos = self.env.step(rows, actions)
        if self._after is not None:
            self._after("step")
        return infos

    def close(self) -> None:
        try:
            self._before("close", self._all_rows)
        finally:
            self.env.close()


class _ObservedGame(GameWrapper):
    def __init__(self, game: Game, make: MakeObserver, as_state: bool) -> None:
        super().__init__(game)
        inner = game.spec.observation_spaces
        bodies, self._picks = zip(*map(_without_mask, inner), strict=True)
        self._observers = [make(*each) for each in enumerate(bodies)]
        self._pasts = [Past(observer.blank) for observer in self._observers]
        self._masked = list(map(has_mask_entry, inner))
        self._present = [False] * len(inner)
        self._columns = None
        if as_state:
            self.spec, self._columns = _with_state(game.spec, self._observers)
        else:
            outer = list(map(_with_mask, self._observers, inner))
            self.spec = dataclasses.replace(game.spec, observation_space=outer)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        for past in self._pasts:
            past.forget()
        return self._show(self.game.reset(seed, options))

    def step(self, actions: Sequence[Any]) -> Timestep:
        shown = self.game.step(actions)
        if self._observers[0].hears_steps:
            rewards = for_each_agent(shown.rewards, len(self._pasts), float, "rewards")
            for agent, observer in enumerate(self._observers):
                if self._present[agent]:
                    if actions[agent] is not None:
                        observer.acted(self._pasts[agent], actions[agent])
                    observer.earned(self._pasts[agent], rewards[agent])
        return self._show(shown)

    def _show(self, shown: Timestep) -> Timestep:
        if len(shown.obs) != len(self._pasts):
            raise ValueError(
                f"the game gave {len(shown.obs)} observations for {len(self._pasts)} agents"
            )
        results: list[Any] = [None] * len(self._pasts)
        space: Any = self.spec.state_space
        state: Any = None if self._columns is None else np.zeros(space.shape, space.dtype)
        for agent, obs in enumerate(shown.obs):
            if obs is None:
                continue
            observer, body = self._observers[agent], self._picks[agent](obs)
            body = body if type(body) is np.ndarray else own_arrays(body)  # without tensors
            result = observer.observe(self._pasts[agent], body)
            if self._columns is not None:
                state[self._columns[agent]] = result
            elif self._masked[agent]:
                results[agent] = {**_entries(observer, result), MASK_KEY: obs[MASK_KEY]}
            else:
                results[agent] = result
        if self._observers[0].remembers:
            self._forget_leavers(shown)
        return shown._replace(obs=results) if self._columns is None else shown._replace(state=state)

    def _forget_leavers(self, shown: Timestep) -> None:
        terminated = _flags(shown.terminated, len(self._pasts), "terminated")
        truncated = _flags(shown.truncated, len(self._pasts), "truncated")
        for agent, obs in enumerate(shown.obs):
            alive = obs is not None if shown.alive is None else bool(shown.alive[agent])
            self._present[agent] = alive and not (terminated[agent] or truncated[agent])
            if not self._present[agent]:
                self._pasts[agent].forget()


class _ObservedBatch(BatchedWrapper):
    """The game gets arrays of its own for what the observers replace, and shares all others."""

    def __init__(self, game: BatchedGame, make: MakeObserver, as_state: bool) -> None:
        super().__init__(game)
        self._observers = [make(*each) for each in enumerate(game.spec.observation_spaces)]
        self._columns = None
        if as_state:
            self.spec, self._columns = _with_state(game.spec, self._observers)
        else:
            outer = [observer.space for observer in self._observers]
            self.spec = dataclasses.replace(game.spec, observation_space=outer)
        before, after = ([g.indices for g in group_agents(s)] for s in (game.spec, self.spec))
        if before != after:
            raise ConfigError("this transform would regroup the agents of a BatchedGame; drop it")

    def attach(self, out: BatchArrays) -> None:
        own = allocate(self.env.spec, len(out.rewards))[0]
        if self._columns is None:
            groups = {key: g._replace(obs=own.groups[key].obs) for key, g in out.groups.items()}
            self._inner = dataclasses.replace(out, obs=own.obs, groups=groups)
        else:
            self._inner = dataclasses.replace(out, state=own.state)
        self._out = out
        self._present, self._was_alive = np.zeros_like(out.alive), np.zeros_like(out.alive)
        self._pasts = [_PastOfRows(each.blank, len(out.rewards)) for each in self._observers]
        self.env.attach(self._inner)

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        self._was_alive[rows] = False
        for past in self._pasts if self._observers[0].remembers else ():
            past.of(rows).forget()
        return self._show(rows, self.env.reset(rows, seeds, options))

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        if not self._observers[0].hears_steps:
            return self._show(rows, self.env.step(rows, actions))
        out, present = self._out, self._present[rows]
        acted, chosen = out.acting[rows] & present, map_arrays(np.copy, actions)
        infos = self.env.step(rows, actions)
        rewards = np.where(present, out.rewards[rows], 0)
        for name, group in out.groups.items():
            for member, agent in enumerate(group.indices):
                observer, past, did = self._observers[agent], self._pasts[agent], acted[:, agent]
                if len(actors := rows[did]):
                    own = at(chosen[name] if len(out.groups) > 1 else chosen, (did, member))
                    observer.acted(past.of(actors), own)
                observer.earned(past.of(rows), rewards[:, agent, None])
        return self._show(rows, infos)

    def _show(self, rows: np.ndarray, infos: Infos) -> Infos:
        out, index = self._out, _as_index(rows, len(self._present))
        if self._columns is not None:  # an agent's part is zeros from the step after it leaves
            seen, self._was_alive[rows] = (out.alive | self._was_alive)[rows], out.alive[rows]
        for name, group in out.groups.items():
            for member, agent in enumerate(group.indices):
                obs = at(self._inner.groups[name].obs, (index, member))
                result = self._observers[agent].observe(self._pasts[agent].of(rows), obs)
                if self._columns is None:
                    put(group.obs, (index, member), result)
                else:
                    part = np.where(seen[:, agent, None], result, 0)
                    out.state[index, self._columns[agent]] = part
        if self._observers[0].remembers:
            self._present[rows] = present = (out.alive & ~(out.terminated | out.truncated))[rows]
            for agent in np.flatnonzero(~present.all(axis=0)).tolist():
                self._pasts[agent].of(rows[~present[:, agent]]).forget()
        return infos


class _PastOfRows(Past):
    """One agent's past in all rows of a batch. Its methods work on the rows last given to `of`."""

    def __init__(self, blank: list[np.ndarray], count: int) -> None:
        super().__init__(blank)
        self._arrays = [np.repeat(array[None], count, axis=0) for array in blank]
        self._is_blank = np.ones(count, bool)

    def of(self, rows: np.ndarray) -> _PastOfRows:
        self._rows, self.lead = rows, rows.shape
        self._index = _as_index(rows, len(self._is_blank))
        return self

    def recall(self) -> list[np.ndarray]:
        return [array.take(self._rows, axis=0) for array in self._arrays]

    def keep(self, values: list[np.ndarray]) -> None:
        self._is_blank[self._index] = False
        for array, value in zip(self._arrays, values, strict=True):
            array[self._index] = value

    def keep_if_blank(self, values: list[np.ndarray]) -> None:
        chosen = self._is_blank[self._rows]
        if len(rows := self._rows[chosen]):
            self._is_blank[rows] = False
            for array, value in zip(self._arrays, values, strict=True):
                array[rows] = value[chosen]

    def forget(self) -> None:
        self.keep(self._blank)
        self._is_blank[self._index] = True


def _as_index(rows: np.ndarray, count: int) -> Any:
    """All rows as a slice, through which numpy reads and writes much faster."""
    return slice(None) if len(rows) == count else rows


def _flags(given: Any, count: int, what: str) -> list[bool]:
    if type(given) is bool:
        return [given] * count
    return list(for_each_agent(given, count, bool, what).tolist())


def _with_state(spec: GameSpec, observers: Sequence[Observer]) -> tuple[GameSpec, list[slice]]:
    """`spec` with a state of the observers' vectors end to end, and each one's place in that."""
    edges = np.cumsum([0, *(spaces.flatdim(each.space) for each in observers)]).tolist()
    if all(each.space.dtype == np.uint8 for each in observers):
        space: Space[Any] = spaces.Box(0, 255, (edges[-1],), np.uint8)
    else:
        space = spaces.Box(-np.inf, np.inf, (edges[-1],), np.float32)
    columns = list(itertools.starmap(slice, itertools.pairwise(edges)))
    return dataclasses.replace(spec, state_space=space), columns


def _without_mask(space: Space[Any]) -> tuple[Space[Any], Callable[[Any], Any]]:
    """An observation space without its mask, as a batch shows it; and how to pick that part."""
    if not isinstance(space, spaces.Dict) or not has_mask_entry(space):
        return space, lambda obs: obs
    rest = {key: part for key, part in space.spaces.items() if key != MASK_KEY}
    if list(rest) == [OBSERVATION_KEY]:
        return rest[OBSERVATION_KEY], lambda obs: obs[OBSERVATION_KEY]
    return spaces.Dict(list(rest.items())), lambda obs: {key: obs[key] for key in rest}


def _with_mask(observer: Observer, original: Any) -> Space[Any]:
    if not has_mask_entry(original):
        return observer.space
    entries = _entries(observer, observer.space)
    return spaces.Dict([*entries.items(), (MASK_KEY, original[MASK_KEY])])


def _entries(observer: Observer, shown: Any) -> Any:
    """The observer's space, or a value of it, as the entries of a dict that also has a mask."""
    return shown if isinstance(observer.space, spaces.Dict) else {OBSERVATION_KEY: shown}

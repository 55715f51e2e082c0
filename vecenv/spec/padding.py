"""`pad=True`: the spaces that hold unlike ones, and the spec that holds envs that differ."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.errors import ConfigError
from vecenv.spec.family import Family, find_family
from vecenv.spec.game import GameSpec
from vecenv.spec.groups import difference, longest_limit
from vecenv.spec.gymnasium_versions import are_equal, discrete_space
from vecenv.spec.spaces import children, choices, is_object, leaves, nest, pick, signature


def corner(shape: Sequence[int], *lead: Any) -> tuple[Any, ...]:
    """Indexes the part of a padded array that `shape` fills, after the indices `lead`."""
    return (*lead, *map(slice, shape))


def cover(parts: Sequence[Any], what: str, remedy: str) -> Space[Any]:
    """The smallest space that holds a padded value of each part."""
    first = parts[0]
    refusal = ConfigError(
        f"pad=True cannot merge the {what} spaces {', '.join(map(str, parts))}; {remedy}"
    )
    if len(set(map(type, parts))) > 1:
        raise refusal
    if (entries := children(first)) is not None:
        keys = [key for key, _ in entries]
        if any(dict(children(part) or ()).keys() != set(keys) for part in parts):
            raise refusal
        covers = [cover([part[key] for part in parts], what, remedy) for key in keys]
        if isinstance(first, spaces.Tuple):
            return spaces.Tuple(covers)
        return spaces.Dict(list(zip(keys, covers, strict=True)))
    if all(are_equal(part, first) for part in parts):
        return first
    if is_object(first) or len({len(part.shape) for part in parts}) > 1:
        raise refusal
    shape = tuple(map(max, zip(*[part.shape for part in parts], strict=True)))
    if isinstance(first, spaces.MultiBinary):
        return spaces.MultiBinary(shape if len(shape) > 1 else shape[0])
    if isinstance(first, spaces.Box):
        dtype = np.result_type(*[part.dtype for part in parts])
        low, high = _bounds([(part.low, part.high) for part in parts], shape, dtype)
        return spaces.Box(low, high, dtype=dtype.type)
    ranges = [found for part in parts if (found := choices(part))]
    # Only a Discrete action has a mask to rule the padding out, and its column i is `start + i`.
    if what == "action" and (shape or len({start for start, _ in ranges}) > 1):
        raise refusal
    low, high = _bounds([(start, start + n - 1) for start, n in ranges], shape, np.dtype(np.int64))
    if isinstance(first, spaces.Discrete):
        return spaces.Discrete(int(high - low + 1), start=int(low))
    return discrete_space(spaces.MultiDiscrete, high - low + 1, start=low)


def _bounds(
    pairs: Sequence[tuple[Any, Any]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[np.ndarray, np.ndarray]:
    padded = np.zeros((len(pairs), 2, *shape), dtype)
    for index, (low, high) in enumerate(pairs):
        padded[corner(np.shape(low), index, slice(None))] = low, high
    return np.asarray(padded[:, 0].min(axis=0)), np.asarray(padded[:, 1].max(axis=0))


REMEDY = "make one runner for each kind of env"


@dataclasses.dataclass(frozen=True)
class JoinedSpec(GameSpec):
    """Tells a stepper to pad what each of its games shows."""


def differ(specs: Sequence[GameSpec]) -> bool:
    return any(difference(spec, specs[0]) for spec in specs)


def joined_spec(specs: Sequence[GameSpec], family: Family | None = None) -> JoinedSpec:
    """Agents are matched by name. The longest roster gives their order, and the others follow.

    `family` is the caller's choice, which overrides the games' own.
    """
    if family is None:
        families = [find_family(spec.family) for spec in specs]
        _same("family", [each and each.name for each in families])
        family = _same("family", families)
    if family is not None and family.duel:  # the first seat's result is the episode's
        _same("the players of their duel", [list(spec.agents) for spec in specs])
    rosters = sorted((spec.agents for spec in specs), key=len, reverse=True)
    agents = list(dict.fromkeys(agent for roster in rosters for agent in roster))
    by_agent: dict[Any, list[tuple[Space[Any], Space[Any]]]] = {agent: [] for agent in agents}
    for spec in specs:
        pairs = zip(spec.observation_spaces, spec.action_spaces, strict=True)
        for agent, pair in zip(spec.agents, pairs, strict=True):
            by_agent[agent].append(pair)
    names = {spec.name for spec in specs}
    return JoinedSpec(
        agents,
        [_cover([pair[0] for pair in by_agent[agent]], "observation") for agent in agents],
        [_cover_actions([pair[1] for pair in by_agent[agent]]) for agent in agents],
        _cover_states([spec.state_space for spec in specs]),
        longest_limit(specs),
        family,
        names.pop() if len(names) == 1 else None,
        idle_action=_same("idle action", [spec.idle_action for spec in specs]),
        keeps_survivors=_same("keeps_survivors", [spec.keeps_survivors for spec in specs]),
    )


def _cover(parts: Iterable[Space[Any]], what: str) -> Space[Any]:
    distinct: list[Space[Any]] = []
    for part in parts:
        if part not in distinct:
            distinct.append(part)
    return cover(distinct, what, REMEDY)


def _cover_actions(parts: Sequence[Space[Any]]) -> Space[Any]:
    """A `Box` is cut back to its size, and a plain `Discrete` has a mask. No other may differ."""
    covering = _cover(parts, "action")
    for leaf in () if isinstance(covering, spaces.Discrete) else leaves(covering):
        for part in parts:
            own = pick(part, leaf.path)
            is_cut = isinstance(own, spaces.Box) and own.dtype == leaf.dtype
            if not is_cut and signature(own) != signature(leaf.space):
                raise ConfigError(f"pad=True cannot pad the actions {part} to {covering}; {REMEDY}")
    return covering


def _cover_states(parts: Sequence[Space[Any] | None]) -> Space[Any] | None:
    if not (states := [part for part in parts if part is not None]):
        return None
    if len(states) < len(parts):
        raise ConfigError("only some of the envs have a global state; pass state=False")
    return _cover(states, "state")


def _same(what: str, values: Sequence[Any]) -> Any:
    for value in values:
        if value != values[0]:
            raise ConfigError(f"the envs differ in {what}, {values[0]} and {value}; {REMEDY}")
    return values[0]


def checked_cover(joined: GameSpec, specs: Sequence[GameSpec]) -> GameSpec:
    """The stored spec `joined` for the one game in `specs`. Raises if that game does not fit."""
    (own,) = specs
    like = dataclasses.replace(
        joined, family=own.family, idle_action=own.idle_action, keeps_survivors=own.keeps_survivors
    )
    if (found := difference(joined_spec([like, own]), like)) is not None:
        raise ConfigError(f"the game does not fit the sizes that it was padded to, with {found}")
    return like


def as_joined(own: GameSpec, joined: GameSpec) -> GameSpec:
    """`joined`, with the env's own bounds for its `Box` actions, and zeros for their padding."""
    actions = dict(zip(joined.agents, joined.action_spaces, strict=True))
    for agent, space in zip(own.agents, own.action_spaces, strict=True):
        parts = [_own_bounds(x.space, pick(space, x.path)) for x in leaves(actions[agent])]
        actions[agent] = _as_space(actions[agent], nest(actions[agent], parts))
    return dataclasses.replace(joined, action_space=list(actions.values()))


def own_choices(specs: Sequence[GameSpec], joined: GameSpec) -> np.ndarray:
    """(E, A): the size of each agent's own action space where that is a `Discrete`, or 0."""
    places = {agent: place for place, agent in enumerate(joined.agents)}
    counts = np.zeros((len(specs), len(places)), np.int64)
    for env, spec in enumerate(specs):
        for agent, space in zip(spec.agents, spec.action_spaces, strict=True):
            counts[env, places[agent]] = space.n if isinstance(space, spaces.Discrete) else 0
    return counts


def _own_bounds(padded: Space[Any], own: Any) -> Space[Any]:
    if not isinstance(padded, spaces.Box):
        return padded
    bounds = np.zeros((2, *padded.shape), padded.dtype)
    bounds[corner(own.shape, slice(None))] = own.low, own.high
    return spaces.Box(bounds[0, ...], bounds[1, ...], dtype=bounds.dtype.type)


def _as_space(like: Space[Any], parts: Any) -> Any:
    if isinstance(like, spaces.Dict):
        return spaces.Dict([(key, _as_space(like[key], part)) for key, part in parts.items()])
    return spaces.Tuple(map(_as_space, like, parts)) if isinstance(like, spaces.Tuple) else parts

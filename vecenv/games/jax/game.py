"""Plays an engine's `Rules` for all of a worker's envs, with two functions compiled once."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vecenv.core.game import BatchArrays, BatchedGame, Infos
from vecenv.core.nested import at
from vecenv.core.spec import group_agents
from vecenv.games.common.options import refuse_reset_options
from vecenv.games.jax.rules import Rules, View

# A ticket is all that a compiled function is told of an env: its seed, how many keys it has used,
# and its row. A row past the last means that it is left alone.
_SEED, _USED, _ROW = slice(0, 2), 2, 3

# Few envs end on most steps, so they are reset in lots of a fixed size rather than all under a mask.
_LOTS, _SMALLEST_LOT = 8, 32


class JaxGame(BatchedGame):
    """An env's n-th reset or step since it was seeded gets the key `fold_in(key(seed), n)`.

    All compiling is done here in the constructor, which has the longest deadline.
    """

    def __init__(self, rules: Rules, count: int) -> None:
        self.spec, self.env = rules.spec, rules.env
        self._rules, self._count = rules, count
        self._groups = group_agents(rules.spec)
        self._lot = min(count, max(_SMALLEST_LOT, -(-count // _LOTS)))
        self._tickets = np.zeros((count, 4), np.uint32)
        self._tickets[:, _SEED] = np.frombuffer(secrets.token_bytes(8 * count), "2u4")
        self._tickets[:, _ROW] = np.arange(count)
        self._actions = [
            np.zeros((count, len(group.indices), *space.shape), _narrowed(space.dtype))
            for group in self._groups
            for space in [group.action_space]
        ]
        lot = self._tickets[: self._lot]
        shapes = jax.eval_shape(rules.begin, jax.eval_shape(_key, lot[0]))[0]
        worlds = jax.tree.map(lambda s: jax.device_put(np.zeros((count, *s.shape), s.dtype)), shapes)
        self._reset = _compiled(self._reset_lot, worlds, lot)
        self._step = _compiled(self._step_all, worlds, self._tickets, self._actions)
        # A step computes every row, so even one that was never asked for must hold a real world.
        self._worlds = worlds
        for start in range(0, count, self._lot):
            self._begin(np.arange(start, min(start + self._lot, count)))

    def attach(self, out: BatchArrays) -> None:
        self._out = out
        groups = [out.groups[group.name] for group in self._groups]
        obs, masks = [group.obs for group in groups], [group.avail_actions for group in groups]
        self._view = View(obs, masks, out.state, out.alive, out.acting)

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> None:
        refuse_reset_options(next(filter(None, options), None), self.spec.name)
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            if seed is not None:
                self._tickets[row, :_ROW] = (*divmod(seed % 2**64, 2**32), 0)
        for start in range(0, len(rows), self._lot):
            some = rows[start : start + self._lot]
            self._show(self._begin(some), some, slice(len(some)))

    def _begin(self, rows: np.ndarray) -> View:
        lot = np.full((self._lot, 4), self._count, np.uint32)
        lot[: len(rows)] = self._tickets[rows]
        self._worlds, view = self._reset(self._worlds, lot)
        self._tickets[rows, _USED] += 1
        return view

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        index = slice(None) if len(rows) == self._count else rows
        for group, held in zip(self._groups, self._actions, strict=True):
            held[index] = actions[group.name] if len(self._groups) > 1 else actions
        tickets = np.full_like(self._tickets, self._count)
        tickets[index] = self._tickets[index]
        self._worlds, view, result = self._step(self._worlds, tickets, self._actions)
        self._tickets[index, _USED] += 1
        self._show(view, index, index)
        *values, info = at(jax.tree.map(np.asarray, tuple(result)), index)
        out = self._out
        out.rewards[index], out.terminated[index], out.truncated[index] = values
        return info or None

    def _show(self, view: View, rows: Any, places: Any) -> None:
        for targets, arrays in zip(self._view, view, strict=True):
            if isinstance(arrays, list):
                for target, array in zip(targets, arrays, strict=True):
                    target[rows] = np.asarray(array)[places]
            elif arrays is not None:
                targets[rows] = np.asarray(arrays)[places]

    def render(self, row: int) -> np.ndarray:
        return self._rules.draw(jax.tree.map(lambda a: np.array(a)[row], self._worlds))

    def _reset_lot(self, worlds: Any, tickets: Any) -> tuple[Any, View]:
        def begin(ticket: Any) -> tuple[Any, View]:
            world, view = self._rules.begin(_key(ticket))
            return world, self._by_group(view)

        def place(old: Any, new: Any) -> Any:
            return old.at[tickets[:, _ROW]].set(new, mode="drop")

        begun, view = jax.vmap(begin)(tickets)
        return jax.tree.map(place, worlds, begun), view

    def _step_all(self, worlds: Any, tickets: Any, actions: Any) -> Any:
        def advance(world: Any, ticket: Any, by_group: Any) -> Any:
            by_agent = {
                agent: chosen[member]
                for group, chosen in zip(self._groups, by_group, strict=True)
                for member, agent in enumerate(group.indices)
            }
            listed = [by_agent[agent] for agent in range(len(by_agent))]
            after, view, result = self._rules.advance(_key(ticket), world, listed)
            plays = ticket[_ROW] < self._count
            kept = jax.tree.map(lambda a, b: jnp.where(plays, a, b).astype(b.dtype), after, world)
            for_each = result._replace(
                terminated=jnp.full(len(listed), result.terminated),
                truncated=jnp.full(len(listed), result.truncated),
            )
            return kept, self._by_group(view), for_each

        return jax.vmap(advance)(worlds, tickets, actions)

    def _by_group(self, view: View) -> View:
        def stacked(each: Sequence[Any]) -> list[Any]:
            return [jnp.stack([each[agent] for agent in group.indices]) for group in self._groups]

        masks = None if view.masks is None else stacked([mask != 0 for mask in view.masks])
        return view._replace(obs=stacked(view.obs), masks=masks)


def _key(ticket: Any) -> Any:
    seeded = jax.random.wrap_key_data(ticket[_SEED], impl="threefry2x32")
    return jax.random.fold_in(seeded, ticket[_USED])


def _narrowed(dtype: Any) -> type:
    return np.float32 if dtype.kind == "f" else np.int32


def _compiled(function: Any, *arguments: Any) -> Any:
    """The worlds, which come first, are updated in place."""
    return jax.jit(function, donate_argnums=0).lower(*arguments).compile()

"""Plays an engine's `Rules` for all of a worker's envs, with two functions compiled once."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vecenv.games.batched.storing import store_some
from vecenv.games.common.options import refuse_reset_options
from vecenv.games.jax.rules import Rules, View
from vecenv.spec.game import BatchArrays, BatchedGame, Infos
from vecenv.spec.groups import group_agents
from vecenv.spec.nested import at

# A ticket is all that a compiled function is told of an env: its seed, its resets and steps since
# then, whether its spare world is to replace its present one, and whether it takes this step.
_SEED, _RESETS, _STEPS, _SWAPS, _PLAYS = slice(0, 2), 2, 3, 4, 5


class JaxGame(BatchedGame):
    """Reset n of an env gets the key `fold_in(key(seed), 2 * n)`, and step n that of `2 * n + 1`.

    So an env's next first world is known beforehand. Such spares are made for all envs at once,
    and most resets need no call into JAX. All compiling is done in the constructor, which has the
    longest deadline.
    """

    _live_settings = ()  # the engine's attributes are constants of the compiled functions

    def __init__(self, rules: Rules, count: int) -> None:
        self.spec, self.env = rules.spec, rules.env
        self._rules, self._groups = rules, group_agents(rules.spec)
        self._tickets = np.zeros((count, _PLAYS + 1), np.uint32)
        self._tickets[:, _SEED] = np.frombuffer(secrets.token_bytes(8 * count), "2u4")
        self._tickets[:, _SWAPS] = True  # a step computes every row, so each needs a real world
        self._has_spare = np.zeros(count, bool)
        self._actions = [_zeros_like(g.action_space, count, len(g.indices)) for g in self._groups]
        # Worlds are held as lists of arrays, since an engine's classes are slow to take apart.
        shapes, self._structure = jax.tree.flatten(
            jax.eval_shape(rules.begin, jax.random.key(0))[0]
        )
        self._worlds, self._spares = (
            [jax.device_put(_zeros_like(shape, count)) for shape in shapes] for _ in range(2)
        )
        held = self._worlds, self._spares, self._tickets
        self._restock = _compiled(self._restock_one, *held)
        self._step = _compiled(self._step_one, *held, self._actions)
        self._worlds, self._spares, view = self._restock(*held)
        self._spare_view = _fetched(view)[0]

    def attach(self, out: BatchArrays) -> None:
        self._out = out
        groups = [out.groups[group.name] for group in self._groups]
        obs, masks = [group.obs for group in groups], [group.avail_actions for group in groups]
        self._view = View(obs, masks, out.state, out.alive, out.acting)

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> None:
        refuse_reset_options(self.spec.name, *options)
        tickets = self._tickets
        for position, seed in enumerate(seeds):
            if seed is not None:
                tickets[rows[position], :_SWAPS] = (*divmod(seed % 2**64, 2**32), 0, 0)
                self._has_spare[rows[position]] = False
        if not self._has_spare[rows].all():
            self._worlds, self._spares, view = self._restock(self._worlds, self._spares, tickets)
            self._spare_view = _fetched(view)[0]
            self._has_spare[:], tickets[:, _SWAPS] = True, False
        self._show(self._spare_view, self._index(rows))
        self._has_spare[rows], tickets[rows, _SWAPS] = False, True
        tickets[rows, _RESETS] += 1

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        index, tickets, out = self._index(rows), self._tickets, self._out
        for group, held in zip(self._groups, self._actions, strict=True):
            held[index] = actions[group.name] if len(self._groups) > 1 else actions
        tickets[:, _PLAYS] = False
        tickets[index, _PLAYS] = True
        self._worlds, shown = self._step(self._worlds, self._spares, tickets, self._actions)
        view, result = _fetched(*shown)
        tickets[index, _STEPS] += 1
        tickets[:, _SWAPS] = False
        self._show(view, index)
        out.rewards[index], out.terminated[index], out.truncated[index], info = at(result, index)
        return info or None

    def render(self, row: int) -> np.ndarray:
        worlds = self._spares if self._tickets[row, _SWAPS] else self._worlds
        return self._rules.draw(self._structure.unflatten([np.array(part)[row] for part in worlds]))

    def _index(self, rows: np.ndarray) -> Any:
        return slice(None) if len(rows) == len(self._tickets) else rows

    def _show(self, view: View, index: Any) -> None:
        for name, targets, arrays in zip(View._fields, self._view, view, strict=True):
            if isinstance(arrays, list):
                for target, array in zip(targets, arrays, strict=True):
                    store_some(target, index, array, name)
            elif arrays is not None:
                store_some(targets, index, arrays, name)

    def _restock_one(self, world: Any, spare: Any, ticket: Any) -> tuple[Any, Any, View]:
        begun, view = self._rules.begin(_key(ticket, 2 * ticket[_RESETS]))
        return _either(ticket[_SWAPS], spare, world), jax.tree.leaves(begun), self._by_group(view)

    def _step_one(self, world: Any, spare: Any, ticket: Any, by_group: Any) -> Any:
        by_agent = {
            agent: chosen[member]
            for group, chosen in zip(self._groups, by_group, strict=True)
            for member, agent in enumerate(group.indices)
        }
        actions = [by_agent[agent] for agent in range(len(by_agent))]
        before = _either(ticket[_SWAPS], spare, world)
        after, view, result = self._rules.advance(
            _key(ticket, 2 * ticket[_STEPS] + 1), self._structure.unflatten(before), actions
        )
        for_each = result._replace(
            terminated=jnp.full(len(actions), result.terminated),
            truncated=jnp.full(len(actions), result.truncated),
        )
        kept = _either(ticket[_PLAYS], jax.tree.leaves(after), before)
        return kept, (self._by_group(view), for_each)

    def _by_group(self, view: View) -> View:
        def stacked(each: Any) -> list[Any]:
            if isinstance(each, jax.Array):
                return [each]
            return [jnp.stack([each[agent] for agent in group.indices]) for group in self._groups]

        masks = None if view.masks is None else [m != 0 for m in stacked(view.masks)]
        return view._replace(obs=stacked(view.obs), masks=masks)


def _key(ticket: Any, number: Any) -> Any:
    return jax.random.fold_in(jax.random.wrap_key_data(ticket[_SEED], impl="threefry2x32"), number)


def _either(flag: Any, world: Any, other: Any) -> Any:
    return [jnp.where(flag, a, b).astype(b.dtype) for a, b in zip(world, other, strict=True)]


def _zeros_like(one: Any, *counts: int) -> np.ndarray:
    return np.zeros((*counts, *one.shape), jax.dtypes.canonicalize_dtype(one.dtype))


def _compiled(function: Any, *arguments: Any) -> Any:
    """`function` for all envs at once. The worlds, which come first, are updated in place."""
    return jax.jit(jax.vmap(function), donate_argnums=0).lower(*arguments).compile()


def _fetched(view: View, result: Any = None) -> tuple[View, Any]:
    """Wait for a call's outputs, since until then it may still read its arguments.

    All become numpy arrays but the observations and the state, which may stay on their device.
    """
    view.obs[0].block_until_ready()
    masks, alive, acting, result = jax.tree.map(
        np.asarray, (view.masks, view.alive, view.acting, result)
    )
    return View(view.obs, masks, view.state, alive, acting), result

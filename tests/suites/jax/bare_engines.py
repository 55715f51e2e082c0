"""One env of an engine by itself, with the keys that the manual gives."""

import itertools

import jax
import numpy as np


class Bare:
    """`reset(key)` and `step(key, world, actions)` give what the engine does."""

    def __init__(self, seed, reset, step):
        self._reset, self._step, self._key = reset, step, jax.random.key(seed)
        self._even, self._odd = itertools.count(0, 2), itertools.count(1, 2)

    def reset(self):
        return jax.device_get(self._reset(jax.random.fold_in(self._key, next(self._even))))

    def step(self, world, actions):
        key = jax.random.fold_in(self._key, next(self._odd))
        return jax.device_get(self._step(key, world, actions))


def by_agent(batch, field, row):
    """A row of a per-agent field, as a dict over all groups."""
    return {
        agent: getattr(group, field)[row, member]
        for group in batch.groups.values()
        for member, agent in enumerate(group.agents)
    }


def assert_close(ours, theirs):
    for agent, value in ours.items():
        np.testing.assert_allclose(value, theirs[agent], atol=1e-4, err_msg=agent)

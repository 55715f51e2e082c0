"""Deals a rollout's steps into shuffled minibatches."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from vecenv.arguments import optional, require_int
from vecenv.errors import ConfigError
from vecenv.spec.arrays import is_tensor, like, namespace, rows_at
from vecenv.spec.nested import map_arrays


def deal(
    fields: dict[str, Any], more: dict[str, Any], count: int, length: int | None, seed: int | None
) -> Iterator[dict[str, Any]]:
    """As `Rollout.minibatches`. It checks its arguments at once."""
    model = fields["done"]
    steps, envs = model.shape
    count, length = require_int("count", count), optional(require_int, "length", length)
    seed = optional(require_int, "seed", seed, 0)
    if steps % (length or 1):
        raise ConfigError(f"length={length} must divide the rollout's {steps} steps")
    if count > (runs := steps // (length or 1) * envs):
        what = "steps" if length is None else f"runs of {length} steps"
        raise ConfigError(f"count={count} is more than the rollout's {runs} {what}")

    def flattened(name: str, array: Any) -> Any:
        if tuple(array.shape[:2]) != (steps, envs):
            raise ConfigError(
                f"{name} has shape {tuple(array.shape)}; it must begin with ({steps}, {envs}), the "
                "rollout's steps and envs"
            )
        return array.reshape(steps * envs, *array.shape[2:])

    given = map_arrays(lambda x: x if is_tensor(x) else like(x, model), more)
    flat = {
        name: map_arrays(functools.partial(flattened, name), value)
        for name, value in (fields | given).items()
        if not (name == "action_masks" and value is (fields | given)["avail_actions"])
    }
    places = _shuffled(runs, seed, model)
    if length is not None:  # run r is of env r % envs
        starts = places + places // envs * (length - 1) * envs
        places = starts + like(np.arange(length)[:, None] * envs, model)
    return (
        _picked(flat, places[..., n * runs // count : (n + 1) * runs // count])
        for n in range(count)
    )


def _shuffled(count: int, seed: int | None, model: Any) -> Any:
    if seed is not None:
        return like(np.random.default_rng(seed).permutation(count), model)
    if is_tensor(model):
        return namespace(model).randperm(count, device=model.device)
    return np.random.permutation(count)


def _picked(flat: dict[str, Any], places: Any) -> dict[str, Any]:
    rows = places.reshape(-1)
    picked = map_arrays(lambda a: rows_at(a, rows).reshape(*places.shape, *a.shape[1:]), flat)
    return {"action_masks": picked["avail_actions"], **picked}

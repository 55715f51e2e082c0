"""All that differs between the releases of Gymnasium that vecenv runs beside.

- Before 0.29, `MultiDiscrete` has no `start`.
- Before 1.0 there is no `OneOf`, `==` overlooks a space's dtype, and wrappers forward attributes.
  Vector envs come in two families, reset in the same step, and list their final infos by sub-env.
- Before 1.1 there is no `AutoresetMode` and no `reset_mask`.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import utils

from vecenv.errors import ConfigError

IS_BEFORE_1 = not hasattr(gymnasium.vector, "VectorWrapper")

# Spaces.

OneOf: Any = getattr(spaces, "OneOf", None)


def starts(space: Any) -> Any:
    """The first value of a `Discrete`, or that of each part of a `MultiDiscrete`."""
    return space.start if hasattr(space, "start") else np.zeros_like(space.nvec)


def discrete_space(kind: Any, *args: Any, **fields: Any) -> Any:
    """A `Discrete` or a `MultiDiscrete`. Raises `ConfigError` if this release cannot express it."""
    if "start" not in _parameters(kind) and not np.any(fields.get("start", 0)):
        fields.pop("start", None)
    if unknown := fields.keys() & {"start", "dtype"} - _parameters(kind):
        raise ConfigError(
            f"a {kind.__name__} of Gymnasium {gymnasium.__version__} cannot have the "
            f"{min(unknown)} {fields[min(unknown)]}; install a later Gymnasium"
        )
    return kind(*args, **fields)


@functools.cache
def _parameters(kind: type) -> frozenset[str]:
    return frozenset(inspect.signature(kind.__init__).parameters)  # type: ignore[misc]


def are_equal(one: Space[Any], other: Space[Any]) -> bool:
    """For spaces without parts."""
    return (one.shape, one.dtype) == (other.shape, other.dtype) and one == other


def batch_spaces(parts: Sequence[Any]) -> Space[Any]:
    """A vector env's space, from those of its sub-envs. They may differ in their bounds."""
    first = parts[0]
    if all(part is first for part in parts):
        return utils.batch_space(first, len(parts))
    if hasattr(utils, "batch_differing_spaces"):
        return utils.batch_differing_spaces(list(parts))
    if isinstance(first, spaces.Dict):
        return spaces.Dict([(key, batch_spaces([part[key] for part in parts])) for key in first])
    if isinstance(first, spaces.Tuple):
        return spaces.Tuple(map(batch_spaces, zip(*parts, strict=True)))
    if isinstance(first, spaces.Box):
        low, high = np.stack([(part.low, part.high) for part in parts], axis=1)
        return spaces.Box(low, high, dtype=first.dtype.type)
    batched = utils.batch_space(first, len(parts))
    return spaces.Tuple(parts) if isinstance(batched, spaces.Tuple) else batched


# Wrappers.

_FORWARDERS = [
    vars(kind)["__getattr__"]
    for kind in (gymnasium.Wrapper, getattr(gymnasium.vector, "VectorEnvWrapper", object))
    if "__getattr__" in vars(kind)
]


def only_forwards(layer: Any) -> bool:
    """Whether it just asks the env inside for what it lacks. In 0.29 it then warns, too."""
    return getattr(type(layer), "__getattr__", None) in _FORWARDERS


# Vector envs.

AutoresetMode: Any = getattr(gymnasium.vector, "AutoresetMode", None)
KNOWS_RESET_MASK = AutoresetMode is not None
UNDECLARED_MODE = "SameStep" if IS_BEFORE_1 else "NextStep"
FINAL_OBS_KEYS = ("final_obs", "final_observation")
FINAL_OBS = FINAL_OBS_KEYS[IS_BEFORE_1]
# If so, `info["final_info"]` has a dict for each sub-env, rather than an array for each key.
LISTS_FINAL_INFOS = IS_BEFORE_1

# `make_vec` builds those of the second family.
_FAMILIES: list[Any] = [gymnasium.vector]
if IS_BEFORE_1:
    _FAMILIES.append(sys.modules["gymnasium.experimental.vector"])
_VECTOR_ENVS = tuple(family.VectorEnv for family in _FAMILIES)
SYNC_VECTOR_ENVS = tuple(family.SyncVectorEnv for family in _FAMILIES)
ASYNC_VECTOR_ENVS = tuple(family.AsyncVectorEnv for family in _FAMILIES)


def is_vector_env(env: Any) -> bool:
    if IS_BEFORE_1 and isinstance(env, gymnasium.Wrapper):  # one kind wrapped single envs and these
        env = env.unwrapped
    return isinstance(env, _VECTOR_ENVS)


class VectorEnv(gymnasium.vector.VectorEnv):
    """A base whose constructor need not be called. Before 1.0, that set these attributes."""

    if IS_BEFORE_1:
        is_vector_env, closed, viewer = True, False, None

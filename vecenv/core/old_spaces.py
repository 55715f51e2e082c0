"""Converts the spaces of the old `gym` package, which need not be installed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.errors import ConfigError
from vecenv.core.spaces import OpaqueSpace


def from_gym(space: Any) -> Space[Any]:
    """The equal Gymnasium space. A list or dict of spaces becomes a Tuple or Dict."""
    if isinstance(space, Space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(np.asarray(space.nvec))
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    parts = getattr(space, "spaces", space)
    if isinstance(parts, Mapping):
        return spaces.Dict([(key, from_gym(part)) for key, part in parts.items()])
    if isinstance(parts, (list, tuple)):
        return spaces.Tuple([from_gym(part) for part in parts])
    if "Space" in kinds:
        return OpaqueSpace(type(space).__name__)
    raise ConfigError(f"cannot use {space!r} as a space; declare a gym or Gymnasium space")

"""The masks of action spaces other than a plain `Discrete`.

A leaf with choices has *branches*, in each of which one value is chosen: a `Discrete` has one, and
a `MultiBinary` has one of two values for each bit. Its mask holds the branches end to end.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.arguments import is_list
from vecenv.spec.conversion import SpaceMismatch
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import Leaf, children, choices, leaves

# Wider leaves stand for numbers rather than choices, and their masks would only cost memory.
WIDEST_MASK = 1 << 16


def branch_sizes(leaf: Leaf) -> np.ndarray | None:
    """How many values each branch has; `None` if the leaf has no mask."""
    # The branches are counted first, because a vast `MultiBinary` has too many to list.
    if math.prod(leaf.shape) > WIDEST_MASK or (bounds := choices(leaf.space)) is None:
        return None
    sizes = np.broadcast_to(bounds[1], leaf.shape).ravel()
    return sizes if 0 < sizes.sum(dtype=np.float64) <= WIDEST_MASK else None


def branch_offsets(sizes: np.ndarray) -> np.ndarray:
    """Where in a mask each branch begins."""
    offsets: np.ndarray = np.cumsum(sizes) - sizes
    return offsets


def first_values(sizes: np.ndarray) -> np.ndarray:
    """The mask of an agent who does not act."""
    mask = np.zeros(sizes.sum(), bool)
    mask[branch_offsets(sizes)] = True
    return mask


def has_masks(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Discrete) or bool(_sizes_in(space))


def _sizes_in(space: Space[Any]) -> list[np.ndarray]:
    return [sizes for sizes in map(branch_sizes, leaves(space)) if sizes is not None]


class MaskReader:
    """Reads one agent's mask for `space`, flat or nested as for Gymnasium's `Space.sample`."""

    def __init__(self, space: Space[Any]) -> None:
        self._space = space
        self._parts = {key: MaskReader(part) for key, part in children(space) or ()}
        self._sizes = _sizes_in(space)
        self._widths = [int(sizes.sum()) for sizes in self._sizes]
        self._open = [np.ones(width, bool) for width in self._widths]

    def read(self, mask: Any) -> list[np.ndarray]:
        """An array for each leaf that has a mask. Raises `SpaceMismatch`."""
        try:
            return self._read(mask)
        except (ValueError, TypeError, LookupError) as error:
            raise SpaceMismatch(
                f"the action mask does not fit {self._space}: {error}. Give {sum(self._widths)} "
                "flags with the branches end to end, or a mask as that space's sample() takes it"
            ) from None

    def _read(self, mask: Any) -> list[np.ndarray]:
        if mask is None or not self._widths:
            return self._open
        if not self._parts:
            return [self._read_leaf(mask)]
        if isinstance(mask, Mapping):
            if strangers := mask.keys() - self._parts.keys():
                raise ValueError(f"it has the entries {list(strangers)}")
            entries = list(map(mask.get, self._parts))
        elif _is_nested(mask) or np.ndim(mask) > 1:
            entries = list(mask)
        else:
            return np.split(_flags(mask, sum(self._widths)), np.cumsum(self._widths)[:-1])
        if len(entries) != len(self._parts):
            raise ValueError(f"it has {len(entries)} parts")
        parts = zip(self._parts.values(), entries, strict=True)
        return [array for reader, entry in parts for array in reader._read(entry)]

    def _read_leaf(self, mask: Any) -> np.ndarray:
        (sizes,), (width,) = self._sizes, self._widths
        if isinstance(self._space, spaces.MultiDiscrete) and _is_nested(mask):
            branches = _branches(mask)
            if len(branches) != len(sizes):
                raise ValueError(f"it has {len(branches)} branches")
            longest = sizes.max()
            return np.concatenate(
                [
                    np.ones(size, bool) if given is None else _flags(given, size, longest)
                    for given, size in zip(branches, sizes, strict=True)
                ]
            )
        array = to_array(mask)
        if isinstance(self._space, spaces.MultiBinary) and array.size == len(sizes):
            # Gymnasium's form: 0 and 1 fix a bit, and 2 leaves it free. Bools say which may be set.
            may_clear = (array.ravel() != 1) | (array.dtype == bool)
            return np.stack([may_clear, array.ravel() != 0], axis=1).ravel()
        if array.ndim > 1 and array.size == len(sizes) * sizes.max():  # a padded row per branch
            array = array.reshape(len(sizes), -1)[np.arange(sizes.max()) < sizes[:, None]]
        return _flags(array, width)


def _is_nested(mask: Any) -> bool:
    return is_list(mask) and not all(map(_is_flag, mask))


def _is_flag(value: Any) -> bool:
    return value is not None and not (
        is_list(value) or isinstance(value, Mapping) or np.ndim(value)
    )


def _branches(mask: Any) -> list[Any]:
    return [each for part in mask for each in _branches(part)] if _is_nested(mask) else [mask]


def _flags(mask: Any, size: int, padded_size: int | None = None) -> np.ndarray:
    array = to_array(mask)
    if array.dtype.kind not in "biuf" or array.size not in (size, padded_size):
        raise ValueError(f"where {size} flags belong, it has {array.size} of {array.dtype}")
    flags: np.ndarray = array.ravel()[:size] != 0
    return flags

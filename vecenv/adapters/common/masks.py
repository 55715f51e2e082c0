"""Masks for the trainers that keep them in the observation, where `None` has no place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.spec.masks import branch_sizes
from vecenv.spec.spaces import Leaf, children, leaves, pick

NO_MASKS = "masks=True needs Discrete, MultiDiscrete or MultiBinary actions, and this game has none"


def mask_parts(space: Space[Any], make: Callable[[Leaf], Any], join: Callable[..., Any]) -> Any:
    """Call `make` on each leaf that has a mask, and nest the results. Give `None` if none has.

    Parts without a mask are left out. `join` builds each level from a dict with str keys.
    """

    def build(part: Space[Any], path: tuple[Any, ...]) -> Any:
        if (entries := children(part)) is None:
            (leaf,) = leaves(part, path=path)
            return make(leaf) if mask_width(leaf) else None
        built = {str(key): build(entry, (*path, key)) for key, entry in entries}
        kept = {key: value for key, value in built.items() if value is not None}
        return join(kept) if kept else None

    return build(space, ())


def mask_width(leaf: Leaf) -> int:
    """The number of flags in the leaf's mask, which is 0 if it has none."""
    sizes = branch_sizes(leaf)
    return 0 if sizes is None else int(sizes.sum())


class FloatMasks:
    """The masks of one action space as floats, which is how RLlib and DI-engine take them.

    Attributes:
        space: The masks' space, with the axes `lead` first, or `None` if no action has a mask.
    """

    def __init__(self, actions: Space[Any], lead: tuple[int, ...] = ()) -> None:
        def box(leaf: Leaf) -> Space[Any]:
            return spaces.Box(0, 1, (*lead, mask_width(leaf)), np.float32)

        self.space = mask_parts(actions, box, spaces.Dict)
        self._leaves = mask_parts(actions, lambda leaf: leaf, dict)

    def at(self, masks: Any, index: Any) -> Any:
        """Pick `index` from a batch's `action_masks`, as a value of `space`."""
        return _read(self._leaves, masks, index)


def _read(wanted: Any, masks: Any, index: Any) -> Any:
    if isinstance(wanted, dict):
        return {key: _read(part, masks, index) for key, part in wanted.items()}
    return pick(masks, wanted.path)[index].astype(np.float32)

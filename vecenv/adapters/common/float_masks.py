"""Masks as RLlib and DI-engine take them: floats, inside the observation."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.adapters.common.forms import mask_parts, mask_width
from vecenv.core.spaces import Leaf, pick


class FloatMasks:
    """For one action space. `space` is the masks', with the axes `lead` first; or else `None`."""

    def __init__(self, actions: Space[Any], lead: tuple[int, ...] = ()) -> None:
        def box(leaf: Leaf) -> Space[Any]:
            return spaces.Box(0, 1, (*lead, mask_width(leaf)), np.float32)

        self.space = mask_parts(actions, box, spaces.Dict)
        self._leaves = mask_parts(actions, lambda leaf: leaf, dict)

    def at(self, masks: Any, index: Any) -> Any:
        """Of a batch's `action_masks`."""
        return _read(self._leaves, masks, index)


def _read(wanted: Any, masks: Any, index: Any) -> Any:
    if isinstance(wanted, dict):
        return {key: _read(part, masks, index) for key, part in wanted.items()}
    return pick(masks, wanted.path)[index].astype(np.float32)

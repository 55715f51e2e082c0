"""What AgileRL needs beyond PettingZoo's vector form. The values stay the same."""

from __future__ import annotations

from typing import Any

import numpy as np
from agilerl.vector.pz_vec_env import PettingZooVecEnv
from gymnasium import Space

from vecenv.adapters.pettingzoo.env import ParallelVectorEnv


class _Mask(np.ndarray):
    """IPPO asks `None in [mask]`, which raises for a plain array, and it drops a list of lists."""

    def __eq__(self, other: Any) -> Any:
        return other is not None and np.asarray(self) == other


class AgileVectorEnv(ParallelVectorEnv, PettingZooVecEnv):
    """AgileRL takes anything that lacks its base class for a single env."""

    def _masks(self, space: Space[Any], masks: Any) -> Any:
        masks = super()._masks(space, masks)
        return masks.view(_Mask) if isinstance(masks, np.ndarray) else masks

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

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


class AgileVectorEnv(ParallelVectorEnv, PettingZooVecEnv):
    """AgileRL takes anything that lacks its base class for a single env."""

    def step_async(self, actions: Any) -> None:
        """The base class gives a dict for each env."""
        if isinstance(actions, list) and actions:
            actions = {agent: [each[agent] for each in actions] for agent in actions[0]}
        super().step_async(actions)

    def close(self, **limits: Any) -> None:
        """Closing is always bounded."""
        super().close()

    def _masks(self, space: Space[Any], masks: Any) -> Any:
        masks = super()._masks(space, masks)
        return masks.view(_Mask) if isinstance(masks, np.ndarray) else masks

"""The optional C extension: shortcuts for input that is plainly right.

Each function may decline, by giving `False` or `None`, and its caller then does the same job in
Python. So `native` can be `None`: without a compiler at installation, or with `VECENV_NO_C=1`.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from vecenv.core.game import Timestep


class Speedups(Protocol):
    def fill(self, array: np.ndarray, items: Any, /) -> bool:
        """Copy nested lists, tuples and arrays of exactly `array`'s shape, losing no value."""

    def pack_ordinary(
        self,
        timesteps: Sequence[Timestep],
        kind: type[Timestep],
        obs: Any,
        masks: np.ndarray | None,
        state: Any,
        rewards: np.ndarray,
        masks_in_obs: bool,
        /,
    ) -> list[Any] | None:
        """Fill a row from each timestep if none has a flag or an absent agent. Gives the infos.

        `obs` and `state` are arrays, nested as their spaces are.
        """

    def settle_ordinary(self, *arrays: Any) -> bool:
        """Count a step on which everyone acted, acts again and has a choice; see `Roster`."""

    def store_choices(
        self,
        actions: Any,
        start: int,
        masks: np.ndarray,
        shown: np.ndarray,
        check_masks: bool,
        envs: np.ndarray,
        target: np.ndarray,
        /,
    ) -> bool:
        """Set `target[envs]` to int64 `actions`, if `masks[shown[envs]]` allows them all."""

    def set_bytes(self, *pairs: Any) -> bool:
        """`array.fill(value)` for each array of single bytes, and the value that follows it."""

    def take_rows(self, arrays: Sequence[Any], at: Any, /) -> list[Any] | None:
        """`[array[at].copy() for array in arrays]`."""

    def copy_rows(
        self, targets: Sequence[Any], to: Any, sources: Sequence[Any], at: Any, /
    ) -> bool:
        """`target[to] = source[at]` for each pair, whose rows must not overlap."""

    def key_by_agent(self, roster: dict[Any, None], values: Any, /) -> dict[Any, Any] | None:
        """`dict(zip(roster, values))`."""

    def split_by_agent(self, roster: dict[Any, None], array: Any, /) -> list[dict[Any, Any]] | None:
        """A dict for each row of an (E, A, ...) array: of views, or of Python numbers."""

    def read_parallel_step(
        self,
        result: Any,
        agents: tuple[Any, ...],
        kind: type[Timestep],
        state: Callable[[], Any] | None,
        /,
    ) -> Timestep | None:
        """The timestep of a PettingZoo step with no flag set and nobody missing."""

    def read_xuance_step(
        self,
        result: Any,
        agents: tuple[Any, ...],
        kind: type[Timestep],
        ledger: np.ndarray,
        wrapper_keys: tuple[str, ...],
        /,
    ) -> Timestep | None:
        """Write the ledger and give the timestep, for a wrapped env whose episode goes on."""


def _load() -> Any:
    if os.environ.get("VECENV_NO_C", "0") != "0":
        return None
    try:
        return importlib.import_module("vecenv._speedups")
    except ImportError:
        return None


native: Speedups | None = _load()

"""Finds NaN and infinity in an env's rewards, and with `check_finite=True` in its frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vecenv.spec.spaces import format_path, leaves
from vecenv.table.table import Table


def not_finite_frames(table: Table, rows: np.ndarray) -> list[int]:
    """Those of `rows` whose target frames hold such a value."""
    frames, is_finite = table.targets_of(rows), np.ones(len(rows), bool)
    for field in table.frames:
        if field.array.dtype.kind == "f":
            is_finite &= np.isfinite(field.array[frames]).all(tuple(range(1, field.array.ndim)))
    found: list[int] = rows[~is_finite].tolist()
    return found


def first_not_finite(table: Table, row: int, in_frame: bool, step: int) -> str:
    """Says which value it is. `step` is 0 for a reset."""
    for name, agents, values in _arrays(table, row, table.targets[row] if in_frame else None, step):
        if values.dtype.kind != "f" or np.isfinite(values).all():
            continue
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        value = values[tuple(place)]
        whose = "" if agents is None else f" of agent {agents[place.pop(0)]!r}"
        when = f"step {step} of the episode" if step else "the reset"
        why = "a reward must be a finite float32" if name == "reward" else "check_finite is on"
        return f"the {name}{place or ''}{whose} is {value} after {when}, and {why}"
    raise AssertionError(f"row {row} is finite")


def _arrays(
    table: Table, row: int, frame: int | None, step: int
) -> Iterator[tuple[str, Sequence[Any] | None, np.ndarray]]:
    """Each with its name, and the agents that its first axis stands for."""
    layout = table.layout
    if step:
        yield "reward", layout.game.agents, table.rewards.array[row]
    if frame is None:
        return
    for group in layout.groups:
        parts = zip(leaves(group.spec.observation_space), table.frames[group.obs], strict=True)
        for leaf, field in parts:
            yield f"observation{format_path(leaf.path)}", group.spec.agents, field.array[frame, ...]
    if layout.game.state_space is not None:
        parts = zip(leaves(layout.game.state_space), table.frames[layout.state], strict=True)
        for leaf, field in parts:
            yield f"state{format_path(leaf.path)}", None, field.array[frame, ...]

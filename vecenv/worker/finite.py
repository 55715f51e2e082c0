"""Finds NaN and infinity in an env's rewards, and with `check_finite=True` in its frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vecenv.spec.spaces import format_path, leaves
from vecenv.table.buffers import Buffers


def first_not_finite(buffers: Buffers, env: int, row: int | None, step: int) -> str | None:
    """Says which value it is, if there is one. `step` is 0 for a reset.

    Without a `row`, only the rewards are looked at.
    """
    for name, agents, values in _arrays(buffers, env, row, step):
        if values.dtype.kind != "f" or np.isfinite(values).all():
            continue
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        value = values[tuple(place)]
        whose = "" if agents is None else f" of agent {agents[place.pop(0)]!r}"
        when = f"step {step} of the episode" if step else "the reset"
        why = "a reward must be a finite float32" if name == "reward" else "check_finite is on"
        return f"the {name}{place or ''}{whose} is {value} after {when}, and {why}"
    return None


def _arrays(
    buffers: Buffers, env: int, row: int | None, step: int
) -> Iterator[tuple[str, Sequence[Any] | None, np.ndarray]]:
    """Each with its name, and the agents that its first axis stands for."""
    layout = buffers.layout
    if step:
        yield "reward", layout.game.agents, buffers.rewards.array[env]
    if row is None:
        return
    for group in layout.groups:
        parts = zip(leaves(group.spec.observation_space), buffers.frames[group.obs], strict=True)
        for leaf, field in parts:
            yield f"observation{format_path(leaf.path)}", group.spec.agents, field.array[row, ...]
    if layout.game.state_space is not None:
        parts = zip(leaves(layout.game.state_space), buffers.frames[layout.state], strict=True)
        for leaf, field in parts:
            yield f"state{format_path(leaf.path)}", None, field.array[row, ...]

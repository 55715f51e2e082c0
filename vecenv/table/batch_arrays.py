"""Makes and reads what a `BatchedGame` writes: its arrays, and its infos."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.spec.game import BatchArrays, BatchedGame, GameSpec, GroupArrays, Infos
from vecenv.spec.spaces import array_leaves, nest
from vecenv.table.layout import ACTING, ALIVE, Frame, Layout, zeroed


def allocate(
    spec: GameSpec, count: int, instead: Mapping[int, Any] | None = None
) -> tuple[BatchArrays, Frame]:
    """The arrays of `count` instances; and those of the frame again, as its layout lists them.

    `instead` has what stands in for some of the latter, by their places.
    """
    layout = Layout(spec, count)
    for space in (*spec.observation_spaces, spec.state_space) if layout.object_places else ():
        if space is not None:
            array_leaves(space, "what it shows", "a BatchedGame cannot write to its arrays")
    frame = zeroed(layout.frame, count)
    for place, column in (instead or {}).items():
        frame[place] = column
    groups = {}
    all_true: list[np.ndarray | None] = [frame[ALIVE], frame[ACTING]]
    for group in layout.groups:
        if group.mask_leaf is not None:
            raise ConfigError("a BatchedGame's masks go in out.avail_actions, not the observation")
        obs = nest(group.spec.observation_space, frame[group.obs])
        avail = None if group.avail is None else frame[group.avail]
        masks = [None if place is None else frame[place] for place in group.masks]
        nested = nest(group.spec.action_space, masks)
        groups[group.spec.name] = GroupArrays(group.spec.indices, obs, avail, nested)
        all_true += masks
    for flags in all_true:
        if flags is not None:
            flags.fill(True)
    rewards, terminated, truncated, _ = zeroed(layout.results, count)
    only = next(iter(groups.values())) if len(groups) == 1 else GroupArrays((), None, None)
    out = BatchArrays(
        obs=only.obs,
        state=None if spec.state_space is None else nest(spec.state_space, frame[layout.state]),
        avail_actions=only.avail_actions,
        rewards=rewards.astype(np.float64),
        terminated=terminated,
        truncated=truncated,
        alive=frame[ALIVE],
        acting=frame[ACTING],
        groups=groups,
        action_masks=only.action_masks,
    )
    return out, frame


def info_at(infos: Infos, position: int) -> Any:
    """One row's info. In a dict of arrays, `_key` may mark the rows that have `key`."""
    if infos is None:
        return None
    if type(infos) is list or not isinstance(infos, Mapping):  # the slow check last
        return infos[position]
    info = {}
    for key, column in infos.items():
        is_mark = isinstance(key, str) and key[:1] == "_" and key[1:] in infos
        if is_mark or ((marks := infos.get(f"_{key}")) is not None and not marks[position]):
            continue
        if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind != "O":
            info[key] = column.item(position)
        else:
            value = info_at(column, position)
            info[key] = value.item() if isinstance(value, np.generic) else value
    return info


def plain_columns(infos: Infos, keys: Sequence[str]) -> dict[str, list[float]] | None:
    """What a dict of arrays has under these keys, if that is one number for every row in each."""
    if type(infos) is not dict:
        return None
    for key in keys:
        is_column = type(column := infos.get(key)) is np.ndarray and column.ndim == 1
        if not is_column or infos[key].dtype.kind not in "biuf" or f"_{key}" in infos:
            return None
    return {key: infos[key].astype(float).tolist() for key in keys}


def infos_at(infos: Any, positions: np.ndarray) -> Any:
    """Those of some rows, in the same form."""
    if infos is None:
        return None
    if type(infos) is not list and isinstance(infos, Mapping):
        return {key: infos_at(column, positions) for key, column in infos.items()}
    if isinstance(infos, np.ndarray):
        return infos[positions]
    return [infos[position] for position in positions.tolist()]


def check_infos(infos: Infos, count: int, path: str = "") -> None:
    if isinstance(infos, Mapping):
        for key, column in infos.items():
            check_infos(column, count, f"{path}[{key!r}]")
    elif infos is not None and not _has(infos, count):
        raise ConfigError(
            f"infos{path} must have an entry for each of the {count} rows; return a list of dicts, "
            "a dict of arrays, or None"
        )


def _has(column: Any, count: int) -> bool:
    sized = hasattr(column, "__len__") and getattr(column, "ndim", 1) > 0
    return sized and not isinstance(column, str) and len(column) == count


class BatchedWrapper(BatchedGame):
    """Forwards everything to `env`, under which name `call` and `get_attr` look further."""

    def __init__(self, game: BatchedGame) -> None:
        self.env, self.spec = game, game.spec

    def attach(self, out: BatchArrays) -> None:
        self.env.attach(out)

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        return self.env.reset(rows, seeds, options)

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        return self.env.step(rows, actions)

    def render(self, row: int) -> Any:
        return self.env.render(row)

    def close(self) -> None:
        self.env.close()

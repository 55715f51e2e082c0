"""Makes batches out of the rows of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.parts import Parts
from vecenv.spec.arrays import joined, like, rows_at, spread
from vecenv.spec.nested import to_array
from vecenv.table import episodes
from vecenv.worker.commands import InfoRows, infos_by_row


def taken(batch: Batch, rows: Any) -> Batch:
    """A copy of the rows that a mask or a list of places picks."""
    parts = parts_of(batch)
    rows = np.arange(len(batch))[rows]

    def among(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The new places of those that are picked, and which of `places` they are."""
        which = np.full(len(batch), -1)
        which[places] = np.arange(len(places))
        found = (which[rows] >= 0).nonzero()[0]
        return found, which[rows[found]]

    if parts.last_frames is not None:
        ended, chosen = among(parts.ended)
        parts = parts._replace(ended=ended, last_frames=_rows_at(parts.ended_frames(), chosen))
    frame, results = _rows_at(parts.frame, rows), _rows_at(parts.results, rows)
    parts = parts._replace(envs=parts.envs[rows], frame=frame, results=results)
    if parts.episodes is not None:
        recorded, chosen = among(parts.recorded)
        parts = parts._replace(recorded=recorded, episodes=parts.episodes.take(chosen))
    return Batch(parts)


def concatenated(batches: Sequence[Batch]) -> Batch:
    """One batch with the rows of all, in order of env."""
    every = [parts._replace(last_frames=parts.ended_frames()) for parts in map(parts_of, batches)]
    starts = np.cumsum([0, *map(len, batches)])

    def columns(name: str) -> Any:
        lists = filter(None, [getattr(parts, name) for parts in every])
        return list(map(joined, zip(*lists, strict=True))) or None

    def places(name: str) -> np.ndarray:
        return np.concatenate(
            [getattr(parts, name) + at for parts, at in zip(every, starts, strict=False)]
        )

    finished = [parts.episodes for parts in every if parts.episodes is not None]
    whole = Parts(
        every[0].reader,
        np.concatenate([parts.envs for parts in every]),
        columns("frame"),
        columns("results"),
        places("ended"),
        columns("last_frames"),
        places("recorded"),
        episodes.concatenated(finished) if finished else None,
        _own_infos(every, "infos"),
        _own_infos(every, "reset_infos"),
    )
    return taken(Batch(whole), whole.envs.argsort())


def widened(stepped: Batch, observed: Batch) -> Batch:
    """A step of only some envs as one of all, given what all of them show after it."""
    parts, whole = parts_of(stepped), parts_of(observed)
    return Batch(
        whole._replace(
            results=[spread(rows, parts.envs, (len(observed),)) for rows in parts.results],
            ended=parts.envs[parts.ended],
            last_frames=parts.ended_frames() or None,
            recorded=parts.envs[parts.recorded],
            episodes=parts.episodes,
            infos=_own_infos([parts], "infos"),
            reset_infos=_own_infos([parts], "reset_infos"),
        )
    )


def as_arrays(batch: Batch) -> Batch:
    """While a device is being fed, an engine on a GPU shows tensors."""
    parts = parts_of(batch)
    return Batch(parts._replace(frame=list(map(to_array, parts.frame))))


def _rows_at(columns: Sequence[Any], rows: np.ndarray) -> list[Any]:
    index = like(rows, columns[0]) if columns else rows  # it goes to a device only once
    return [rows_at(array, index) for array in columns]


def _own_infos(every: Sequence[Parts], name: str) -> list[InfoRows]:
    having = [parts for parts in every if getattr(parts, name)]
    pairs = [(parts.envs.tolist(), infos_by_row(getattr(parts, name))) for parts in having]
    return [(envs, list(map(by_env.get, envs))) for envs, by_env in pairs]

"""Makes new batches from the rows of others, for loops whose envs do not all step together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.runner.batch import Batch
from vecenv.runner.delivery import Delivery


def rows_of(batch: Batch, rows: Any) -> Batch:
    """Return a copy of the rows that a mask or a list of positions picks."""
    delivery, envs = Delivery(), tuple(batch.env_ids[rows].tolist())
    for env in envs:
        delivery.take_over(env, batch._delivery)
    last_frames = None
    if batch._last_frames is not None and delivery.ended:
        places = list(map(batch._delivery.ended.index, delivery.ended))
        last_frames = [array[places] for array in batch._last_frames]
    frame, results = ([a[rows] for a in arrays] for arrays in (batch._frame, batch._results()))
    return Batch(batch._reader, envs, frame, results, last_frames, delivery)


def joined(batches: Sequence[Batch]) -> Batch:
    """Return one batch with the rows of all `batches`, in order of env."""
    envs = tuple(env for batch in batches for env in batch._envs)
    order, delivery = np.argsort(envs), Delivery()
    for batch in batches:
        delivery.extend(batch._delivery)

    def join(parts: Sequence[Sequence[np.ndarray]], rows: Any) -> list[np.ndarray]:
        return [np.concatenate(arrays)[rows] for arrays in zip(*parts, strict=True)]

    frame = join([batch._frame for batch in batches], order)
    results = join([batch._results() for batch in batches], order)
    last_frames = join([batch._last_frames for batch in batches if batch._last_frames], ...)
    reader = batches[0]._reader
    return Batch(reader, tuple(sorted(envs)), frame, results, last_frames or None, delivery)


def with_next_episodes(batch: Batch, rows: Any, begun: Batch) -> Batch:
    """Return `batch` with the frames of `begun` in its `rows`. Its arrays are overwritten."""
    for array, first in zip(batch._frame, begun._frame, strict=True):
        array[rows] = first
    delivery = batch._delivery.with_reset_infos(begun._delivery.reset_infos)
    parts = batch._frame, batch._results(), batch._last_frames
    return Batch(batch._reader, batch._envs, *parts, delivery)

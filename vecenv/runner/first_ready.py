"""For loops that let each env go at its own pace, and so must take batches apart and join them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.core.spec import Autoreset
from vecenv.runner import control
from vecenv.runner.batch import Batch
from vecenv.runner.delivery import Delivery
from vecenv.runner.runner import Runner


def rows_of(batch: Batch, rows: Any) -> Batch:
    """A copy of the rows that a mask or a list of positions picks."""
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
    """The rows of them all, in order of env."""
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


class FirstReady:
    """Receives steps as same-step mode shows them, in any mode, and waits for no env's reset."""

    def __init__(self, envs: Runner) -> None:
        self._envs = envs
        self._ended: dict[int, Batch] = {}  # the last rows of envs that are being reset

    def recv(self) -> Batch:
        while True:
            batch = self._envs.recv()
            if self._envs.autoreset is Autoreset.SAME_STEP:
                return batch
            begun = np.array([env in self._ended for env in batch._envs])
            if not (begun.any() or batch.done.any()):
                return batch
            ready = [rows_of(batch, ~(begun | batch.done))]
            for row in np.flatnonzero(begun):
                last = self._ended.pop(batch._envs[row])
                ready.append(control.with_next_episodes(last, [0], rows_of(batch, [row])))
            if batch.done.any():
                for row in np.flatnonzero(batch.done):
                    self._ended[batch._envs[row]] = rows_of(batch, [row])
                control.send_resets(self._envs, batch.env_ids[batch.done])
            if any(map(len, ready)):
                return joined(ready)

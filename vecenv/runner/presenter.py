"""Hands rows of the buffers to the caller, as a `Batch`."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.runner.batch import Batch, FieldReader
from vecenv.runner.delivery import Delivery
from vecenv.runner.scheduler import Scheduler
from vecenv.runner.slots import borrow_rows
from vecenv.table.field import Field, take_rows
from vecenv.table.layout import zeroed


class Presenter:
    """Builds batches. With `copy` their arrays never change; without, they hold for one step.

    Attributes:
        latest: The batch of the last reset or step, or `None`.
        version: How many of those there have been.
    """

    def __init__(self, scheduler: Scheduler, reader: FieldReader, copy: bool) -> None:
        self.latest: Any = None
        self.version = 0
        self._buffers, self._slots = scheduler.buffers, scheduler.slots
        self._objects = scheduler.objects if reader.layout.object_places else None
        self._reader = reader
        self._copy = copy
        # The last two of a batch's results: `faulted` as it usually is, and `env_ids`.
        count = self._buffers.num_envs
        self._labels = [Field(np.zeros(count, bool)), Field(np.arange(count, dtype=np.int64))]
        self._results = self._buffers.results + self._labels

    def present(self, envs: tuple[int, ...], delivery: Delivery) -> Batch:
        buffers = self._buffers
        if self._copy:
            frame, results = self._slots.copy_frames(envs), take_rows(self._results, envs)
        else:
            frame = self._slots.borrow_frames(envs)
            results = borrow_rows(buffers.results, envs) + take_rows(self._labels, envs)
        last_frames = take_rows(buffers.final, tuple(delivery.ended)) if delivery.ended else None
        if self._objects is not None:
            self._objects.redeem(frame)
            if last_frames is not None:
                self._objects.redeem(last_frames)
        self.latest = batch = Batch(self._reader, envs, frame, results, last_frames, delivery)
        self.version += 1
        if delivery.faulted:
            batch.faulted = np.isin(batch.env_ids, delivery.faulted)
        return batch

    def observe(self, envs: tuple[int, ...]) -> Batch:
        """What the envs showed last, with no rewards or flags."""
        results = zeroed(self._reader.layout.result_types, len(envs))
        results += take_rows(self._labels, envs)
        frame = self._slots.copy_frames(envs)
        if self._objects is not None:
            self._objects.redeem(frame)
        return Batch(self._reader, envs, frame, results, None, Delivery())

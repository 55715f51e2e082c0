"""Receives steps for the loops that let each env go at its own pace."""

from __future__ import annotations

import numpy as np

from vecenv.runner import control
from vecenv.runner.batch import Batch
from vecenv.runner.batch_rows import joined, rows_of, with_next_episodes
from vecenv.runner.runner import Runner
from vecenv.spec.groups import Autoreset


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
                ready.append(with_next_episodes(last, [0], rows_of(batch, [row])))
            if batch.done.any():
                for row in np.flatnonzero(batch.done):
                    self._ended[batch._envs[row]] = rows_of(batch, [row])
                control.send_resets(self._envs, batch.env_ids[batch.done])
            if any(map(len, ready)):
                return joined(ready)

"""The two ways to a policy and back: as arrays, or as tensors on a device."""

from __future__ import annotations

from typing import Any

from vecenv.rollout.recycler import Recycler
from vecenv.rollout.writers import ArrayWriter, TensorWriter
from vecenv.runner.batch import Batch, sent
from vecenv.runner.engine import CancelOnError, Engine
from vecenv.runner.link import Link
from vecenv.spec.nested import to_array


class Feed:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __enter__(self) -> None:
        """Around a loop that steps. After an error in it, no step is under way."""

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        CancelOnError(self._engine).__exit__(kind, error, traceback)

    def show(self, batch: Batch) -> Batch:
        """The batch as the policy gets it."""
        return batch

    def keep(self, value: Any) -> Any:
        """One array of the policy's answer, in the form of a rollout's."""
        return to_array(value)

    def fetch(self, actions: Any) -> Any:
        """Kept actions, as arrays. Call it before each step."""
        return actions

    def writer(self, memory: Recycler) -> ArrayWriter:
        return ArrayWriter(memory)


class TensorFeed(Feed):
    def __init__(self, engine: Engine, device: Any) -> None:
        super().__init__(engine)
        self._link, self._shelf = Link(device), engine.envs.table.shelf

    def __enter__(self) -> None:
        if self._shelf is not None:
            self._shelf.move_to(self._link.device)
            self._shelf.gives_tensors = True

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if self._shelf is not None:
            self._shelf.gives_tensors = False
        try:
            super().__exit__(kind, error, traceback)
        finally:
            self._link.wait()

    def show(self, batch: Batch) -> Batch:
        return sent(batch, self._link)

    def keep(self, value: Any) -> Any:
        return self._link.keep(value)

    def fetch(self, actions: Any) -> Any:
        return self._link.fetch(actions)

    def writer(self, memory: Recycler) -> ArrayWriter:
        return TensorWriter(memory, self._link.device)


def feed_for(engine: Engine, device: Any) -> Feed:
    return Feed(engine) if device is None else TensorFeed(engine, device)

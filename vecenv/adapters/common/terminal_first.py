"""Steps that leave resetting to the trainer, for those that want an episode's last frame first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.adapters.common.runners import owned, require_runner
from vecenv.errors import NotSteppingError
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner, engine_of
from vecenv.runner.states import DISABLED
from vecenv.spec.nested import at, put
from vecenv.spec.seeding import Seed


class Shown(NamedTuple):
    """What some envs show, in arrays that are never lent. `obs` and `masks` are by group."""

    env_ids: list[int]
    obs: dict[str, Any]
    masks: dict[str, Any]
    state: Any
    alive: np.ndarray
    acting: np.ndarray
    infos: list[dict[Any, Any]]


class TerminalFirst:
    """The step that ends an episode shows its last frame, and `begin` shows the next one's first.

    Attributes:
        ended: Per env: its episode is over, and `begin` has not been called for it since.
    """

    def __init__(self, runner: Runner) -> None:
        require_runner(runner)
        self.runner, self._engine = runner, engine_of(runner)
        self._engine.check_begins_episodes()
        self.ended = np.zeros(runner.num_envs, bool)

    def step(self, actions: Any, env_ids: Sequence[int]) -> tuple[Shown, Batch]:
        """Step these envs. The batch's arrays may be lent, so copy whatever you keep."""
        engine, ids = self._engine, self._select(env_ids)
        if (stuck := self.ended[ids]).any():
            raise NotSteppingError(f"env {ids[stuck][0]} has ended its episode; reset it first")
        if ids is engine.everyone:
            batch = engine.step(actions, ids, DISABLED)
        else:
            engine.send(actions, ids, DISABLED)
            batch = engine.receive(len(ids), ids)
        self.ended[ids] = batch.done
        return self._show(batch), batch

    def begin(
        self, env_ids: Sequence[int], seed: Seed = None, options: Mapping[str, Any] | None = None
    ) -> Shown:
        """Show first frames. Empty `options` only clear earlier ones."""
        engine, ids = self._engine, self._select(env_ids)
        if options == {} and not any(engine.envs.options[env] for env in env_ids):
            options = None
        engine.cancel()
        batch = engine.reset(ids, seed, options)
        self.ended[ids] = False
        return self._show(batch)

    def _select(self, env_ids: Sequence[int]) -> np.ndarray:
        ids, everyone = self._engine.select(env_ids), self._engine.everyone
        return everyone if np.array_equal(ids, everyone) else ids

    def _show(self, batch: Batch) -> Shown:
        names = list(self.runner.spec.groups)
        parts: Mapping[str, Any] = batch.groups if len(names) > 1 else {names[0]: batch}
        done = np.flatnonzero(batch.done)

        def masks(part: Any) -> Any:
            """A last frame's are as the game left them, although nobody will act."""
            own = owned(self.runner, part.action_masks)
            if done.size:
                put(own, done, at(part.final_action_masks, done))
            return own

        return Shown(
            batch.env_ids.tolist(),
            {name: owned(self.runner, part.obs) for name, part in parts.items()},
            {name: masks(part) for name, part in parts.items()},
            owned(self.runner, batch.state),
            owned(self.runner, batch.alive),
            owned(self.runner, batch.acting),
            batch.infos,
        )

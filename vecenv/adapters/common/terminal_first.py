"""One convention over all three auto-reset modes, for trainers that want the last frame first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.adapters.common.runners import require_runner
from vecenv.errors import NotSteppingError
from vecenv.runner import adapter_access, control
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner
from vecenv.spec.groups import Autoreset
from vecenv.spec.nested import map_arrays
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
        control.check_begins_episodes(runner)
        self.runner = runner
        self.ended = np.zeros(runner.num_envs, bool)
        # The reset info of each env whose episode the runner has begun and nobody has played.
        self._unplayed: dict[int, dict[Any, Any]] = {}
        self._version: int | None = None  # the runner's, when this last moved it

    def step(self, actions: Any, env_ids: Sequence[int]) -> tuple[Shown, Batch]:
        """Step these envs. The batch's arrays may be lent, so copy whatever you keep."""
        runner = self.runner
        if stuck := [env for env in env_ids if self.ended[env]]:
            raise NotSteppingError(f"env {stuck[0]} has ended its episode; reset it first")
        self._catch_up()
        if list(env_ids) == list(range(runner.num_envs)):
            batch = runner.step(actions)
        else:
            runner.send(actions, env_ids)
            batch = runner.recv(env_ids=env_ids)
        self._version = control.version(runner)
        self.ended[batch.env_ids] = batch.done
        for row, env in enumerate(env_ids):
            if batch.done[row] and runner.autoreset is Autoreset.SAME_STEP:
                self._unplayed[env] = batch.reset_infos[row]
            else:
                self._unplayed.pop(env, None)
        return self._show(batch, batch.infos), batch

    def begin(
        self, env_ids: Sequence[int], seed: Seed = None, options: Mapping[str, Any] | None = None
    ) -> Shown:
        """Show first frames. An episode that the runner has just begun is not begun again.

        Empty `options` only clear earlier ones.
        """
        runner = self.runner
        if options == {} and not any(adapter_access.has_options(runner, env) for env in env_ids):
            options = None
        control.cancel_pending(runner)
        self._catch_up()
        if seed is not None or options is not None:
            for env in env_ids:
                self._unplayed.pop(env, None)
        elif runner.autoreset is Autoreset.NEXT_STEP:
            self._let_runner_begin([env for env in env_ids if control.status(runner, env).ended])
        infos = dict(self._unplayed)
        if due := [env for env in env_ids if env not in self._unplayed]:
            infos.update(zip(due, runner.reset(seed, options, due).infos, strict=True))
        self._version = control.version(runner)
        self.ended[list(env_ids)] = False
        return self._show(runner.observe(env_ids), [infos[env] for env in env_ids])

    def _catch_up(self) -> None:
        """Forget the episodes that an error has ended, or that `evaluate` may have played."""
        if control.version(self.runner) != self._version:
            self._unplayed.clear()
        for env in [env for env in self._unplayed if control.status(self.runner, env).needs_reset]:
            del self._unplayed[env]

    def _let_runner_begin(self, env_ids: list[int]) -> None:
        if env_ids:
            runner = self.runner
            control.send_resets(runner, np.array(env_ids))
            self._unplayed.update(zip(env_ids, runner.recv(env_ids=env_ids).infos, strict=True))

    def _show(self, batch: Batch, infos: list[dict[Any, Any]]) -> Shown:
        names = list(self.runner.spec.groups)
        parts: Mapping[str, Any] = batch.groups if len(names) > 1 else {names[0]: batch}
        done = np.flatnonzero(batch.done)

        def field(source: Any, name: str) -> Any:
            last = getattr(source, f"final_{name}") if done.size else None
            return _copy(getattr(source, name), last, done)

        return Shown(
            batch.env_ids.tolist(),
            {name: field(part, "obs") for name, part in parts.items()},
            {name: field(part, "action_masks") for name, part in parts.items()},
            field(batch, "state"),
            field(batch, "alive"),
            batch.acting & ~batch.done[:, None],
            infos,
        )


def _copy(value: Any, last: Any, rows: np.ndarray) -> Any:
    """A copy of nested arrays, with `rows` taken from `last`."""

    def merge(array: np.ndarray, final: np.ndarray) -> np.ndarray:
        array = array.copy()
        array[rows] = final[rows]
        return array

    return map_arrays(np.copy, value) if last is None else map_arrays(merge, value, last)

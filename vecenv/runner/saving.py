"""Gathers a checkpoint from a runner's parts."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from vecenv.runner.env_state import NO_EPISODE
from vecenv.runner.recovery import Recovery, Stream
from vecenv.runner.scheduler import Scheduler
from vecenv.spec.groups import Spec
from vecenv.store import checkpoint
from vecenv.store.checkpoint import UNKNOWN, Checkpoint, SavedEnv, Totals
from vecenv.table.stats import as_episode
from vecenv.table.tally import Recorder, Tally
from vecenv.worker.own_requests import is_own

logger = logging.getLogger("vecenv")


class Saver:
    """Saves one runner's checkpoints, and warns once of each thing that they leave out."""

    def __init__(self, scheduler: Scheduler, recovery: Recovery, recorder: Recorder) -> None:
        self._scheduler, self._recovery, self._recorder = scheduler, recovery, recorder
        self._said: set[str] = set()

    def save(
        self, spec: Spec, sampler: np.random.Generator, notes: dict[str, Any]
    ) -> dict[str, Any]:
        scheduler, recorder = self._scheduler, self._recorder
        saved = Checkpoint(
            envs=[self._env(env, stream) for env, stream in enumerate(self._recovery.streams())],
            by_tag={tag: _totals(tally) for tag, tally in recorder.by_tag.items()},
            recent=list(map(as_episode, recorder.recent)),
            faults=list(recorder.faults),
            sampler=sampler,
            notes=notes,
        )
        left_out: list[str] = []
        layout = scheduler.buffers.layout
        state = checkpoint.write(saved, spec, layout, scheduler.own_specs, left_out)
        for what in sorted(set(left_out) - self._said):
            logger.warning("the state leaves out %s, so give it again before loading", what)
        self._said.update(left_out)
        return state

    def _env(self, env: int, stream: Stream) -> SavedEnv:
        state, journal = self._scheduler.states[env], self._scheduler.journal
        tape = None if journal is None or state.episode is NO_EPISODE else journal.tapes[env]
        # An outdated episode has not been shown, and would have been begun again.
        if tape is not None and (not tape.is_live or state.is_outdated):
            tape = None
        attributes = {name: x for name, x in state.attributes.items() if not is_own(name)}
        return SavedEnv(
            *stream,
            upcoming=state.upcoming,
            built_with=state.built_with,
            options=state.options,
            lost_options=[],
            attributes=attributes,
            attribute_names=list(attributes),
            tape=tape,
            obstacle=None,
            tag=self._recorder.tags[env],
            totals=_totals(self._recorder.tallies[env]),
        )


def _totals(tally: Tally) -> Totals:
    fields = {name: getattr(tally, name) for name in Totals.__struct_fields__}
    fields["outcomes"] = {key or UNKNOWN: times for key, times in tally.outcomes.items()}
    return Totals(**fields)

"""Hands the rows of envs that have answered to the caller, as a `Batch`."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.envs import Envs
from vecenv.runner.objects import ObjectTable
from vecenv.runner.parts import FieldReader, Parts
from vecenv.runner.splicing import concatenated, taken
from vecenv.runner.states import IDLE, RUNNING
from vecenv.table.blocks import NO_BLOCK, Blocks
from vecenv.table.field import Field, build, is_run, take_rows
from vecenv.table.kernels import is_ascending
from vecenv.table.layout import ACTING, Frame, zeroed
from vecenv.table.table import pick


class Presenter:
    """With `copy`, a batch's arrays never change; without, they hold for one step.

    Attributes:
        latest: The envs of the last reset or step, or `None`.
        version: How many of those there have been.
    """

    def __init__(self, envs: Envs) -> None:
        self.latest: Any = None
        self.version = 0
        self._envs, self._states = envs, envs.states
        self._blocks: Any = None
        self._filling: dict[int, np.ndarray] = {}  # by reserved block, the envs of its step
        self._unclaimed: dict[int, Batch] = {}  # by env, one that an interrupt kept from the caller

    def attach(
        self, reader: FieldReader, blocks: Blocks | None, objects: ObjectTable | None
    ) -> None:
        settings = self._envs.settings
        self._table, self._reader, self._objects = self._envs.table, reader, objects
        self._has_tickets = bool(reader.layout.ticket_places)
        lends = blocks is not None and blocks.are_worthwhile
        self._blocks = blocks if lends and settings.copy and not settings.standby else None
        self._rows_of = take_rows if settings.copy else _borrow_rows

    def close(self) -> None:
        if self._blocks is not None:
            self._blocks.close()

    def reserve_block(self, ids: np.ndarray) -> int:
        """For a step whose envs will be handed over together, in this order."""
        if self._blocks is None:
            return NO_BLOCK
        if (block := self._blocks.reserve()) == NO_BLOCK and self._free_unused_blocks():
            block = self._blocks.reserve()
        if block != NO_BLOCK:
            self._filling[block] = ids
        return int(block)

    def _free_unused_blocks(self) -> bool:
        """Those of steps that have failed, or have been received in parts."""
        states, count = self._states, len(self._filling)
        for block, ids in list(self._filling.items()):
            is_wanted = states.awaited[ids] & (states.block[ids] == block)
            if not is_wanted.any() and (states.work[ids] == IDLE).all():
                self._release(block)
        return len(self._filling) < count

    def _release(self, block: int) -> None:
        del self._filling[block]
        self._blocks.reserved.remove(block)

    def hand_over(self, ids: np.ndarray) -> Batch:
        """Show these envs' new rows, and count their steps and episodes."""
        batch = self._hand_over_again(ids) if self._unclaimed else self._hand_over(ids)
        self.latest = ids
        self.version += 1
        return batch

    def _hand_over(self, ids: np.ndarray) -> Batch:
        envs, states, table = self._envs, self._states, self._table
        faulted = envs.take_cuts(ids) if envs.cuts else np.zeros(len(ids), bool)
        ended, recorded, block = states.show(ids)
        if (written := self._filling.get(block)) is ids or (
            written is not None and np.array_equal(written, ids)
        ):
            frame, results, last_frames = self._blocks[block].lend(len(ids), len(ended) > 0)
            self._release(block)
        else:
            frame = self._rows_of(table.frames, pick(states.shown, ids))
            results = self._rows_of(table.results, states.answered_by(ids))
            last_frames = None
        results.append(faulted)
        episodes = None
        if len(ended) and (last_frames is None or self._has_tickets):
            last_frames = take_rows(table.final, states.answered_by(pick(ids, ended)))
        if len(recorded):
            finished = pick(ids, recorded)
            if not is_ascending(finished):  # they are counted in order of env
                recorded, finished = recorded[finished.argsort()], np.sort(finished)
            episodes = self._count_episodes(finished)
        if self._has_tickets:
            self._redeem(frame, ids)
            if len(ended):
                self._redeem(last_frames, pick(ids, ended))
        are_all, infos, reset_infos = len(ids) == len(states.episode), [], []
        if envs.infos.any:
            infos = envs.infos.take(ids, are_all)
        if envs.reset_infos.any:  # an env that shows a last frame keeps that of its next episode
            reset_infos = envs.reset_infos.take(
                states.select(ids, states.episode, RUNNING), are_all
            )
        rest = ended, last_frames, recorded, episodes, infos, reset_infos
        return Batch(build(Parts, (self._reader, ids, frame, results, *rest)))

    def _redeem(self, frame: Any, ids: np.ndarray) -> None:
        if self._objects is not None:
            self._objects.redeem(frame)
        if self._table.shelf is not None:
            self._table.shelf.redeem(frame, ids)

    def _count_episodes(self, ids: np.ndarray) -> Any:
        states, recorder = self._states, self._envs.recorder
        episodes = states.take_records(ids, recorder.tags)
        counted = states.count(ids, states.counted, True)
        if counted == len(ids):
            recorder.add_episodes(episodes)
        elif counted:
            recorder.add_episodes(episodes.take(states.counted[ids].nonzero()[0]))
        return episodes

    def take_back(self, batch: Batch) -> None:
        """Make the next `hand_over` of these envs repeat rows that the caller never got."""
        ids = parts_of(batch).envs
        self._states.awaited[ids] = True
        self._unclaimed.update(dict.fromkeys(ids.tolist(), batch))

    def forget_unclaimed(self) -> None:
        """Of the envs that have been abandoned since."""
        for env in [env for env in self._unclaimed if not self._states.awaited[env]]:
            del self._unclaimed[env]

    def _hand_over_again(self, ids: np.ndarray) -> Batch:
        is_old = np.isin(ids, list(self._unclaimed))
        earlier = {id(batch): batch for batch in map(self._unclaimed.pop, ids[is_old].tolist())}
        batches = [
            taken(each, np.isin(parts_of(each).envs, ids[is_old])) for each in earlier.values()
        ]
        whole = concatenated([self._hand_over(ids[~is_old]), *batches])
        self._states.awaited[ids] = False
        return taken(whole, parts_of(whole).envs.searchsorted(ids))

    def observe(self, ids: np.ndarray) -> Batch:
        """What the envs showed last, with no rewards or flags."""
        results = [*zeroed(self._table.layout.results, len(ids)), np.zeros(len(ids), bool)]
        frame = take_rows(self._table.frames, pick(self._states.shown, ids))
        self._redeem(frame, ids)
        return Batch(Parts(self._reader, ids, frame, results))

    def masks(self, ids: np.ndarray) -> Frame:
        """The frame that they show, with `None` for all but `acting` and the masks."""
        table = self._table
        masks = [place for group in table.layout.groups for place in group.masks]
        places = [ACTING, *[place for place in masks if place is not None]]
        arrays = take_rows([table.frames[at] for at in places], pick(self._states.shown, ids))
        found: Any = dict(zip(places, arrays, strict=True))
        return list(map(found.get, range(len(table.frames))))


def _borrow_rows(fields: list[Field], rows: np.ndarray) -> list[np.ndarray]:
    """Views where the rows are consecutive, and otherwise copies."""
    if not is_run(rows):
        return take_rows(fields, rows)
    at = slice(rows.item(0), rows.item(0) + len(rows))
    return [field.array[at] for field in fields]

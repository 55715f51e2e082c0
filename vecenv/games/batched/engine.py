"""Makes a game that takes only whole batches, or resets itself, behave as an ordinary one."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.core.abilities import refusal
from vecenv.core.batch_arrays import BatchedWrapper, allocate, check_infos, info_at, infos_at
from vecenv.core.game import BatchArrays, BatchedGame, Infos
from vecenv.core.nested import at, map_arrays, put


class Engine(BatchedWrapper):
    """An episode that the engine has *begun* unasked is kept from the runner until `reset`.

    The runner refuses what cannot be honoured, so a refusal here means a client of another make.

    Args:
        seeds: One per row, for a first reset that has to take in more rows than were asked for.
    """

    def __init__(self, game: BatchedGame, seeds: Sequence[int]) -> None:
        super().__init__(game)
        self._first_seeds: Sequence[int] | None = seeds

    def attach(self, out: BatchArrays) -> None:
        count = len(out.rewards)
        self._out, self._all = out, np.arange(count)
        self._ended, self._begun = np.zeros((2, count), bool)
        self._first_infos: list[tuple[np.ndarray, Infos]] = []  # of begun rows, oldest first
        self._actions: Any = None
        self._own = out
        if self.spec.resets_itself == "same_step":
            self._own = dataclasses.replace(self._frame_beside(out), final=self._frame_beside(out))
        self.env.attach(self._own)

    def _frame_beside(self, out: BatchArrays) -> BatchArrays:
        return dataclasses.replace(
            allocate(self.spec, len(out.rewards))[0],
            rewards=out.rewards,
            terminated=out.terminated,
            truncated=out.truncated,
        )

    def _show(self, source: BatchArrays, rows: np.ndarray) -> None:
        if source is not self._out:
            index = slice(None) if len(rows) == len(self._all) else rows
            put(_frame(self._out), index, at(_frame(source), index))

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        played = rows
        if self.spec.steps_subsets or len(rows) == len(self._all):
            self._actions = actions
            infos = self.env.step(rows, actions)
        elif self.spec.resets_itself == "next_step":  # the others are due to be reset
            infos = self._step_with(self._all, rows, actions)
        else:
            raise refusal("step")
        self._show(self._own, played)
        self._begun[played] = False
        if self.spec.resets_itself is not None:
            flagged = (self._out.terminated | self._out.truncated).all(axis=1)[played]
            self._ended[played] = flagged
            if self._own.final is not None and len(ended := played[flagged]):
                self._show(self._own.final, ended)
                self._begun[ended] = True
        return infos

    def _step_with(self, stepped: np.ndarray, played: np.ndarray, actions: Any) -> Infos:
        """Step ended rows too, which begins their next episodes. Gives the infos of `played`."""
        places = np.searchsorted(stepped, played)

        def widened(earlier: np.ndarray, given: np.ndarray) -> np.ndarray:
            wide = np.repeat(earlier[:1], len(stepped), axis=0)  # any action of the space will do
            wide[places] = given
            return wide

        infos = self.env.step(stepped, map_arrays(widened, self._actions, actions))
        check_infos(infos, len(stepped))
        begun = np.flatnonzero(self._ended[stepped])
        self._note_begun(stepped[begun], infos_at(infos, begun))
        return infos_at(infos, places)

    def _note_begun(self, rows: np.ndarray, infos: Infos) -> None:
        self._begun[rows], self._ended[rows] = True, False
        if infos is not None:
            self._first_infos.append((rows, infos))

    def _take_first_infos(self, rows: np.ndarray) -> Infos:
        kept, self._first_infos = self._first_infos, []
        if not kept:
            return None
        if len(kept) == 1 and np.array_equal(kept[0][0], rows):
            return kept[0][1]
        by_row = {
            row: info_at(infos, position)
            for begun, infos in kept
            for position, row in enumerate(begun.tolist())
        }
        taken = [by_row.pop(row, None) for row in rows.tolist()]
        if by_row:
            self._first_infos = [(np.array(list(by_row)), list(by_row.values()))]
        return taken

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        due = ~self._begun[rows]
        if seeds.count(None) + options.count(None) < 2 * len(rows):  # it began without these
            due |= [s is not None or o is not None for s, o in zip(seeds, options, strict=True)]
        whole = len(rows) == len(self._all)
        if self.spec.resets_subsets or whole:
            places = np.flatnonzero(
                due if self.spec.resets_subsets else np.full(len(due), due.any())
            )
            picked = [[column[i] for i in places.tolist()] for column in (seeds, options)]
            self._begin(rows[places], *picked)
        elif self._first_seeds is not None:  # after a fault, envs may come back one at a time
            self._begin(self._all, self._first_seeds, [options[0]] * len(self._all))
        elif len(waiting := rows[~self._begun[rows]]):
            self._begin_by_stepping(waiting)
        self._show(self._own, rows)
        self._begun[rows] = self._ended[rows] = False
        return self._take_first_infos(rows)

    def _begin(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> None:
        if len(rows):
            infos = self.env.reset(rows, seeds, options)
            check_infos(infos, len(rows))
            self._note_begun(rows, infos)
            self._first_seeds = None

    def _begin_by_stepping(self, rows: np.ndarray) -> None:
        if not (self.spec.steps_subsets and self._ended[rows].all()):
            raise refusal("reset")
        self._step_with(rows, rows[:0], at(self._actions, slice(0)))


def _frame(out: BatchArrays) -> tuple[Any, ...]:
    groups = [(group.obs, group.avail_actions) for group in out.groups.values()]
    return (out.state, out.alive, out.acting, *groups)

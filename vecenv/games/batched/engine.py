"""Makes a game that takes only whole batches, or resets itself, behave as an ordinary one."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.errors import ConfigError, GameFault
from vecenv.spec.abilities import refusal
from vecenv.spec.game import BatchArrays, BatchedGame, Infos
from vecenv.spec.nested import at, map_arrays, put
from vecenv.table.batch_arrays import BatchedWrapper, allocate, check_infos, info_at, infos_at


class Engine(BatchedWrapper):
    """Keeps an episode that the engine has *begun* unasked from the runner until `reset`.

    The runner never asks for a reset that the engine cannot honour. One is refused here as well,
    for clients other than vecenv's own.

    Args:
        seeds: One per row. The first reset takes in all rows, even if it is asked for only some.
    """

    def __init__(self, game: BatchedGame, seeds: Sequence[int]) -> None:
        super().__init__(game)
        self._first_seeds: Sequence[int] | None = seeds
        self._begun_with: dict[int, int] = {}  # the seeds of rows that it took in unasked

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
        was_alive = self._own.alive.copy()
        if self.spec.steps_subsets or len(rows) == len(self._all):
            self._actions = actions
            infos = self.env.step(rows, actions)
        elif self.spec.resets_itself == "next_step" and np.delete(self._ended, rows).all():
            infos = self._step_with(self._all, rows, actions)
        else:  # a reset has rebuilt these rows after a fault, which the others learn of only now
            raise GameFault("the game steps only whole batches, and some of its envs were lost")
        self._show(self._own, rows)
        self._begun[rows] = False
        if self.spec.resets_itself is not None:
            ended = self._ended_among(rows, was_alive)
            self._ended[ended] = True
            if self._own.final is not None and len(ended):
                self._show(self._own.final, ended)
                self._begun[ended] = True
        return infos

    def _ended_among(self, rows: np.ndarray, was_alive: np.ndarray) -> np.ndarray:
        flags = self._out.terminated | self._out.truncated
        flagged = rows[flags.any(axis=1)[rows]]
        ended: np.ndarray = flagged[(flags[flagged] | ~was_alive[flagged]).all(axis=1)]
        if not flags[ended].all():
            raise ConfigError(
                "a game that resets itself must flag every agent on an episode's last step, "
                "including those that have left before"
            )
        return ended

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
        whole = len(rows) == len(self._all)
        if self._first_seeds is not None and not whole:  # after a fault, envs may return one by one
            self._begin_all(self._first_seeds, rows.tolist(), seeds, options)
        elif self.spec.resets_subsets or whole:
            due = self._due(rows, seeds, options)
            places = np.flatnonzero(
                due if self.spec.resets_subsets else np.full(len(due), due.any())
            )
            picked = [[column[i] for i in places.tolist()] for column in (seeds, options)]
            self._begin(rows[places], *picked)
        elif len(waiting := rows[~self._begun[rows]]):
            self._begin_by_stepping(waiting)
        self._show(self._own, rows)
        self._begun[rows] = self._ended[rows] = False
        return self._take_first_infos(rows)

    def _due(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> np.ndarray:
        """Which rows have not begun, or have begun without this seed or these options."""
        due: np.ndarray = ~self._begun[rows]
        if seeds.count(None) + options.count(None) < 2 * len(rows):
            due |= [
                seed not in (None, self._begun_with.pop(row, None)) or chosen is not None
                for row, seed, chosen in zip(rows.tolist(), seeds, options, strict=True)
            ]
        return due

    def _begin_all(
        self,
        first_seeds: Sequence[int],
        asked: list[int],
        seeds: Sequence[Any],
        options: Sequence[Any],
    ) -> None:
        all_seeds, all_options = list(first_seeds), [options[0]] * len(first_seeds)
        if self.spec.resets_subsets:  # the others can have their own later
            all_options = [None] * len(first_seeds)
            self._begun_with = dict(enumerate(first_seeds))
        for row, seed, chosen in zip(asked, seeds, options, strict=True):
            self._begun_with.pop(row, None)
            all_seeds[row], all_options[row] = first_seeds[row] if seed is None else seed, chosen
        self._begin(self._all, all_seeds, all_options)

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
    groups = [(group.obs, group.action_masks) for group in out.groups.values()]
    return (out.state, out.alive, out.acting, *groups)

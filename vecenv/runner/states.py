# cython: boundscheck=False, wraparound=False
"""Where each env stands, as columns, and the few passes over them that a healthy step takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.spec.seeding import episode_seed
from vecenv.table.blocks import NO_BLOCK
from vecenv.table.episodes import Episodes
from vecenv.table.field import Flat, build, find_runs, new_longs, take_rows
from vecenv.table.table import SLOTS, Table, pick

# `episode`: where the env's episode stands, as far as the caller has been told.
NO_EPISODE = _NO_EPISODE = 0  # never reset, or stopped by an error or an interrupt
RUNNING = _RUNNING = 1
FINISHED = _FINISHED = 2  # a fault has followed its last step, which the next row will show
CUT = _CUT = 3  # a fault has cut it short, which the next row will report
ENDED = _ENDED = 4  # its last row has been handed over, and no reset has followed
NEXT_READY = _NEXT_READY = 5  # as ENDED, but a restart has written the next first frame

# `work`: what its game is doing. The last two are a restart's.
IDLE, STEP, RESET, CALL, BUILD, RENEW = range(6)
_STEP = STEP

# `mode`: the auto-reset mode of its latest step.
SAME_STEP = _SAME_STEP = 0
NEXT_STEP = 1
DISABLED = _DISABLED = 2


class EnvStates:
    """The methods take arrays of distinct env ids, which nobody edits. A *place* is a position.

    Their loops go over *runs* of consecutive envs, so that C can take many in one instruction.

    Attributes:
        awaited: The caller waits for the env's next row.
        counted: Its latest step goes into the statistics.
        playing: The table's row for the instance that plays it.
        answered: The row that has its latest results, which a standby may have relieved since.
        shown: The number of the frame that the caller saw last.
        block: The block that has its next row, or `NO_BLOCK`.
        index, seeds, is_over: They describe the episode that its game is in, which may be ahead of
            what the caller has been shown.
        upcoming, asked: The index of the episode that a `Reset` begins, and the latest one's seed.
        seeds_episodes: Each of its resets gets a seed, for the journal or because its game asks.
        has_record: It has finished an episode that is yet to be handed over.
        serials: How many episodes it has finished.
        failures: Its faults since the last of those.
    """

    def __init__(self, count: int, games_per_env: int, mode: int) -> None:
        self.everyone = self._latest = self._parted = np.arange(count, dtype=np.int64)
        self._all_runs = self._latest_runs = self._parted_runs = find_runs(self.everyone)
        self.episode, self.work, self.mode, self.block = np.zeros((4, count), np.uint8)
        flags = np.zeros((5, count), bool)
        self.awaited, self.counted, self.is_over, self.seeds_episodes, self.has_record = flags
        numbers = np.zeros((5, count), np.int64)
        self.index, self.upcoming, self.serials, self.failures, self._record_index = numbers
        self.playing = np.arange(count, dtype=np.int64) * games_per_env
        self.answered = self.playing.copy() if games_per_env > 1 else self.playing
        self.shown = self.playing.copy()
        self.seeds: list[Any] = [None] * count
        self.asked: list[Any] = [None] * count
        self._record_seeds: list[Any] = [None] * count
        self.mode[:] = mode

    def attach(self, table: Table, steps: np.ndarray, unused_seeds: list[Any]) -> None:
        """`show` adds to the totals in `steps`, and strikes off the seeds that resets have used."""
        self._table, self._steps, self._unused_seeds = table, steps, unused_seeds

    def _runs(self, envs: np.ndarray) -> np.ndarray:
        """As `find_runs`. Passes over a caller's envs take turns with those over each worker's."""
        if envs is self.everyone:
            return self._all_runs
        if envs is self._parted:
            return self._parted_runs
        if envs is not self._latest:
            self._latest, self._latest_runs = envs, find_runs(envs)
            if 2 < len(self._latest_runs) < len(envs) // 2:
                self._parted, self._parted_runs = envs, self._latest_runs
        return self._latest_runs

    def answered_by(self, envs: np.ndarray) -> np.ndarray:
        """Their `answered` rows."""
        return envs if self.answered is self.playing else pick(self.answered, envs)

    def count(self, envs: np.ndarray, column: np.ndarray, value: int) -> int:
        """How many of `envs` have this value in one of the byte columns."""
        chosen, values, runs, count = Flat.i64(envs), Flat.u8(column), self._runs(envs), 0
        bounds = Flat.i64(runs)
        for run in range(len(runs) - 1):
            start, stop = chosen[bounds[run]], chosen[bounds[run + 1] - 1] + 1
            while start < stop:
                found = 0  # a byte, so that one instruction adds many
                for env in range(start, min(start + 240, stop)):
                    found += values[env] == value
                count, start = count + found, start + 240
        return count

    def select(self, envs: np.ndarray, column: np.ndarray, value: int) -> np.ndarray:
        """Those that `count` counts."""
        return pick(envs, self._places(envs, column, value))

    def _places(self, envs: np.ndarray, column: np.ndarray, value: int) -> np.ndarray:
        wanted, count, place = self.count(envs, column, value), 0, 0
        places = new_longs(wanted)
        chosen, values, found = Flat.i64(envs), Flat.u8(column), Flat.i64(places)
        while count < wanted:  # with no branch on the value, which would be hard to predict
            found[count] = place
            count += values[chosen[place]] == value
            place += 1
        return places

    def are_running(self, envs: np.ndarray) -> bool:
        """Whether all are in an episode, or at its end, and wait for their next step."""
        if self.count(envs, self.awaited, True) or self.count_busy(envs):
            return False
        return self.count(envs, self.episode, _RUNNING) == len(envs)

    def count_busy(self, envs: np.ndarray) -> int:
        return len(envs) - self.count(envs, self.work, 0)

    def _fill(self, envs: np.ndarray, column: np.ndarray, value: int) -> None:
        chosen, values, runs = Flat.i64(envs), Flat.u8(column), self._runs(envs)
        bounds = Flat.i64(runs)
        for run in range(len(runs) - 1):
            for env in range(chosen[bounds[run]], chosen[bounds[run + 1] - 1] + 1):
                values[env] = value

    def await_step(self, envs: np.ndarray, mode: int, counted: bool, block: int) -> None:
        self._fill(envs, self.awaited, True)
        self._fill(envs, self.work, _STEP)
        self._fill(envs, self.mode, mode)
        self._fill(envs, self.counted, counted)
        self._fill(envs, self.block, block)

    def aim(self, envs: np.ndarray, rows: np.ndarray) -> None:
        """Choose for the next frame of each of these envs' rows a slot that the env does not show.

        If possible all get the same slot, so that their frames can be copied at once.
        """
        chosen, own, shown = Flat.i64(envs), Flat.i64(rows), Flat.i64(self.shown)
        targets, size, count = Flat.i64(self._table.targets), self._table.num_rows, len(envs)
        past_first, past_second, runs = 0, 0, self._runs(envs)
        bounds = Flat.i64(runs)
        for run in range(len(runs) - 1):
            for env in range(chosen[bounds[run]], chosen[bounds[run + 1] - 1] + 1):
                past_first += shown[env] >= size
                past_second += shown[env] >= 2 * size
        showing = count - past_first, past_first - past_second, past_second
        best = 0 if showing[0] <= min(showing[1], showing[2]) else 1 + (showing[1] > showing[2])
        first, other = best * size, (best + 1) % SLOTS * size
        runs = self._runs(rows)
        bounds = Flat.i64(runs)
        for run in range(len(runs) - 1):
            for row in range(own[bounds[run]], own[bounds[run + 1] - 1] + 1):
                targets[row] = first + row
        for place in range(count if min(showing[0], showing[1], showing[2]) else 0):
            if first <= shown[chosen[place]] < first + size:
                targets[own[place]] = other + own[place]

    def note_steps(self, envs: np.ndarray) -> None:
        """Take note of the results that their games have written."""
        chosen, rows = Flat.i64(envs), envs
        if self.answered is not self.playing:
            self.answered[envs] = rows = pick(self.playing, envs)
        places = self._places(rows, self._table.finished, True)
        found, playing = Flat.i64(places), Flat.i64(self.playing)
        finished, has_record = Flat.u8(self._table.finished), Flat.u8(self.has_record)
        is_over, failures = Flat.u8(self.is_over), Flat.i64(self.failures)
        serials, index = Flat.i64(self.serials), Flat.i64(self.index)
        kept = Flat.i64(self._record_index)
        for place in range(len(places)):
            env = chosen[found[place]]
            finished[playing[env]], has_record[env], is_over[env] = False, True, True
            kept[env], self._record_seeds[env], failures[env] = index[env], self.seeds[env], 0
            serials[env] += 1

    def end_steps(self, envs: np.ndarray) -> np.ndarray:
        """After `note_steps`. Gives the envs in which the step has begun another episode."""
        self._fill(envs, self.work, 0)
        over, count = self.select(envs, self.is_over, True), 0
        found, modes, has_record = Flat.i64(over), Flat.u8(self.mode), Flat.u8(self.has_record)
        is_seeded, index = Flat.u8(self.seeds_episodes), Flat.i64(self.index)
        for place in range(len(over)):
            env = found[place]
            if modes[env] == _SAME_STEP or not has_record[env]:
                seed = episode_seed(self.seeds[env], 1) if is_seeded[env] else None
                self.begin(env, index[env] + 1, seed)
                found[count], count = env, count + 1
        return over if count == len(over) else over[:count]

    def end_resets(self, envs: np.ndarray) -> None:
        chosen, work, upcoming = Flat.i64(envs), Flat.u8(self.work), Flat.i64(self.upcoming)
        for place in range(len(envs)):
            env = chosen[place]
            work[env] = 0
            self.begin(env, upcoming[env], self.asked[env])

    def begin(self, env: int, index: int, seed: int | None) -> None:
        Flat.i64(self.index)[env], Flat.i64(self.upcoming)[env] = index, index + 1
        Flat.u8(self.is_over)[env], self.seeds[env] = False, seed

    def show(self, envs: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """Make their next rows the shown ones, and count their steps.

        Gives the places of those that are done, of those with a record, and the block of them all.
        """
        table, chosen, runs = self._table, Flat.i64(envs), self._runs(envs)
        episode, modes, bounds = Flat.u8(self.episode), Flat.u8(self.mode), Flat.i64(runs)
        counted, steps, shown = Flat.u8(self.counted), Flat.i64(self._steps), Flat.i64(self.shown)
        playing, targets = Flat.i64(self.playing), Flat.i64(table.targets)
        for run in range(len(runs) - 1):
            for env in range(chosen[bounds[run]], chosen[bounds[run + 1] - 1] + 1):
                steps[env] += counted[env]
        last_frames, has_standbys = {}, self.answered is not self.playing
        if self.count(envs, self.episode, _RUNNING) < len(envs):
            last_frames = self._show_unusual(envs)
        for run in range(len(runs) - 1):
            for env in range(chosen[bounds[run]], chosen[bounds[run + 1] - 1] + 1):
                shown[env] = targets[playing[env] if has_standbys else env]
        self._fill(envs, self.awaited, False)
        ended = self._places(self.answered_by(envs), table.done.array, True)
        ended_at = Flat.i64(ended)
        for place in range(len(ended)):
            env = chosen[ended_at[place]]
            episode[env] = _RUNNING if modes[env] == _SAME_STEP else _ENDED
        for key, frame in last_frames.items():
            shown[key], episode[key] = frame, _ENDED if modes[key] == _DISABLED else _NEXT_READY
        recorded = ended
        if len(ended):
            recorded = pick(ended, self._places(pick(envs, ended), self.has_record, True))
        block = Flat.u8(self.block)[chosen[0]] if len(envs) else NO_BLOCK
        is_shared = self.count(envs, self.block, block) == len(envs)
        return ended, recorded, block if is_shared else NO_BLOCK

    def _show_unusual(self, envs: np.ndarray) -> dict[int, int]:
        """Prepare the rows that follow a reset or a fault. Gives the frames that are no targets."""
        chosen, episode, answered = Flat.i64(envs), Flat.u8(self.episode), Flat.i64(self.answered)
        counted, steps, modes = Flat.u8(self.counted), Flat.i64(self._steps), Flat.u8(self.mode)
        done, last_frames = Flat.u8(self._table.done.array), {}
        for place in range(len(envs)):
            env = chosen[place]
            state, episode[env] = episode[env], _RUNNING
            if state == _RUNNING:
                continue
            if state != _FINISHED:
                steps[env] -= counted[env]  # the row is no move
                self._table.clear_results(answered[env])
            if state == _CUT:
                self._cut(env)
            elif state == _NO_EPISODE:
                self._unused_seeds[env] = None
            if done[answered[env]] and modes[env] != _SAME_STEP:  # its game is a new one
                last_frames[env] = self._show_final(env)
        return last_frames

    def _cut(self, env: int) -> None:
        """Write the results of an episode that a fault has cut short, from its last good frame."""
        table, row, last = self._table, Flat.i64(self.answered)[env], Flat.i64(self.shown)[env]
        table.keep_as_final(row, last)
        table.done.fill(row, True)
        table.truncated.copy_row(row, table.in_episode, last)

    def _show_final(self, env: int) -> int:
        """Put the ended episode's last frame in a spare slot, and give its number."""
        table, row, shown = self._table, Flat.i64(self.answered)[env], Flat.i64(self.shown)
        spare = row
        while spare == shown[env] or spare == Flat.i64(table.targets)[row]:
            spare += table.num_rows
        table.show_final(spare, row)
        return spare

    def take_records(self, envs: np.ndarray, tags: list[Any]) -> Episodes:
        chosen, has_record = Flat.i64(envs), Flat.u8(self.has_record)
        seeds, own_tags = [None] * len(envs), [None] * len(envs)
        for place in range(len(envs)):
            env = chosen[place]
            has_record[env] = False
            seeds[place], own_tags[place] = self._record_seeds[env], tags[env]
        record = take_rows(self._table.record, self.answered_by(envs))
        numbers = pick(self._record_index, envs), pick(self.serials, envs)
        episodes: Episodes = build(
            Episodes, (self._table.layout.figures, record, envs, *numbers, seeds, own_tags)
        )
        return episodes

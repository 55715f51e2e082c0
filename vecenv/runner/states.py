# cython: boundscheck=False, wraparound=False
"""Where each env stands, as columns, and the few passes over them that a healthy step takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.spec.seeding import episode_seed
from vecenv.table.blocks import NO_BLOCK
from vecenv.table.episodes import Episodes
from vecenv.table.field import Flat, build, new_longs, take_rows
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
    """The methods take arrays of distinct env ids. A *place* is a position in such an array.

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
        self.episode, self.work, self.mode = np.zeros((3, count), np.uint8)
        flags = np.zeros((5, count), bool)
        self.awaited, self.counted, self.is_over, self.seeds_episodes, self.has_record = flags
        numbers = np.zeros((6, count), np.int64)
        self.block, self.index, self.upcoming, self.serials, self.failures = numbers[:5]
        self._record_index = numbers[5]
        self.playing = np.arange(count, dtype=np.int64) * games_per_env
        self.answered, self.shown = self.playing.copy(), self.playing.copy()
        self.seeds: list[Any] = [None] * count
        self.asked: list[Any] = [None] * count
        self._record_seeds: list[Any] = [None] * count
        self.mode[:] = mode

    def attach(self, table: Table, steps: np.ndarray, unused_seeds: list[Any]) -> None:
        """`show` adds to the totals in `steps`, and strikes off the seeds that resets have used."""
        self._table, self._steps, self._unused_seeds = table, steps, unused_seeds

    def are_running(self, envs: np.ndarray) -> bool:
        """Whether all are in an episode, or at its end, and wait for their next step."""
        chosen, episode = Flat.i64(envs), Flat.u8(self.episode)
        awaited, work, found = Flat.u8(self.awaited), Flat.u8(self.work), 0
        for place in range(len(envs)):
            env = chosen[place]
            found |= awaited[env] | work[env] | (episode[env] != _RUNNING)
        return found == 0

    def count_busy(self, envs: np.ndarray) -> int:
        chosen, work, count = Flat.i64(envs), Flat.u8(self.work), 0
        for place in range(len(envs)):
            count += work[chosen[place]] != 0
        return count

    def select(self, envs: np.ndarray, column: np.ndarray, value: int) -> np.ndarray:
        """Those of `envs` that have this value in one of the byte columns."""
        found, count = new_longs(len(envs)), 0
        chosen, values, to = Flat.i64(envs), Flat.u8(column), Flat.i64(found)
        for place in range(len(envs)):
            to[count] = chosen[place]
            count += values[chosen[place]] == value
        return found[:count]

    def await_step(self, envs: np.ndarray, mode: int, counted: bool, block: int) -> None:
        chosen, awaited, work = Flat.i64(envs), Flat.u8(self.awaited), Flat.u8(self.work)
        modes, counts, blocks = Flat.u8(self.mode), Flat.u8(self.counted), Flat.i64(self.block)
        for place in range(len(envs)):
            env = chosen[place]
            awaited[env], work[env], modes[env] = True, _STEP, mode
            counts[env], blocks[env] = counted, block

    def aim(self, envs: np.ndarray, rows: np.ndarray) -> None:
        """Choose for the next frame of each of these envs' rows a slot that the env does not show.

        If possible all get the same slot, so that their frames can be copied at once.
        """
        chosen, own, shown = Flat.i64(envs), Flat.i64(rows), Flat.i64(self.shown)
        targets, size = Flat.i64(self._table.targets), self._table.num_rows
        past_first = past_second = 0
        for place in range(len(envs)):
            past_first += shown[chosen[place]] >= size
            past_second += shown[chosen[place]] >= 2 * size
        showing = len(envs) - past_first, past_first - past_second, past_second
        best = 0 if showing[0] <= min(showing[1], showing[2]) else 1 + (showing[1] > showing[2])
        first, other = best * size, (best + 1) % SLOTS * size
        for place in range(len(envs)):
            is_shown = first <= shown[chosen[place]] < first + size
            targets[own[place]] = (other if is_shown else first) + own[place]

    def note_steps(self, envs: np.ndarray) -> None:
        """Take note of the results that their games have written."""
        chosen, playing, answered = Flat.i64(envs), Flat.i64(self.playing), Flat.i64(self.answered)
        finished, has_record = Flat.u8(self._table.finished), Flat.u8(self.has_record)
        is_over, failures = Flat.u8(self.is_over), Flat.i64(self.failures)
        serials, index, kept = (
            Flat.i64(self.serials),
            Flat.i64(self.index),
            Flat.i64(self._record_index),
        )
        for place in range(len(envs)):
            env = chosen[place]
            answered[env] = row = playing[env]
            if finished[row]:
                finished[row], has_record[env], is_over[env], failures[env] = False, True, True, 0
                kept[env], self._record_seeds[env] = index[env], self.seeds[env]
                serials[env] += 1

    def end_steps(self, envs: np.ndarray) -> np.ndarray:
        """After `note_steps`. Gives the envs in which the step has begun another episode."""
        chosen, work, modes = Flat.i64(envs), Flat.u8(self.work), Flat.u8(self.mode)
        is_over, has_record = Flat.u8(self.is_over), Flat.u8(self.has_record)
        is_seeded, index = Flat.u8(self.seeds_episodes), Flat.i64(self.index)
        begun, count = new_longs(len(envs)), 0
        found = Flat.i64(begun)
        for place in range(len(envs)):
            env = chosen[place]
            work[env] = 0
            if is_over[env] and (modes[env] == _SAME_STEP or not has_record[env]):
                seed = episode_seed(self.seeds[env], 1) if is_seeded[env] else None
                self.begin(env, index[env] + 1, seed)
                found[count], count = env, count + 1
        return begun[:count]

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
        table, chosen, episode = self._table, Flat.i64(envs), Flat.u8(self.episode)
        awaited, counted = Flat.u8(self.awaited), Flat.u8(self.counted)
        modes, has_record = Flat.u8(self.mode), Flat.u8(self.has_record)
        playing, answered = Flat.i64(self.playing), Flat.i64(self.answered)
        shown, blocks, steps = Flat.i64(self.shown), Flat.i64(self.block), Flat.i64(self._steps)
        targets, done = Flat.i64(table.targets), Flat.u8(table.done.array)
        ended, recorded, num_ended, num_recorded = new_longs(len(envs)), new_longs(len(envs)), 0, 0
        ended_at, recorded_at, differ = Flat.i64(ended), Flat.i64(recorded), False
        for place in range(len(envs)):
            env = chosen[place]
            state, row = episode[env], answered[env]
            if state in (_RUNNING, _FINISHED):  # no other row is a move
                steps[env] += counted[env]
            elif state == _CUT:
                self._cut(env)
            else:
                table.clear_results(row)
                if state == _NO_EPISODE:
                    self._unused_seeds[env] = None
            awaited[env], episode[env] = False, _RUNNING
            differ |= blocks[env] != blocks[chosen[0]]
            if done[row]:
                ended_at[num_ended], num_ended = place, num_ended + 1
                if has_record[env]:
                    recorded_at[num_recorded], num_recorded = place, num_recorded + 1
                if modes[env] != _SAME_STEP:
                    episode[env] = _ENDED
                    if state != _RUNNING:  # its game is a new one
                        self._show_final(env)
                        continue
            shown[env] = targets[playing[env]]
        block = NO_BLOCK if differ or not len(envs) else blocks[chosen[0]]
        return ended[:num_ended], recorded[:num_recorded], block

    def _cut(self, env: int) -> None:
        """Write the results of an episode that a fault has cut short, from its last good frame."""
        table, row, last = self._table, Flat.i64(self.answered)[env], Flat.i64(self.shown)[env]
        table.keep_as_final(row, last)
        table.clear_results(row)
        table.done.fill(row, True)
        table.truncated.copy_row(row, table.in_episode, last)

    def _show_final(self, env: int) -> None:
        """Show the ended episode's last frame, and leave the next one's first in the target."""
        table, row, shown = self._table, Flat.i64(self.answered)[env], Flat.i64(self.shown)
        spare = row
        while spare == shown[env] or spare == Flat.i64(table.targets)[row]:
            spare += table.num_rows
        table.show_final(spare, row)
        shown[env] = spare
        if Flat.u8(self.mode)[env] != _DISABLED:
            Flat.u8(self.episode)[env] = _NEXT_READY

    def take_records(self, envs: np.ndarray, tags: list[Any]) -> Episodes:
        chosen, has_record = Flat.i64(envs), Flat.u8(self.has_record)
        seeds, own_tags = [], []
        for place in range(len(envs)):
            has_record[chosen[place]] = False
            seeds.append(self._record_seeds[chosen[place]])
            own_tags.append(tags[chosen[place]])
        record = take_rows(self._table.record, pick(self.answered, envs))
        numbers = pick(self._record_index, envs), pick(self.serials, envs)
        episodes: Episodes = build(
            Episodes, (self._table.layout.figures, record, envs, *numbers, seeds, own_tags)
        )
        return episodes

# cython: boundscheck=False, wraparound=False
"""The rules of an episode: who is in it, who is shown, who acts, and when and how it ends."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.table.field import Field, Flat, copy_rows, copy_run, is_run, new_longs
from vecenv.table.table import GroupFields, Outlet, Table

NO_LIMIT = 2**63 - 1
_NO_ROWS = new_longs(0)
# A step's frames are fetched, corrected and copied out so many bytes at a time, which stay in the
# core's own cache meanwhile.
_TILE_BYTES = 1 << 18

# An agent's presence between two steps. The last two are in the episode.
ABSENT = 0
LEFT = 1  # it has had its flag, and the game still lists it with that flag
DEAD = 2  # not alive, but unflagged: it shares its team's reward, and gets its flag at the end
ALIVE = 3

# The rule of presence. `alive` and `flagged` (terminated or truncated) are what the game says on
# this step. If the step `counts`, the agent gets its reward and flags. If it is not `shown`, its
# observation is zeros.
# fmt: off
PRESENCE = (
    # was    alive  flagged becomes counts shown
    (ABSENT, False, False,  ABSENT, False, False),
    (ABSENT, False, True,   ABSENT, False, False),
    (ABSENT, True,  False,  ALIVE,  True,  True),   # arrives
    (ABSENT, True,  True,   LEFT,   True,  True),   # arrives and leaves at once
    (LEFT,   False, False,  ABSENT, False, False),
    (LEFT,   False, True,   LEFT,   False, False),  # some games repeat the flag and last reward,
    (LEFT,   True,  False,  ALIVE,  True,  True),   # returns
    (LEFT,   True,  True,   LEFT,   False, False),  # and even the last observation
    (DEAD,   False, False,  DEAD,   True,  False),
    (DEAD,   False, True,   LEFT,   True,  False),
    (DEAD,   True,  False,  ALIVE,  True,  True),   # revives
    (DEAD,   True,  True,   LEFT,   True,  True),
    (ALIVE,  False, False,  DEAD,   True,  True),   # dies, and is shown once more
    (ALIVE,  False, True,   LEFT,   True,  True),   # leaves, and is shown once more
    (ALIVE,  True,  False,  ALIVE,  True,  True),
    (ALIVE,  True,  True,   LEFT,   True,  True),   # leaves
)
# fmt: on

# An agent's *verdict* on a step is one byte: the presence that it `becomes`, and these bits.
IN_EPISODE, COUNTS, SHOWN, TERMINATED, TRUNCATED, SHOWN_ALIVE, MAY_ACT = 2, 4, 8, 16, 32, 64, 128


def _verdict(was: int, alive: bool, terminated: bool, truncated: bool) -> int:
    said = was, alive, terminated or truncated
    becomes, counts, shown = next(line[3:] for line in PRESENCE if line[:3] == said)
    flags = COUNTS | TERMINATED * terminated | TRUNCATED * truncated
    return becomes | flags * counts | SHOWN * shown | (SHOWN_ALIVE | MAY_ACT) * (becomes == ALIVE)


# By `was * 8 + alive * 4 + terminated * 2 + truncated`.
_VERDICTS = np.array([_verdict(*case) for case in np.ndindex(4, 2, 2, 2)], np.uint8)

# What a game has said of whether its episode is over.
UNSAID, GOES_ON, OVER = 0, 1, 2


class Said:
    """What each row's game has said of its step, before the rules are applied.

    Attributes:
        frame: A batched game's arrays, from row `first` on. Others write to their target frames.
        rewards: In float64, so that returns are summed exactly.
        keeps_survivors: `alive` holds even for terminated agents, as after a battle won.
    """

    def __init__(self, rows: int, agents: int) -> None:
        self.frame: list[Field] = []
        self.first = 0
        self.rewards = np.zeros((rows, agents))
        self.terminated, self.truncated = np.zeros((2, rows, agents), bool)
        self.done = np.zeros(rows, np.uint8)
        self.keeps_survivors = np.zeros(rows, bool)
        self.fields = [Field(self.rewards), Field(self.terminated), Field(self.truncated)]

    def note(self, row: int, done: Any, keeps_survivors: bool) -> None:
        Flat.u8(self.done)[row] = UNSAID if done is None else OVER if done else GOES_ON
        Flat.u8(self.keeps_survivors)[row] = keeps_survivors

    def clear(self, rows: np.ndarray) -> None:
        """Zero the rewards and the flags."""
        chosen, count = Flat.i64(rows), len(rows)
        is_whole = is_run(rows)
        for field in self.fields:
            if is_whole:
                field.clear_rows(chosen[0], count)
            for place in range(0 if is_whole else count):
                field.clear_rows(chosen[place], 1)


class Rules:
    """Turns what games have said into the target frames and the results that the caller sees.

    Its own columns are the progress of each row's episode. Rows come in ascending order. If their
    frames are consecutive they `are_whole`, and the passes over agents take them as one long row.

    Attributes:
        lengths, limits: The steps of the episode so far, and the most that it may have.
        ended: The episode is over, and the next has not begun.
        stuck: By row, an agent who must act but has no action. The stepper empties it.
        not_finite: The rows with a reward that is not finite. Likewise.
    """

    def __init__(self, table: Table, said: Said, outlet: Outlet) -> None:
        rows, agents = table.num_rows, table.num_agents
        self.lengths, self.limits, self._episodes = np.zeros((3, rows), np.int64)
        self.ended = np.zeros(rows, bool)
        self.stuck: dict[int, int] = {}
        self.not_finite: list[int] = []
        self._table, self._said, self._outlet = table, said, outlet
        self._tile = max(_TILE_BYTES // table.layout.row_bytes, 1)
        self._ending = new_longs(rows)
        self._hidden, self._idle = new_longs(rows * agents), new_longs(rows * agents)
        self._verdicts, self._played, self.acting = np.zeros((3, rows, agents), np.uint8)
        self._returns = np.zeros((rows, agents))

    def begin(self, rows: np.ndarray) -> None:
        """Make first frames."""
        frames, agents = self._table.targets_of(rows), self._table.num_agents
        are_whole = is_run(frames)
        self._fetch(rows, frames, are_whole)
        chosen, at_frame = Flat.i64(rows), Flat.i64(frames)
        verdicts, played, known = Flat.u8(self._verdicts), Flat.u8(self._played), Flat.u8(_VERDICTS)
        alive, returns = Flat.u8(self._table.alive.array), Flat.f64(self._returns)
        lengths, ended = Flat.i64(self.lengths), Flat.u8(self.ended)
        for place in range(len(rows)):
            row = chosen[place]
            for agent in range(agents):
                at, is_alive = row * agents + agent, alive[at_frame[place] * agents + agent] != 0
                verdicts[at], played[at], returns[at] = known[is_alive * 4], is_alive, 0
            lengths[row], ended[row] = 0, False
        self._show(rows, frames, are_whole)

    def split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that can play a step, and those that must spend it on their reset."""
        chosen, ended, count = Flat.i64(rows), Flat.u8(self.ended), 0
        for place in range(len(rows)):
            if ended[chosen[place]]:
                self._table.clear_results(chosen[place])
                count += 1
        if not count:
            return rows, _NO_ROWS
        is_due = self.ended[rows]
        return rows[~is_due], rows[is_due]

    def advance(self, rows: np.ndarray) -> np.ndarray:
        """Make a step's frames and results, and copy them out. Gives the rows that it ends."""
        count, start = 0, 0
        while start < len(rows):
            tile = rows if len(rows) <= self._tile else rows[start : start + self._tile]
            frames = self._table.targets_of(tile)
            are_whole = is_run(frames)
            self._fetch(tile, frames, are_whole)
            self._judge(tile, frames, are_whole)
            count = self._find_ends(tile, frames, count)
            self._write_results(tile, are_whole)
            self._show(tile, frames, are_whole)
            self._outlet.copy(tile, are_whole)
            start += self._tile
        return self._ending[:count].copy() if count else _NO_ROWS

    def _fetch(self, rows: np.ndarray, frames: np.ndarray, are_whole: bool) -> None:
        """Bring what a batched game shows to the target frames."""
        targets, said = self._table.frames, self._said
        if said.frame and are_whole:
            own = Flat.i64(rows)[0] - said.first
            copy_run(targets, Flat.i64(frames)[0], said.frame, own, len(rows))
        elif said.frame:
            copy_rows(targets, frames, said.frame, rows - said.first)

    def _judge(self, rows: np.ndarray, frames: np.ndarray, are_whole: bool) -> None:
        agents, chosen, at_frame = self._table.num_agents, Flat.i64(rows), Flat.i64(frames)
        ends, cuts = Flat.u8(self._said.terminated), Flat.u8(self._said.truncated)
        alive, known = Flat.u8(self._table.alive.array), Flat.u8(_VERDICTS)
        verdicts, size = Flat.u8(self._verdicts), agents * (len(rows) if are_whole else 1)
        for place in range(1 if are_whole else len(rows)):
            own, frame = chosen[place] * agents, at_frame[place] * agents
            for agent in range(size):
                at = own + agent
                said = (alive[frame + agent] != 0) * 4 + (ends[at] != 0) * 2 + (cuts[at] != 0)
                verdicts[at] = known[(verdicts[at] & 3) * 8 + said]

    def _find_ends(self, rows: np.ndarray, frames: np.ndarray, count: int) -> int:
        """Add the rows that the step ends to the first `count` of `_ending`, and count them all."""
        agents, chosen, found = self._table.num_agents, Flat.i64(rows), Flat.i64(self._ending)
        verdicts, said_done = Flat.u8(self._verdicts), Flat.u8(self._said.done)
        lengths, limits = Flat.i64(self.lengths), Flat.i64(self.limits)
        done = Flat.u8(self._table.done.array)
        for place in range(len(rows)):
            row, anyone = chosen[place], 0
            for agent in range(agents):
                anyone |= verdicts[row * agents + agent]
            lengths[row] += 1
            is_over = not anyone & MAY_ACT if said_done[row] == UNSAID else said_done[row] == OVER
            has_ended = is_over or lengths[row] >= limits[row]
            if done[row] != has_ended:  # workers share this cache line, so a write is dear
                done[row] = has_ended
            if has_ended:
                self._end(row, Flat.i64(frames)[place], anyone & TRUNCATED != 0 or not is_over)
                found[count], count = row, count + 1
        return count

    def _end(self, row: int, frame: int, cut_short: bool) -> None:
        """Flag all who are still in the episode, and give the verdicts of a last frame."""
        agents, verdicts = self._table.num_agents, Flat.u8(self._verdicts)
        alive = self._table.alive.bytes_at(frame)
        keeps_survivors = Flat.u8(self._said.keeps_survivors)[row]
        for agent in range(agents):
            verdict = verdicts[row * agents + agent]
            if verdict & IN_EPISODE:
                verdict |= TRUNCATED if cut_short else TERMINATED
            verdict &= COUNTS | SHOWN | TERMINATED | TRUNCATED
            # A last frame keeps those whom a value function would still bootstrap from.
            if verdict & COUNTS and alive[agent] and (keeps_survivors or not verdict & TERMINATED):
                verdict |= SHOWN_ALIVE
            verdicts[row * agents + agent] = verdict | (MAY_ACT if verdict & SHOWN else 0)
        Flat.u8(self.ended)[row] = True

    def _write_results(self, rows: np.ndarray, are_whole: bool) -> None:
        table, chosen, verdicts = self._table, Flat.i64(rows), Flat.u8(self._verdicts)
        terminated, truncated = Flat.u8(table.terminated.array), Flat.u8(table.truncated.array)
        earned, rewards = Flat.f64(self._said.rewards), Flat.f32(table.rewards.array)
        returns, played, counts = Flat.f64(self._returns), Flat.u8(self._played), COUNTS
        size = table.num_agents * (len(rows) if are_whole else 1)
        for place in range(1 if are_whole else len(rows)):
            own = chosen[place] * table.num_agents
            _copy_bit(terminated, own, verdicts, own, size, TERMINATED)
            _copy_bit(truncated, own, verdicts, own, size, TRUNCATED)
            for at in range(own, own + size):
                played[at] |= verdicts[at] & counts
            for at in range(own, own + size):
                reward = earned[at] if verdicts[at] & counts else 0.0
                rewards[at] = reward
                returns[at] += reward
                if rewards[at] - rewards[at] != 0:  # NaN or infinity, if only as a float32
                    self.not_finite.append(at // table.num_agents)

    def _show(self, rows: np.ndarray, frames: np.ndarray, are_whole: bool) -> None:
        table, chosen, at_frame = self._table, Flat.i64(rows), Flat.i64(frames)
        alive, acting = Flat.u8(table.alive.array), Flat.u8(table.acting.array)
        in_episode, verdicts = Flat.u8(table.in_episode.array), Flat.u8(self._verdicts)
        will_act, size = Flat.u8(self.acting), table.num_agents * (len(rows) if are_whole else 1)
        for place in range(1 if are_whole else len(rows)):
            own, frame = chosen[place] * table.num_agents, at_frame[place] * table.num_agents
            _copy_bit(alive, frame, verdicts, own, size, SHOWN_ALIVE)
            _copy_bit(in_episode, frame, verdicts, own, size, IN_EPISODE)
            _copy_bit(will_act, own, verdicts, own, size, MAY_ACT)
            for agent in range(size):
                acts = will_act[own + agent] & (acting[frame + agent] != 0)
                will_act[own + agent] = acting[frame + agent] = acts
        for group in table.groups:
            self._hide(group, rows, frames, are_whole and group.size == table.num_agents)

    def _hide(
        self, group: GroupFields, rows: np.ndarray, frames: np.ndarray, are_whole: bool
    ) -> None:
        """Zero what is not shown, and mask those who do not act."""
        chosen, at_frame, agents = Flat.i64(rows), Flat.i64(frames), self._table.num_agents
        verdicts, will_act, shown = Flat.u8(self._verdicts), Flat.u8(self.acting), SHOWN
        width, indices = group.num_actions, group.indices
        masks = Flat.u8(group.masks.array) if width else verdicts
        hidden, idle, num_hidden, num_idle = Flat.i64(self._hidden), Flat.i64(self._idle), 0, 0
        size = group.size * (len(rows) if are_whole else 1)
        for place in range(1 if are_whole else len(rows)):
            own, first = chosen[place] * agents, at_frame[place] * group.size
            for member in range(size):
                at, item = own + (member if are_whole else indices[member]), first + member
                acts, column = will_act[at], 0
                if width and acts & (masks[item * width] == 0):
                    while column < width and not masks[item * width + column]:
                        column += 1
                    acts = column < width
                    if not acts and not self.ended[at // agents]:
                        self.stuck[at // agents] = at % agents
                # Without a branch, which deaths would make hard to predict.
                hidden[num_hidden] = idle[num_idle] = item
                num_hidden += verdicts[at] & shown == 0
                num_idle += 1 - acts
        for field in group.obs if num_hidden else ():
            field.fill_items(self._hidden, num_hidden, None)
        if num_idle:
            group.leave_only_idle_action(self._idle, num_idle)

    def record(self, rows: np.ndarray, resets: bool) -> int:
        """Keep the last frames and the records of ended episodes, before a reset changes them.

        Gives the most episodes that any of these rows has now finished.
        """
        table, agents, most = self._table, self._table.num_agents, 0
        chosen, targets = Flat.i64(rows), Flat.i64(table.targets)
        played, returns = Flat.u8(self._played), Flat.f64(self._returns)
        lengths, episodes = Flat.i64(self.lengths), Flat.i64(self._episodes)
        copy_rows(table.final, rows, table.frames, table.targets_of(rows))
        for place in range(len(rows)):
            row = chosen[place]
            if not resets:
                table.clear_acting(targets[row])
            kept, absent = table.returns.doubles_at(row), table.absent.bytes_at(row)
            for agent in range(agents):
                kept[agent] = returns[row * agents + agent]
                absent[agent] = played[row * agents + agent] == 0
            table.lengths.longs_at(row)[0] = lengths[row]
            episodes[row] += 1
            most = max(most, episodes[row])
        return most


def _copy_bit(flags: Any, to: int, verdicts: Any, start: int, size: int, bit: int) -> None:
    for agent in range(size):
        flags[to + agent] = verdicts[start + agent] & bit != 0

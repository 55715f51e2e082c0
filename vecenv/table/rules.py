# cython: boundscheck=False, wraparound=False
"""The rules of an episode: who is in it, who is shown, who acts, and when and how it ends."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.table.field import Field, Flat, copy_rows, is_run, new_longs
from vecenv.table.table import GroupFields, Table

NO_LIMIT = 2**63 - 1
_NO_ROWS = new_longs(0)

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
_BECOMES, _COUNTS, _SHOWN = [bytes([line[i] for line in sorted(PRESENCE)]) for i in (3, 4, 5)]

# What a game has said of whether its episode is over.
UNSAID, GOES_ON, OVER = 0, 1, 2


class Said:
    """What each row's game has said of its step besides the frame, before the rules are applied.

    Attributes:
        rewards: In float64, so that returns are summed exactly.
        keeps_survivors: `alive` holds even for terminated agents, as after a battle won.
    """

    def __init__(self, rows: int, agents: int) -> None:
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
    """Turns what games have put in their target frames and in `said` into what the caller sees.

    Its own columns are the progress of each row's episode.

    Attributes:
        lengths, limits: The steps of the episode so far, and the most that it may have.
        ended: The episode is over, and the next has not begun.
        stuck: By row, an agent who must act but has no action. The stepper empties it.
        not_finite: The rows with a reward that is not finite. Likewise.
    """

    def __init__(self, table: Table, said: Said) -> None:
        rows, agents = table.num_rows, table.num_agents
        self.lengths, self.limits, self._episodes = np.zeros((3, rows), np.int64)
        self.ended = np.zeros(rows, bool)
        self.stuck: dict[int, int] = {}
        self.not_finite: list[int] = []
        self._table, self._said = table, said
        self._presence, self._played, self._shown, self.acting = np.zeros(
            (4, rows, agents), np.uint8
        )
        self._returns = np.zeros((rows, agents))

    def begin(self, rows: np.ndarray) -> None:
        """Correct first frames in place."""
        table, agents = self._table, self._table.num_agents
        chosen, targets = Flat.i64(rows), Flat.i64(table.targets)
        presence, played = Flat.u8(self._presence), Flat.u8(self._played)
        shown, will_act = Flat.u8(self._shown), Flat.u8(self.acting)
        returns, lengths = Flat.f64(self._returns), Flat.i64(self.lengths)
        ended = Flat.u8(self.ended)
        for place in range(len(rows)):
            row = chosen[place]
            frame = targets[row]
            alive, acting = table.alive.bytes_at(frame), table.acting.bytes_at(frame)
            in_episode = table.in_episode.bytes_at(frame)
            for agent in range(agents):
                at, is_alive = row * agents + agent, alive[agent] != 0
                presence[at] = ALIVE if is_alive else ABSENT
                will_act[at] = acting[agent] = is_alive and acting[agent] != 0
                played[at] = shown[at] = in_episode[agent] = is_alive
                returns[at] = 0
            lengths[row], ended[row] = 0, False
        for group in table.groups:
            self._hide(group, rows)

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
        """Correct a step's frames in place and write its results. Gives the rows that it ends."""
        table, said, agents = self._table, self._said, self._table.num_agents
        chosen, targets = Flat.i64(rows), Flat.i64(table.targets)
        earned, said_done = Flat.f64(said.rewards), Flat.u8(said.done)
        ends, cuts = Flat.u8(said.terminated), Flat.u8(said.truncated)
        alive, acting = Flat.u8(table.alive.array), Flat.u8(table.acting.array)
        in_episode, rewards = Flat.u8(table.in_episode.array), Flat.f32(table.rewards.array)
        terminated, truncated = Flat.u8(table.terminated.array), Flat.u8(table.truncated.array)
        presence, played = Flat.u8(self._presence), Flat.u8(self._played)
        shown, will_act = Flat.u8(self._shown), Flat.u8(self.acting)
        returns, done = Flat.f64(self._returns), Flat.u8(table.done.array)
        lengths, limits = Flat.i64(self.lengths), Flat.i64(self.limits)
        over_rows, count = new_longs(len(rows)), 0
        found = Flat.i64(over_rows)
        for place in range(len(rows)):
            row, total = chosen[place], 0.0
            own, frame = row * agents, targets[row] * agents
            anyone_remains = anyone_truncated = False
            for agent in range(agents):
                at = own + agent
                end, cut, is_alive = ends[at] != 0, cuts[at] != 0, alive[frame + agent] != 0
                line = presence[at] * 4 + is_alive * 2 + (end | cut)
                becomes, counts = _BECOMES[line], _COUNTS[line] != 0
                presence[at], shown[at] = becomes, _SHOWN[line]
                alive[frame + agent] = counts & is_alive
                terminated[at], truncated[at] = counts & end, counts & cut
                reward = earned[at] if counts else 0.0
                rewards[at] = reward
                total += rewards[at]  # as a float32, which may have overflowed
                returns[at] += reward
                played[at] |= counts
                anyone_remains |= becomes == ALIVE
                anyone_truncated |= counts & cut
            if total - total != 0:  # true for NaN and infinity, without a call
                self.not_finite.append(row)
            lengths[row] += 1
            is_over = not anyone_remains if said_done[row] == UNSAID else said_done[row] == OVER
            has_ended = is_over or lengths[row] >= limits[row]
            if done[row] != has_ended:  # workers share this cache line, so a write is dear
                done[row] = has_ended
            if has_ended:
                self._end(row, targets[row], anyone_truncated or not is_over)
                found[count], count = row, count + 1
                continue
            for agent in range(agents):
                at = own + agent
                is_alive = presence[at] == ALIVE
                alive[frame + agent], in_episode[frame + agent] = is_alive, presence[at] >= DEAD
                will_act[at] = acting[frame + agent] = is_alive & (acting[frame + agent] != 0)
        for group in table.groups:
            self._hide(group, rows)
        return over_rows[:count] if count else _NO_ROWS

    def _end(self, row: int, frame: int, cut_short: bool) -> None:
        """Flag all who are still in the episode, and make the frame a last one."""
        table, own = self._table, row * self._table.num_agents
        alive, acting = table.alive.bytes_at(frame), table.acting.bytes_at(frame)
        terminated, truncated = table.terminated.bytes_at(row), table.truncated.bytes_at(row)
        presence, shown = Flat.u8(self._presence), Flat.u8(self._shown)
        will_act, keeps_survivors = Flat.u8(self.acting), Flat.u8(self._said.keeps_survivors)
        for agent in range(table.num_agents):
            if presence[own + agent] >= DEAD:
                truncated[agent], terminated[agent] = cut_short, not cut_short
            # A last frame keeps those whom a value function would still bootstrap from.
            if terminated[agent] and not keeps_survivors[row]:
                alive[agent] = False
            will_act[own + agent] = acting[agent] = shown[own + agent] != 0 and acting[agent] != 0
        table.in_episode.fill(frame, False)
        Flat.u8(self.ended)[row] = True

    def _hide(self, group: GroupFields, rows: np.ndarray) -> None:
        """Zero what is not shown, and mask those who do not act."""
        chosen, targets = Flat.i64(rows), Flat.i64(self._table.targets)
        shown, will_act, ended = Flat.u8(self._shown), Flat.u8(self.acting), Flat.u8(self.ended)
        agents, size, indices = self._table.num_agents, group.size, group.indices
        width = group.num_actions
        masks = Flat.u8(group.masks.array) if width else shown
        for place in range(len(rows)):
            row = chosen[place]
            frame = targets[row]
            for member in range(size):
                at = row * agents + indices[member]
                if not shown[at]:
                    for field in group.obs:
                        field.clear_item(frame, member)
                if will_act[at]:
                    first, column = (frame * size + member) * width, 0
                    while column < width and not masks[first + column]:
                        column += 1
                    if column < width or not width:
                        continue
                    if not ended[row]:
                        self.stuck[row] = indices[member]
                group.leave_only_idle_action(frame, member)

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
            row, players = chosen[place], 0
            if not resets:
                table.clear_acting(targets[row])
            kept = table.returns.doubles_at(row)
            for agent in range(agents):
                kept[agent] = returns[row * agents + agent]
                players += played[row * agents + agent]
            table.lengths.longs_at(row)[0], table.players.longs_at(row)[0] = lengths[row], players
            episodes[row] += 1
            most = max(most, episodes[row])
        return most

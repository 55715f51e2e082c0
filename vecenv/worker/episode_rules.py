# cython: boundscheck=False, wraparound=False
"""The rules of an episode: who is in it, who is shown, who acts, and when and how it ends."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.table.buffers import Buffers, GroupFields
from vecenv.table.field import Field
from vecenv.worker.packing import RawStep

NO_LIMIT = 2**63 - 1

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


class EnvProgress:
    """All that a stepper knows of one env, apart from its game.

    Attributes:
        presence, acting, returns: Per agent, as of the latest frame.
        played: Per agent, whether it has been in this episode.
        length, limit: The steps of the episode so far, and the most that it may have.
        spec: Its game's, as it was when `limit` was worked out.
        sums: The family's summed figures so far.
        options: For every reset.
        seed: That of the latest reset.
        timestep: What its game returned last, if it has a game of its own.
        ended: The episode is over, and the next has not begun.
        episodes: How many have ended here.
    """

    def __init__(self, env: int, num_agents: int) -> None:
        self.env = env
        self._flags = Field(np.zeros((3, num_agents), np.uint8))
        self.return_field = Field(np.zeros((1, num_agents)))
        self.presence, self.acting = self._flags.bytes_at(0), self._flags.bytes_at(1)
        self.played = self._flags.bytes_at(2)
        self.returns = self.return_field.doubles_at(0)
        self.length = self.episodes = 0
        self.limit = NO_LIMIT
        self.sums: dict[str, float] = {}
        self.spec: Any = None
        self.options: Any = None
        self.seed: Any = None
        self.timestep: Any = None
        self.ended = False


class EpisodeRules:
    """Turns what a game said, in a frame's row and in `raw`, into what the caller sees."""

    def __init__(self, buffers: Buffers, raw: RawStep) -> None:
        self._buffers = buffers
        self._raw = raw
        self._scratch = Field(np.zeros((1, buffers.num_agents), bool))
        self._shown = self._scratch.bytes_at(0)

    def begin(self, progress: EnvProgress, row: int) -> None:
        """Correct a first frame in place."""
        buffers = self._buffers
        alive, acting = buffers.alive.bytes_at(row), buffers.acting.bytes_at(row)
        for agent in range(buffers.num_agents):
            progress.presence[agent] = ALIVE if alive[agent] else ABSENT
            progress.acting[agent] = acting[agent] = alive[agent] != 0 and acting[agent] != 0
            progress.returns[agent] = 0
            progress.played[agent] = self._shown[agent] = alive[agent]
        buffers.in_episode.copy_row(row, buffers.alive, row)
        progress.length, progress.ended = 0, False
        progress.sums.clear()

    def advance(self, progress: EnvProgress, row: int) -> bool:
        """Correct a step's frame in place, write its results, and set `progress.ended`.

        Says whether all rewards are finite.
        """
        buffers, raw, env = self._buffers, self._raw, progress.env
        alive, acting = buffers.alive.bytes_at(row), buffers.acting.bytes_at(row)
        terminated, truncated = buffers.terminated.bytes_at(env), buffers.truncated.bytes_at(env)
        in_episode, rewards = buffers.in_episode.bytes_at(row), buffers.rewards.floats_at(env)
        # In locals, or the C compiler would load each again after every byte that is stored.
        presence, returns = progress.presence, progress.returns
        shown, count = self._shown, buffers.num_agents
        ends, cuts, earned = raw.terminated, raw.truncated, raw.rewards
        played, total = progress.played, 0.0
        anyone_remains = anyone_truncated = False
        for agent in range(count):
            end, cut, is_alive = ends[agent] != 0, cuts[agent] != 0, alive[agent] != 0
            line = presence[agent] * 4 + is_alive * 2 + (end or cut)
            becomes, counts = _BECOMES[line], _COUNTS[line] != 0
            presence[agent], shown[agent] = becomes, _SHOWN[line]
            alive[agent] = counts and is_alive
            terminated[agent], truncated[agent] = counts and end, counts and cut
            reward = earned[agent] if counts else 0.0
            rewards[agent] = reward
            returns[agent] += reward
            total += rewards[agent]  # as a float32, which may have overflowed
            played[agent] |= counts
            anyone_remains |= becomes == ALIVE
            anyone_truncated |= counts and cut

        progress.length += 1
        over = not anyone_remains if raw.done is None else raw.done is True
        progress.ended = over or progress.length >= progress.limit
        done = buffers.done.bytes_at(env)
        if done[0] != progress.ended:  # all workers share this cache line, so a write is dear
            done[0] = progress.ended
        if progress.ended:
            self._end(progress, row, anyone_truncated or not over)
            return total - total == 0  # false for NaN and infinity, without a call
        will_act = progress.acting
        for agent in range(count):
            is_alive = presence[agent] == ALIVE
            alive[agent], in_episode[agent] = is_alive, presence[agent] >= DEAD
            will_act[agent] = acting[agent] = is_alive and acting[agent] != 0
        return total - total == 0

    def players(self, progress: EnvProgress) -> int:
        count = 0
        for agent in range(self._buffers.num_agents):
            count += progress.played[agent] != 0
        return count

    def _end(self, progress: EnvProgress, row: int, cut_short: bool) -> None:
        """Flag all who are still in the episode, and make the frame a last one."""
        buffers, env = self._buffers, progress.env
        alive, acting = buffers.alive.bytes_at(row), buffers.acting.bytes_at(row)
        terminated, truncated = buffers.terminated.bytes_at(env), buffers.truncated.bytes_at(env)
        for agent in range(buffers.num_agents):
            if progress.presence[agent] >= DEAD:
                truncated[agent], terminated[agent] = cut_short, not cut_short
            # A last frame keeps those whom a value function would still bootstrap from.
            if terminated[agent] and not self._raw.keeps_survivors:
                alive[agent] = False
            progress.acting[agent] = acting[agent] = self._shown[agent] != 0 and acting[agent] != 0
        buffers.in_episode.fill(row, False)

    def hide(self, progress: EnvProgress, row: int) -> int:
        """After `begin` or `advance`: zero what is not shown, and mask those who do not act.

        Gives an agent that must act although it has no action to choose from, or -1.
        """
        stuck = -1
        for group in self._buffers.groups:
            for member in range(group.size):
                agent = group.indices[member]
                if not self._shown[agent]:
                    for field in group.obs:
                        field.clear_item(row, member)
                if progress.acting[agent] and (group.masks is None or _can_act(group, row, member)):
                    continue
                if progress.acting[agent] and not progress.ended:
                    stuck = agent
                group.leave_only_idle_action(row, member)
        return stuck


def _can_act(group: GroupFields, row: int, member: int) -> bool:
    masks = group.masks.bytes_at(row)
    for column in range(member * group.num_actions, (member + 1) * group.num_actions):
        if masks[column]:
            return True
    return False

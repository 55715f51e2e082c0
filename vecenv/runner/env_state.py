"""The caller's record of one env: three named states, and what waits to be handed over.

Every change of state is checked against `TRANSITIONS`.
"""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from vecenv.spec.seeding import episode_seed
from vecenv.worker.messages import Reset


class State:
    """One value of an env's `episode`, `request` or `work`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._bit = self._successors = 0

    def __repr__(self) -> str:
        return self.name

    def then(self, successor: State) -> State:
        if not self._successors & successor._bit:
            raise AssertionError(f"an env cannot go from {self.name} to {successor.name}")
        return successor


# `episode`: where the env's episode stands, as far as the caller has been told.
NO_EPISODE = State("no episode")  # never reset, or stopped by an error or an interrupt
RUNNING = State("running")
CUT = State("cut")  # a fault has cut it short, which the env's next row will report
FINISHED = State("finished")  # a fault has followed its last step, which the next row will show
ENDED = State("ended")  # its last row has been handed over, and no reset has followed
NEXT_READY = State("next ready")  # as ENDED, but a repair has written the next first frame

# `request`: whether the caller waits for the env's next row.
NOT_AWAITED = State("not awaited")
AWAITED = State("awaited")

# `work`: what the back end is doing for the env. The last three are the stages of a repair.
IDLE = State("idle")
IN_FLIGHT = State("in flight")
BACKOFF = State("backoff")
BUILDING = State("building")
RESETTING = State("resetting")

TRANSITIONS = {
    NO_EPISODE: (RUNNING, NO_EPISODE),
    RUNNING: (RUNNING, ENDED, CUT, FINISHED, NO_EPISODE),
    CUT: (RUNNING, ENDED, NEXT_READY, NO_EPISODE),
    FINISHED: (RUNNING, ENDED, NEXT_READY, NO_EPISODE),
    ENDED: (RUNNING, ENDED, CUT, NEXT_READY, NO_EPISODE),
    NEXT_READY: (RUNNING, NO_EPISODE),
    NOT_AWAITED: (AWAITED,),
    AWAITED: (NOT_AWAITED,),
    IDLE: (IN_FLIGHT, RESETTING),
    IN_FLIGHT: (IDLE, BACKOFF),
    BACKOFF: (BUILDING, IDLE),
    BUILDING: (RESETTING, IDLE, BACKOFF),
    RESETTING: (IDLE, BACKOFF),
}


def _link(states: list[State]) -> None:
    """Give each state a bit, so that checking a transition takes one AND."""
    for place in range(len(states)):
        states[place]._bit = 1 << place
    for state in states:
        for successor in TRANSITIONS[state]:
            state._successors |= 1 << states.index(successor)


_link(list(TRANSITIONS))


class EnvState:
    """One row of the scheduler's table.

    Attributes:
        error: What the caller's next wait on this env will raise, or `None`.
        fault_cause: Why the episode was cut, while it is `CUT`.
        options, attributes: What the caller last chose. A new game gets them too.
        is_outdated: They have changed since a repair began the episode that is yet to be shown.
        other_calls: The names of the calls that its game has had and a new game would not get.
        seeds_episodes: Each of its resets gets a seed, for the journal or because its game asks.
        is_counted: Its latest step goes into the statistics.
        record, info, reset_info: They go with the env's next row; `None` if there is none.
        answer: The result of a `Call` or the spec from a `Start`, in a tuple of one.
        unclaimed: The `Delivery` with its latest row, if an interrupt kept that from the caller.
        command: The latest command that was sent for it.
        built_with: The seed that its game was built with.
        index, seed, is_over: They describe the episode that its game is in, which may be ahead of
            what the caller has been shown.
        upcoming: The index of the episode that a `Reset` would begin.
    """

    def __init__(self, env: int) -> None:
        self.env = env
        self.episode, self.request, self.work = NO_EPISODE, NOT_AWAITED, IDLE
        self.error: Any = None
        self.fault_cause = ""
        self.options: Mapping[str, Any] | None = None
        self.attributes: dict[str, Any] = {}
        self.other_calls: set[str] = set()
        self.is_outdated = self.seeds_episodes = False
        self.is_counted = True
        self.record: Any = None
        self.info: Any = None
        self.reset_info: Any = None
        self.answer: Any = None
        self.unclaimed: Any = None
        self.command: Any = None
        self.built_with = self.index = self.upcoming = 0
        self.seed: Any = None
        self.is_over = False

    def set_episode(self, state: State) -> None:
        self.episode = self.episode.then(state)

    def set_request(self, state: State) -> None:
        self.request = self.request.then(state)

    def set_work(self, state: State) -> None:
        self.work = self.work.then(state)

    def is_awaited(self) -> bool:
        return self.request is AWAITED

    def is_busy(self) -> bool:
        return self.work is not IDLE

    def was_playing(self) -> bool:
        """Return whether the caller meant to go on with the episode."""
        return self.episode is RUNNING

    def own_entry(self, entries: Sequence[Any]) -> Any:
        """Return this env's entry in a field of its `command`."""
        return entries[bisect.bisect_left(self.command.env_ids, self.env)]

    def next_index(self) -> int:
        """Return the index of the episode that its `command` begins, if that begins one."""
        return self.upcoming if type(self.command) is Reset else self.index + 1

    def next_seed(self) -> Any:
        """Return the seed of the episode that `next_index` numbers, or `None` if it has none."""
        if type(self.command) is Reset:
            return self.own_entry(self.command.seeds)
        return episode_seed(self.seed, 1) if self.seeds_episodes else None

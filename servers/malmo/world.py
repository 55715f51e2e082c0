"""One running mission of the mock: whose turn it is, what each role is owed, and when it ends.

Minecraft runs in real time. This world ticks once every role has sent a command, so that runs
repeat. As in Malmo, a step hands back the frame and reward that were waiting when it arrived,
and only the latest info.
"""

from __future__ import annotations

import json
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vecenv.games.malmo.mission import TICK_MS, Role, verb_of

from .room import Room

WAIT_S = 3.0


class Answer(NamedTuple):
    """What the world gives a role in reply to a call."""

    image: bytes = b""
    reward: float = 0.0
    done: bool = False
    taken: bool = False
    info: str = ""
    turn_key: str = ""


@dataclass
class _Seat:
    role: Role
    joined: bool = False
    done: bool = False
    stepped: bool = False  # in this mission
    moved: bool = False  # in this tick
    commands: list[str] = field(default_factory=list)
    sent: Counter[str] = field(default_factory=Counter)
    reward: float = 0.0
    image: bytes = b""
    info: str = ""


class World:
    """Thread-safe. With `ends_together`, the first role to finish ends it for all."""

    def __init__(self, roles: Sequence[Role], seed: str, *, ends_together: bool) -> None:
        self._seats = [_Seat(role) for role in roles]
        self._room = Room(len(roles), seed)
        self._ends_together = ends_together
        self._ticks = 0
        self._changed = threading.Condition()

    @property
    def is_in_use(self) -> bool:
        return any(seat.joined and not seat.done for seat in self._seats)

    def join(self, role: int) -> Answer:
        with self._changed:
            self._seats[role].joined = True
            if all(seat.joined for seat in self._seats):
                self._show()
            return Answer()

    def peek(self, role: int, wait_s: float = WAIT_S) -> Answer:
        seat = self._seats[role]
        with self._changed:
            self._changed.wait_for(lambda: seat.image or seat.done, wait_s)
            return Answer(image=seat.image, done=seat.done)

    def step(self, role: int, commands: str, turn_key: str) -> Answer:
        seat = self._seats[role]
        with self._changed:
            self.peek(role)
            key = self._turn_key(role)
            is_ready = bool(seat.image) and not seat.done
            taken = is_ready and turn_key == key
            if not (taken or seat.done):
                return Answer(image=seat.image, turn_key=key or turn_key)
            answer = Answer(seat.image, seat.reward, seat.done, taken, seat.info, key)
            # Malmo takes a command that comes without a key between turns, and then drops it.
            is_dropped = seat.role.turn_based and not key
            # It also drops an empty command, with which a client gets the first info. Later on, an
            # empty command is a way of idling, for which this world has to tick.
            is_first_look = not commands and seat.role.sees_clock and not seat.stepped
            seat.stepped |= taken
            if taken and (is_dropped or is_first_look):
                seat.reward = 0.0
                return answer
            seat.image, seat.reward, seat.info = b"", 0.0, ""
            if taken:
                seat.moved, seat.commands = True, commands.splitlines()
                self._advance()
            return answer

    def quit(self, role: int) -> Answer:
        """`done` says whether the role's mission had ended already."""
        with self._changed:
            was_done = self._seats[role].done
            if not was_done:
                self._finish(self._seats[role])
                self._advance()
                self._changed.notify_all()
            return Answer(done=was_done)

    def end(self) -> None:
        with self._changed:
            for seat in self._seats:
                seat.done = True
            self._changed.notify_all()

    def tick(self) -> None:
        """Move on with the commands that have come, as Minecraft does twenty times a second."""
        with self._changed:
            playing = [(i, seat) for i, seat in enumerate(self._seats) if not seat.done]
            self._ticks += 1
            for index, seat in playing:
                for command in seat.commands:
                    self._room.obey(index, command)
                seat.sent.update(map(verb_of, seat.commands))
                seat.reward += self._room.reward(index)
                seat.moved = False
            self._show()
            for index, seat in playing:
                if self._room.standing_on(index) != "grass" or "quit" in seat.commands:
                    seat.image = b""  # Malmo often ends a mission before it has drawn another frame
                    self._finish(seat)
                elif (
                    self._ticks * TICK_MS >= seat.role.time_limit_ms
                    or seat.role.has_spent_a_quota(seat.sent)
                ):
                    self._finish(seat)
                seat.commands = []

    def _turn_key(self, role: int) -> str:
        waiting = [i for i, seat in enumerate(self._seats) if not (seat.moved or seat.done)]
        is_due = self._seats[role].role.turn_based and waiting[:1] == [role]
        return f"turn{self._ticks}role{role}" if is_due else ""

    def _advance(self) -> None:
        playing = [seat for seat in self._seats if not seat.done]
        if playing and all(seat.moved for seat in playing):
            self.tick()

    def _finish(self, seat: _Seat) -> None:
        seat.done = True
        if self._ends_together:
            self.end()

    def _show(self) -> None:
        for index, seat in enumerate(self._seats):
            if not seat.done:
                seat.image = self._room.draw(index, seat.role.image_shape)[::-1].tobytes()
                stats = {"Name": seat.role.name, "TotalTime": self._ticks}
                seat.info = json.dumps(stats | self._room.describe(index))
        self._changed.notify_all()

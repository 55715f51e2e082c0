"""One role's side of the MalmoEnv protocol. Every wait and every retry has a deadline.

malmoenv's own client has no socket timeouts and several endless loops, and bounding those from
outside would take more code than this.
"""

from __future__ import annotations

import contextlib
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

from vecenv.errors import GameFault
from vecenv.games.common.deadline import Deadline
from vecenv.games.common.endpoints import LOOPBACK, Address
from vecenv.games.malmo.document import NAMESPACE
from vecenv.games.malmo.mission import Role
from vecenv.games.malmo.wire import NUMBER, STEP_RESULT, VERSION, Connection

# Between turns the server's key is empty. It would take a command with an empty key, and the game
# would then drop it. The game's own keys are lower-case.
_NO_TURN = b"WAIT"
# The schema demands these, though MalmoEnv uses none of them.
_UNUSED_SETTINGS = "".join(
    f"<{tag}>{LOOPBACK if tag.endswith('Address') else 0}</{tag}>"
    for tag in (
        *("ClientIPAddress", "ClientMissionControlPort", "ClientCommandsPort"),
        *("AgentIPAddress", "AgentMissionControlPort", "AgentVideoPort", "AgentDepthPort"),
        *("AgentLuminancePort", "AgentObservationsPort", "AgentRewardsPort", "AgentColourMapPort"),
    )
)


class SharedEpisode(NamedTuple):
    """What all roles of one episode agree on."""

    experiment: str
    number: int
    mission_xml: str
    role_count: int


class StepResult(NamedTuple):
    """`image` and `info` may be empty when `done`."""

    image: bytes
    reward: float
    done: bool
    info: bytes


class Client:
    """Talks to one role's Minecraft at `address`, and to role 0's at `head`. Raises `GameFault`."""

    def __init__(self, index: int, role: Role, address: Address, head: Address) -> None:
        self._index = index
        self._role = role
        self._address = address
        self._head = head
        self._connections: dict[Address, Connection] = {}
        self._interrupted = threading.Event()
        self._token = ""
        self._turn_key = b""
        self._playing = False
        self._reward = 0.0  # collected, and not yet handed on

    def status(self, deadline: Deadline) -> None:
        """Check that the instance still answers."""
        with self._doing("answer <Status/>", deadline):
            self._ask(self._address, deadline, b"<Status/>")

    def await_server(self, deadline: Deadline) -> None:
        """Wait until the instance answers."""
        with self._doing("come up", deadline):
            while True:
                try:
                    self._ask(self._address, deadline, b"<Status/>")
                    return
                except ConnectionError as error:
                    self.disconnect()
                    if not deadline.pause(self._interrupted.wait):
                        raise ConnectionError(f"{error}, for all of {deadline}") from None

    def announce(self, verb: str, deadline: Deadline) -> None:
        """Send `Init` or `Close` to role 0's instance, which may hang up afterwards."""
        with self._doing(f"answer <{verb}>", deadline):
            try:
                self._ask(self._head, deadline, f"<{verb}>{self._token}</{verb}>".encode())
            finally:
                self.disconnect()

    def exit(self, deadline: Deadline) -> None:
        """Tell the instance to exit, and wait until it has."""
        with self._doing("exit", deadline), contextlib.suppress(ConnectionError):
            self._ask(self._address, deadline, f"<Exit>{self._token}</Exit>".encode())
            while True:  # on the same connection, since a new one might reach its successor
                self._ask(self._address, deadline, b"<Status/>")
                self._pause(deadline)
        self.disconnect()

    def quit(self, deadline: Deadline) -> None:
        """End the mission, if one is on."""
        with self._doing("quit its mission", deadline):
            while self._playing and not self._ask_number(self._address, deadline, b"<Quit/>"):
                self._pause(deadline)
        self._playing = False

    def begin(self, episode: SharedEpisode, deadline: Deadline) -> bytes:
        """Start or join the mission and return its first image.

        It waits for the other roles, so all must call it at the same time.
        """
        self._token = f"{episode.experiment}:{self._index}:{episode.number}"
        world_port = 0
        with self._doing("find the world that role 0 starts", deadline):
            find = f"<Find>{self._token}</Find>".encode()
            while self._index and not (world_port := self._ask_number(self._head, deadline, find)):
                self._pause(deadline)
        request = self._mission_init(episode, world_port), f"{self._token}:{episode.role_count}"
        task = "accept the mission (it is busy, or its log says why the XML is not valid)"
        with self._doing(task, deadline):
            while True:
                accepted, _ = self._ask(self._address, deadline, *map(str.encode, request), count=2)
                if NUMBER.unpack(accepted)[0]:
                    break
                self._pause(deadline)
        self._playing, self._reward = True, 0.0
        self._turn_key = _NO_TURN if self._role.turn_based else b""
        with self._doing("send a first image", deadline):
            while True:
                image, done = self._ask(self._address, deadline, b"<Peek/>", count=2)
                if image:
                    return image
                if any(done):  # all that Malmo says of a mission that cannot start
                    self._playing = False
                    raise ConnectionError(
                        "the mission ended before it began; its log says why, such as a world "
                        "that cannot be made or joined, or a handler that cannot be built"
                    )
                self._pause(deadline)

    def first_info(self, deadline: Deadline) -> bytes:
        """Take the first info with an empty command, before a later one replaces it.

        Empty if it is this role's turn, since then only a real command is taken.
        """
        with self._doing("send a first info", deadline):
            while True:
                _, done, _, info, key = self._offer("", b"", deadline)
                if info or done or key:
                    return info
                self._pause(deadline)

    def step(self, command: str, deadline: Deadline) -> StepResult:
        """Offer `command` until it is taken or the mission is over."""
        waiting_for = "give this role its turn" if self._role.turn_based else "take a command"
        with self._doing(waiting_for, deadline):
            while True:
                image, done, taken, info, key = self._offer(command, self._turn_key, deadline)
                is_new_key = bool(key) and key != self._turn_key
                self._turn_key = key or self._turn_key
                if done or taken:
                    self._playing = not done
                    reward, self._reward = self._reward, 0.0
                    return StepResult(image, reward, done, info)
                if not is_new_key:
                    self._pause(deadline)

    def interrupt(self) -> None:
        """Make a call on another thread fail now, and all later ones too."""
        self._interrupted.set()
        for connection in list(self._connections.values()):
            connection.interrupt()

    def disconnect(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    @contextlib.contextmanager
    def _doing(self, task: str, deadline: Deadline) -> Iterator[None]:
        who = f"Minecraft at {self._address} (role {self._index}, {self._role.name})"
        try:
            yield
        except TimeoutError:
            raise GameFault(f"{who} did not {task} within {deadline}") from None
        except (OSError, struct.error) as error:
            raise GameFault(f"{who} did not {task}: {error}") from None

    def _ask(
        self, target: Address, deadline: Deadline, *frames: bytes, count: int = 1
    ) -> list[bytes]:
        if target not in self._connections and not self._interrupted.is_set():
            self._connections[target] = Connection.open(target, deadline)
        if self._interrupted.is_set():
            raise InterruptedError("the call was abandoned")
        connection = self._connections[target]
        connection.send(*frames, deadline=deadline)
        return [connection.receive(deadline) for _ in range(count)]

    def _offer(
        self, command: str, turn_key: bytes, deadline: Deadline
    ) -> tuple[bytes, bool, bool, bytes, bytes]:
        """The image, whether it is over, whether the command was taken, the info and the key."""
        request = f"<Step0>{command}</Step0 >".encode()
        image, result, info, key = self._ask(self._address, deadline, request, turn_key, count=4)
        reward, done, taken = STEP_RESULT.unpack(result)
        self._reward += reward
        return image, done, taken, info, key

    def _ask_number(self, target: Address, deadline: Deadline, request: bytes) -> int:
        return int(NUMBER.unpack(self._ask(target, deadline, request)[0])[0])

    def _pause(self, deadline: Deadline) -> None:
        if not deadline.pause(self._interrupted.wait):
            raise TimeoutError

    def _mission_init(self, episode: SharedEpisode, world_port: int) -> str:
        host = quoteattr(self._head.host)
        world = f'<MinecraftServerConnection address={host} port="{world_port}"/>'
        return (
            f'<MissionInit xmlns="{NAMESPACE}" SchemaVersion="" PlatformVersion="{VERSION}">'
            f"{episode.mission_xml}<ExperimentUID>{escape(episode.experiment)}</ExperimentUID>"
            f"{world if self._index else ''}<ClientRole>{self._index}</ClientRole>"
            f"<ClientAgentConnection>{_UNUSED_SETTINGS}</ClientAgentConnection></MissionInit>"
        )

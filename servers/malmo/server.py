"""A mock Minecraft that speaks MalmoEnv: `python -m vecenv.servers.malmo -port P`.

Run one for each role. As with the game, role 0's instance hosts the world on a second port, and
the others join it on the port in their MissionInit. Everything listens on loopback only.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import socket
import threading
from collections.abc import Callable
from typing import Any

from vecenv.errors import ConfigError
from vecenv.games.common.deadline import Deadline
from vecenv.games.common.endpoints import LOOPBACK, Address
from vecenv.games.malmo.document import Document
from vecenv.games.malmo.mission import ends_together, read_roles
from vecenv.games.malmo.wire import HELLO, NUMBER, STEP_RESULT, Connection

from ..command_line import parse_port
from .world import WAIT_S, Answer, World

_STEP = re.compile(r"<Step([0-3])>(.*)</Step\1 >", re.DOTALL)
_WITH_TOKEN = re.compile(r"<(Find|Init|Close|Exit)>(.*)</\1>", re.DOTALL)
_WORLD_CALLS = ("join", "peek", "step", "quit")


def _log_state(state: str) -> None:
    print(f"CLIENT enter state: {state}", flush=True)


class _Player:
    """An instance's link to the world that its role plays in.

    As in Malmo, a world that cannot be joined or is lost is a finished one to all but the log.
    """

    def __init__(self, address: Address, world_id: str, role: int) -> None:
        self._seat = [world_id, role]
        self._lock = threading.Lock()
        self._link: Connection | None = None
        self._running = False
        try:
            self._link = Connection.open(address, Deadline(WAIT_S, "joining"))
        except OSError:
            _log_state("ERROR_CANNOT_CONNECT_TO_SERVER")
        else:
            self._running = True
            _log_state("RUNNING")

    def ask(self, call: str, *arguments: Any) -> Answer:
        with self._lock:
            if self._link is None:
                return Answer(done=True)
            try:
                self._link.send(json.dumps([*self._seat, call, *arguments]).encode())
                answer = Answer(self._link.receive(), *json.loads(self._link.receive()))
                ending = "MISSION_ENDED"
            except OSError:
                self._hang_up()
                answer, ending = Answer(done=True), "ERROR_LOST_NETWORK_CONNECTION"
            if answer.done and self._running:
                self._running = False
                _log_state(ending)
            return answer

    def leave(self) -> None:
        self.ask("quit")
        with self._lock:
            self._hang_up()

    def _hang_up(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None


class Instance:
    """One Minecraft. It serves on threads from construction until `close`."""

    def __init__(self, port: int = 0) -> None:
        self.exited = threading.Event()
        self._changed = threading.Condition()
        self._tokens: set[str] = set()
        self._worlds: dict[str, World] = {}
        self._player: _Player | None = None
        self._connections: set[Connection] = set()
        self._listeners: list[socket.socket] = []
        self.port = self._listen(port, self._serve_client)
        self._world_port = self._listen(0, self._serve_player)

    def close(self) -> None:
        for listener in self._listeners:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        for connection in list(self._connections):
            connection.interrupt()
        self.exited.set()

    def _listen(self, port: int, serve: Callable[[Connection], None]) -> int:
        listener = socket.create_server((LOOPBACK, port))
        self._listeners.append(listener)

        def converse(sock: socket.socket) -> None:
            with sock, contextlib.suppress(OSError):
                connection = Connection(sock)
                self._connections.add(connection)
                try:
                    if connection.receive() != HELLO:
                        raise ValueError(f"a connection must begin with {HELLO.decode()}")
                    serve(connection)
                except ValueError as error:
                    print(f"dropped a connection: {error}", flush=True)
                finally:
                    self._connections.discard(connection)

        def accept() -> None:
            with contextlib.suppress(OSError):
                while True:
                    threading.Thread(
                        target=converse, args=listener.accept()[:1], daemon=True
                    ).start()

        threading.Thread(target=accept, daemon=True).start()
        return int(listener.getsockname()[1])

    def _serve_player(self, link: Connection) -> None:
        world = role = None
        try:
            while True:
                world_id, role, call, *arguments = json.loads(link.receive())
                world = world or self._worlds.get(world_id)
                if world is None or call not in _WORLD_CALLS:
                    return
                answer = getattr(world, call)(role, *arguments)
                link.send(answer.image, json.dumps(answer[1:]).encode())
        finally:
            if world is not None and role is not None:
                world.quit(role)

    def _serve_client(self, client: Connection) -> None:
        own_player = None
        try:
            while True:
                request = client.receive().decode()
                if request.startswith("<MissionInit"):
                    accepted = self._start_mission(request, client.receive().decode())
                    own_player = self._player if accepted else own_player
                    client.send(NUMBER.pack(accepted), b"")
                elif step := _STEP.fullmatch(request):
                    self._step(client, int(step[1]), step[2])
                elif request == "<Peek/>":
                    answer = self._ask("peek")
                    client.send(answer.image, bytes([answer.done]))
                elif request == "<Quit/>":
                    client.send(NUMBER.pack(self._ask("quit").done))
                elif request == "<Status/>":
                    client.send(b"{}")
                elif call := _WITH_TOKEN.fullmatch(request):
                    client.send(NUMBER.pack(self._use_token(call[1], call[2])))
                    if call[1] == "Exit":
                        self.close()
                else:
                    raise ValueError(f"unknown request {request[:60]!r}")
        finally:
            if own_player is not None:
                own_player.leave()

    def _ask(self, call: str, *arguments: Any) -> Answer:
        return Answer() if self._player is None else self._player.ask(call, *arguments)

    def _step(self, client: Connection, form: int, commands: str) -> None:
        has_key, has_info = form < 2, form in (0, 2)
        answer = self._ask("step", commands, client.receive().decode() if has_key else "")
        frames = [answer.image, STEP_RESULT.pack(answer.reward, answer.done, answer.taken)]
        frames += [answer.info.encode()] if has_info else []
        frames += [answer.turn_key.encode()] if has_key else []
        client.send(*frames)

    def _use_token(self, verb: str, token: str) -> int:
        with self._changed:
            if verb == "Init":
                self._tokens.clear()
            elif verb == "Close":
                self._tokens.discard(token)
            elif verb == "Find":
                experiment, role, episode = token.split(":")
                self._tokens.discard(f"{experiment}:{role}:{int(episode) - 1}")
                self._changed.notify_all()
                found = self._changed.wait_for(lambda: token in self._tokens, WAIT_S)
                return self._world_port if found else 0
            self._changed.notify_all()
            return 1

    def _start_mission(self, xml: str, token: str) -> bool:
        experiment, role, episode, count = token.split(":")
        own_token = f"{experiment}:{role}:{episode}"
        with self._changed:
            self._tokens.discard(f"{experiment}:{role}:{int(episode) - 1}")
            is_started = role == "0" and own_token in self._tokens
        if not is_started:
            if any(world.is_in_use for world in self._worlds.values()):
                return False
            if self._player is not None:
                if not self._player.ask("peek", 0).done:
                    return False
                self._player.leave()
            try:
                self._enter(Document(xml.encode(), "MissionInit"), experiment, int(role), episode)
            except ConfigError as error:
                print(f"refused the mission: {error}", flush=True)
                return False
        # Role 0 is held back until the others have come asking for this episode.
        stale = {f"{experiment}:{other}:{int(episode) - 1}" for other in range(1, int(count))}
        with self._changed:
            return role != "0" or self._changed.wait_for(lambda: not stale & self._tokens, WAIT_S)

    def _enter(self, document: Document, experiment: str, role: int, episode: str) -> None:
        init, world_id = document.root, f"{experiment}:{episode}"
        mission, server = init.find("Mission"), init.find("MinecraftServerConnection")
        agreed = (init.findtext("ExperimentUID"), init.findtext("ClientRole"))
        if mission is None or agreed != (experiment, str(role)) or (role and server is None):
            raise document.error(init, "it lacks a part, or disagrees with its token")
        roles = read_roles(document, mission)
        if not 0 <= role < len(roles):
            raise document.error(mission, f"it has no role {role}")
        port = int(server.get("port", 0)) if role and server is not None else self._world_port
        if role == 0:
            seeds = [given for element in mission.iter() if (given := element.get("seed"))]
            for world in self._worlds.values():
                world.end()
            seed = " ".join(seeds) or episode
            self._worlds = {world_id: World(roles, seed, ends_together=ends_together(mission))}
        self._player = _Player(Address(LOOPBACK, port), world_id, role)
        self._player.ask("join")
        if role == 0:
            with self._changed:
                self._tokens |= {f"{experiment}:{each}:{episode}" for each in range(len(roles))}
                self._changed.notify_all()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m vecenv.servers.malmo")
    parser.add_argument("-env", action="store_true", help="accepted and ignored")
    parser.add_argument("-scorepolicy", help="accepted and ignored")
    port = parse_port(parser, "-port", "--port")
    try:
        instance = Instance(port)
    except OSError as error:
        parser.exit(1, f"cannot listen on port {port}: {error.strerror}\n")
    print(f"***** Start MalmoEnvServer on port {instance.port}")
    _log_state("DORMANT")
    with contextlib.suppress(KeyboardInterrupt):
        instance.exited.wait()

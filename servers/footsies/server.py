"""A mock Footsies: `python -m vecenv.servers.footsies --port P`.

It serves the game's own gRPC service on loopback, and takes the flags of both builds.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from vecenv.games.common.endpoints import LOOPBACK
from vecenv.games.footsies.encoder import Encoder
from vecenv.games.footsies.wire import SCHEMA, SERVICE

from ..command_line import parse_port
from .fight import Fight

_MAX_FRAMES = 100_000


class Service:
    """The calls of one game, which must come one at a time.

    With no round on, it answers OK with an empty state, as the game does.
    """

    def __init__(self) -> None:
        self._fight: Fight | None = None

    def functions(self) -> dict[str, Callable[[Any, Any], Any]]:
        return {
            "StartGame": self.start_game,
            "ResetGame": self.reset_game,
            "IsReady": self.is_ready,
            "StepNFrames": self.step_n_frames,
            "GetState": self.get_state,
            "GetEncodedState": self.get_encoded_state,
        }

    def start_game(self, request: Any, context: Any) -> Any:
        self._fight = self._fight or Fight()
        return SCHEMA["Empty"]()

    def reset_game(self, request: Any, context: Any) -> Any:
        self._fight = None
        return SCHEMA["Empty"]()

    def is_ready(self, request: Any, context: Any) -> Any:
        return SCHEMA["BoolValue"](value=self._fight is not None)

    def step_n_frames(self, request: Any, context: Any) -> Any:
        inputs = (request.p1_action, request.p2_action)
        if not (all(0 <= bits < 8 for bits in inputs) and 0 <= request.nFrames <= _MAX_FRAMES):
            context.abort(
                grpc.StatusCode.INVALID_ARGUMENT,
                f"got inputs {inputs} for {request.nFrames} frames; "
                f"inputs go from 0 to 7, and frames from 0 to {_MAX_FRAMES}",
            )
        for _ in range(request.nFrames):
            if self._fight is None or self._fight.over:
                break
            self._fight.advance(*inputs)
        return self.get_state(request, context)

    def get_state(self, request: Any, context: Any) -> Any:
        return SCHEMA["GameState"](**(self._fight.describe() if self._fight else {}))

    def get_encoded_state(self, request: Any, context: Any) -> Any:
        if self._fight is None:
            return SCHEMA["EncodedGameState"]()
        first, second = Encoder(0).encode(self.get_state(request, context))[0].tolist()
        return SCHEMA["EncodedGameState"](player1_encoding=first, player2_encoding=second)


def serve(service: Service, port: int = 0) -> tuple[Any, int]:
    """Start serving on a thread. Returns the `grpc.Server` and its port."""
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)])
    server.add_generic_rpc_handlers([SCHEMA.handler(SERVICE, service.functions())])
    port = server.add_insecure_port(f"{LOOPBACK}:{port}")
    server.start()
    return server, port


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m vecenv.servers.footsies")
    for flag in ("-batchmode", "-nographics", "--grpc"):
        parser.add_argument(flag, action="store_true", help="accepted and ignored")
    wanted = parse_port(parser, "--port")
    try:
        server, port = serve(Service(), wanted)
    except RuntimeError:
        parser.exit(1, f"cannot listen on port {wanted}; choose a free one, or 0 for any\n")
    print(f"mock Footsies is listening on port {port}", flush=True)
    try:
        server.wait_for_termination()
    except KeyboardInterrupt:
        server.stop(None)

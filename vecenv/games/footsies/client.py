"""Calls to one Footsies server, each with a deadline."""

from __future__ import annotations

from typing import Any

import grpc

from vecenv.errors import ConfigError, GameFault
from vecenv.games.common.deadline import Deadline
from vecenv.games.common.endpoints import Address
from vecenv.games.footsies.wire import SCHEMA, SERVICE

_CHANNEL_OPTIONS = (
    # A game is on this machine or next to it, so http_proxy is never meant for it.
    ("grpc.enable_http_proxy", 0),
    # Otherwise a new channel inherits the reconnection delay of a dead game on the same port.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)
_EMPTY = SCHEMA["Empty"]()
_EMPTY_STATE = "an empty state (it has no battle scene)"


class Client:
    """Every method raises `GameFault` if the server is gone, silent, failing or has no round."""

    def __init__(self, address: Address, call_timeout_s: float) -> None:
        self._address = address
        self._call_timeout_s = call_timeout_s
        self._channel = grpc.insecure_channel(str(address), _CHANNEL_OPTIONS)
        self._methods = SCHEMA.stub(SERVICE, self._channel)
        self._frame = 0  # after the latest step of this round

    def start(self, deadline: Deadline) -> None:
        """Leave the title screen, waiting for a server that is still coming up."""
        self._call("StartGame", deadline=deadline, wait_for_ready=True)
        self._await_ready(deadline)

    def reset(self) -> Any:
        """Begin a round, and return its first `GameState`."""
        self._call("ResetGame")
        self._call("StartGame")
        deadline = Deadline(self._call_timeout_s, "call_timeout_s")
        self._await_ready(deadline)
        while True:  # the game may load its scene after it has answered
            state = self._call("GetState")
            is_old = state.player1.is_dead or state.player2.is_dead
            is_old |= 0 < state.frame_count == self._frame
            if not (is_old or _is_empty(state)):
                self._frame = 0
                return state
            if not deadline.pause():
                shown = "the last round" if is_old else _EMPTY_STATE
                raise GameFault(f"Footsies at {self._address} shows {shown} after {deadline}")

    def step(self, p1_bits: int, p2_bits: int, frames: int) -> Any:
        request = SCHEMA["StepInput"](p1_action=p1_bits, p2_action=p2_bits, nFrames=frames)
        state = self._call("StepNFrames", request)
        if _is_empty(state):
            raise GameFault(f"Footsies at {self._address} answered a step with {_EMPTY_STATE}")
        # A round's count begins at -1, after an intro in which it is 0.
        if self._frame > max(state.frame_count, 0):
            raise GameFault(
                f"Footsies at {self._address} went back from frame {self._frame} to "
                f"{state.frame_count}; check that no other client is playing it"
            )
        self._frame = state.frame_count
        return state

    def close(self) -> None:
        self._channel.close()

    def _await_ready(self, deadline: Deadline) -> None:
        while not self._call("IsReady", deadline=deadline).value:
            if not deadline.pause():
                raise GameFault(f"Footsies at {self._address} was not ready within {deadline}")

    def _call(
        self,
        method: str,
        request: Any = _EMPTY,
        *,
        deadline: Deadline | None = None,
        wait_for_ready: bool = False,
    ) -> Any:
        deadline = deadline or Deadline(self._call_timeout_s, "call_timeout_s")
        try:
            return self._methods[method](
                request, timeout=deadline.left_s(), wait_for_ready=wait_for_ready
            )
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
        if code is grpc.StatusCode.UNIMPLEMENTED:
            raise ConfigError(
                f"the gRPC server at {self._address} has no {SERVICE}/{method}; "
                "check that the address or the binary is Footsies"
            )
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            hint = "; check that it is running there" if wait_for_ready else ""
            raise GameFault(
                f"Footsies at {self._address} did not answer {method} within {deadline}{hint}"
            )
        raise GameFault(f"Footsies at {self._address} failed {method}: {code.name}, {details}")


def _is_empty(state: Any) -> bool:
    return not (state.player1.ListFields() and state.player2.ListFields())

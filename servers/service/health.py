"""gRPC's standard health checks.

grpcio-health-checking holds generated code, which needs a protobuf newer than SMAC allows.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

from vecenv.values.protobuf import Schema

HEALTH_SERVICE = "grpc.health.v1.Health"
HEALTH_SCHEMA = Schema(Path(__file__).with_name("health.binpb"))
# A watch needs no token and holds a thread, so there must be too few to crowd clients out.
MOST_WATCHES = 16


class Health:
    """Reports the server and `service` as serving, until `stopping` is set."""

    def __init__(self, service: str, stopping: threading.Event) -> None:
        self._known = ("", service)
        self._stopping = stopping
        self._watches = threading.Semaphore(MOST_WATCHES)
        self.handler = HEALTH_SCHEMA.handler("Health", {"Check": self._check, "Watch": self._watch})

    def _state(self, service: str) -> Any:
        state = "NOT_SERVING" if self._stopping.is_set() else "SERVING"
        state = state if service in self._known else "SERVICE_UNKNOWN"
        return HEALTH_SCHEMA["HealthCheckResponse"](status=state)

    def _check(self, request: Any, context: Any) -> Any:
        if request.service not in self._known:
            context.abort(grpc.StatusCode.NOT_FOUND, f"ask about one of {self._known}")
        return self._state(request.service)

    def _watch(self, request: Any, context: Any) -> Iterator[Any]:
        if not self._watches.acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many watches; use Check")
        if not context.add_callback(self._watches.release):
            self._watches.release()
        yield (first := self._state(request.service))
        while context.is_active() and not self._stopping.wait(0.5):
            pass
        if (last := self._state(request.service)) != first:
            yield last

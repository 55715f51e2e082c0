"""gRPC's standard health checks and reflection.

The packages that offer them hold generated code, which needs a protobuf newer than SMAC allows.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import grpc

from vecenv.core.protobuf import Field, Method, Schema

HEALTH_SERVICE = "grpc.health.v1.Health"
_STATES = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"]
_HEALTH = Schema(
    "grpc/health/v1/health.proto",
    package="grpc.health.v1",
    messages={
        "HealthCheckRequest": [Field(1, "service", "string")],
        "HealthCheckResponse": [Field(1, "status", "HealthCheckResponse.ServingStatus")],
    },
    enums={"HealthCheckResponse.ServingStatus": _STATES},
    services={
        "Health": [
            Method("Check", "HealthCheckRequest", "HealthCheckResponse"),
            Method("Watch", "HealthCheckRequest", "HealthCheckResponse", streams_replies=True),
        ]
    },
)
# A watch needs no token and holds a thread, so there must be too few to crowd clients out.
MOST_WATCHES = 16


class Health:
    def __init__(self, service: str, stopping: threading.Event) -> None:
        self._known = ("", service)
        self._stopping = stopping
        self._watches = threading.Semaphore(MOST_WATCHES)
        self.handler = _HEALTH.handler("Health", {"Check": self._check, "Watch": self._watch})

    def _state(self, service: str) -> Any:
        state = "NOT_SERVING" if self._stopping.is_set() else "SERVING"
        state = state if service in self._known else "SERVICE_UNKNOWN"
        return _HEALTH["HealthCheckResponse"](status=_STATES.index(state))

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


def _reflection_schema(version: str) -> Schema:
    ask, tell = {"oneof": "message_request"}, {"oneof": "message_response"}

    def fields(first: int, kind: dict[str, Any], **types: str) -> list[Field]:
        return [Field(n, name, t, **kind) for n, (name, t) in enumerate(types.items(), first)]

    request, response = "ServerReflectionRequest", "ServerReflectionResponse"
    info = Method(
        "ServerReflectionInfo", request, response, streams_requests=True, streams_replies=True
    )
    return Schema(
        f"grpc/reflection/{version}/reflection.proto",
        package=f"grpc.reflection.{version}",
        messages={
            request: [
                Field(1, "host", "string"),
                *fields(3, ask, file_by_filename="string", file_containing_symbol="string"),
                *fields(5, ask, file_containing_extension="ExtensionRequest"),
                *fields(6, ask, all_extension_numbers_of_type="string", list_services="string"),
            ],
            "ExtensionRequest": fields(1, {}, containing_type="string", extension_number="int32"),
            response: [
                *fields(1, {}, valid_host="string", original_request=request),
                *fields(4, tell, file_descriptor_response="FileDescriptorResponse"),
                *fields(5, tell, all_extension_numbers_response="ExtensionNumberResponse"),
                *fields(6, tell, list_services_response="ListServiceResponse"),
                *fields(7, tell, error_response="ErrorResponse"),
            ],
            "FileDescriptorResponse": [Field(1, "file_descriptor_proto", "bytes", repeated=True)],
            "ExtensionNumberResponse": [
                Field(1, "base_type_name", "string"),
                Field(2, "extension_number", "int32", repeated=True),
            ],
            "ListServiceResponse": [Field(1, "service", "ServiceResponse", repeated=True)],
            "ServiceResponse": [Field(1, "name", "string")],
            "ErrorResponse": fields(1, {}, error_code="int32", error_message="string"),
        },
        services={"ServerReflection": [info]},
    )


def reflection_handlers(ours: Schema) -> list[Any]:
    """Both versions of the service: tools differ in which they ask for."""
    versions = [_reflection_schema(version) for version in ("v1", "v1alpha")]
    files = [schema.file for schema in (ours, _HEALTH, *versions)]
    return [
        schema.handler("ServerReflection", {"ServerReflectionInfo": _Mirror(schema, files).answer})
        for schema in versions
    ]


class _Mirror:
    def __init__(self, schema: Schema, files: Sequence[Any]) -> None:
        self._response = schema["ServerReflectionResponse"]
        self._services = [f"{file.package}.{s.name}" for file in files for s in file.service]
        self._by_name = {file.name: file for file in files}
        self._by_symbol = {
            symbol: file for file in files for symbol in _symbols(file.package, file)
        }

    def answer(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
        for request in requests:
            found = self._look_up(request)
            yield self._response(valid_host=request.host, original_request=request, **found)

    def _look_up(self, request: Any) -> dict[str, Any]:
        kind = request.WhichOneof("message_request")
        if kind == "list_services":
            return {"list_services_response": {"service": [{"name": n} for n in self._services]}}
        if (extended := request.all_extension_numbers_of_type) in self._by_symbol:
            return {"all_extension_numbers_response": {"base_type_name": extended}}
        file = self._by_name.get(request.file_by_filename)
        file = file or self._by_symbol.get(request.file_containing_symbol)
        if file is not None:
            descriptors = [file.SerializeToString()]
            return {"file_descriptor_response": {"file_descriptor_proto": descriptors}}
        code = grpc.StatusCode.NOT_FOUND.value[0]
        return {"error_response": {"error_code": code, "error_message": "not found"}}


def _symbols(prefix: str, declaration: Any) -> Iterator[str]:
    for kind in ("message_type", "nested_type", "enum_type", "field", "service", "method"):
        for inner in getattr(declaration, kind, ()):
            yield f"{prefix}.{inner.name}"
            yield from _symbols(f"{prefix}.{inner.name}", inner)

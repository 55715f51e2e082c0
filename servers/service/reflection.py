"""gRPC's standard reflection, by which tools learn the server's services.

grpcio-reflection holds generated code, which needs a protobuf newer than SMAC allows.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import grpc

from vecenv.values.protobuf import Schema

# Tools differ in which they ask for.
_VERSIONS = [Schema(Path(__file__).with_name(f"reflection_{v}.binpb")) for v in ("v1", "v1alpha")]


def reflection_handlers(*served: Schema) -> list[Any]:
    """A handler for each version of the service. They describe `served` and themselves."""
    files = [_without_json_names(schema.file) for schema in (*served, *_VERSIONS)]
    return [
        schema.handler("ServerReflection", {"ServerReflectionInfo": _Mirror(schema, files).answer})
        for schema in _VERSIONS
    ]


def _without_json_names(file: Any) -> Any:
    """A descriptor set spells out each field's default JSON name, which clients can derive."""
    file = copy.deepcopy(file)
    for message in file.message_type:
        for field in message.field:
            field.ClearField("json_name")
    return file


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

"""Protobuf messages and gRPC method tables from a descriptor set, without generated code.

Generated modules are tied to a range of protobuf versions, and they put their names in the one
default pool, where two descriptions of the same service collide. Each `Schema` has its own pool.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


class Schema:
    """One .proto file without imports, from the .binpb that `make protos` compiles it to.

    `schema["Name"]` is the class of a top-level message, and `file` the `FileDescriptorProto`.
    """

    def __init__(self, descriptor_set: Path) -> None:
        (self.file,) = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set.read_bytes()).file
        self._prefix = f"{self.file.package}." if self.file.package else ""
        self._methods = {service.name: service.method for service in self.file.service}
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(self.file.SerializeToString())
        # GetMessageClass came with protobuf 4.22, and GetPrototype left with 6.
        factories: Any = message_factory
        build = getattr(factories, "GetMessageClass", None)
        build = build or factories.MessageFactory(pool).GetPrototype
        self._classes = {
            message.name: build(pool.FindMessageTypeByName(self._prefix + message.name))
            for message in self.file.message_type
        }

    def __getitem__(self, name: str) -> Any:
        return self._classes[name]

    def stub(self, service: str, channel: Any) -> dict[str, Any]:
        """The callables of `service` on a `grpc.Channel`, by method name."""
        return {
            method.name: getattr(channel, _arity(method))(
                f"/{self._prefix}{service}/{method.name}",
                request_serializer=self._class_of(method.input_type).SerializeToString,
                response_deserializer=self._class_of(method.output_type).FromString,
            )
            for method in self._methods[service]
        }

    def handler(self, service: str, functions: Mapping[str, Callable[..., Any]]) -> Any:
        """For `server.add_generic_rpc_handlers`: a `function(request, context)` for each method."""
        import grpc

        handlers = {
            method.name: getattr(grpc, f"{_arity(method)}_rpc_method_handler")(
                functions[method.name],
                request_deserializer=self._class_of(method.input_type).FromString,
                response_serializer=self._class_of(method.output_type).SerializeToString,
            )
            for method in self._methods[service]
        }
        return grpc.method_handlers_generic_handler(self._prefix + service, handlers)

    def _class_of(self, full_name: str) -> Any:
        return self[full_name.removeprefix(f".{self._prefix}")]


def _arity(method: Any) -> str:
    """How gRPC's API names this kind of call, such as `unary_stream`."""
    sides = (method.client_streaming, method.server_streaming)
    return "_".join("stream" if streams else "unary" for streams in sides)

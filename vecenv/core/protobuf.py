"""Builds protobuf messages and gRPC method tables from declarations, without generated code.

Generated modules are tied to a range of protobuf versions, and they put their names in the one
default pool, where two descriptions of the same service collide. Each `Schema` has its own pool.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_FieldProto = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    name.removeprefix("TYPE_").lower(): number
    for name, number in _FieldProto.Type.items()
    if name not in ("TYPE_GROUP", "TYPE_MESSAGE", "TYPE_ENUM")
}


@dataclass(frozen=True)
class Field:
    """A proto3 field. `type` is a scalar's name, or a message's or enum's as the schema has it."""

    number: int
    name: str
    type: str
    _: KW_ONLY
    repeated: bool = False
    oneof: str | None = None


@dataclass(frozen=True)
class Method:
    """One call of a service; `request` and `reply` name messages."""

    name: str
    request: str
    reply: str
    _: KW_ONLY
    streams_requests: bool = False
    streams_replies: bool = False

    @property
    def arity(self) -> str:
        """How gRPC's API names this kind of call, such as `unary_stream`."""
        sides = (self.streams_requests, self.streams_replies)
        return "_".join("stream" if streams else "unary" for streams in sides)


class Schema:
    """One proto3 file. `schema["Name"]` is a message class.

    A nested message or enum is named `Outer.Inner`. An enum's values are numbered in order.
    """

    def __init__(
        self,
        file_name: str,
        *,
        package: str = "",
        messages: Mapping[str, Sequence[Field]],
        enums: Mapping[str, Sequence[str]] | None = None,
        services: Mapping[str, Sequence[Method]] | None = None,
    ) -> None:
        self._prefix = f"{package}." if package else ""
        self._services = dict(services or {})
        self.file = descriptor_pb2.FileDescriptorProto(name=file_name, syntax="proto3")
        if package:
            self.file.package = package
        self._declare_types(messages, enums or {})
        self._declare_services()
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(self.file.SerializeToString())
        # GetMessageClass came with protobuf 4.22, and GetPrototype left with 6.
        factories: Any = message_factory
        build = getattr(factories, "GetMessageClass", None)
        build = build or factories.MessageFactory(pool).GetPrototype
        self._classes = {
            name: build(pool.FindMessageTypeByName(self._prefix + name)) for name in messages
        }

    def __getitem__(self, name: str) -> Any:
        return self._classes[name]

    def stub(self, service: str, channel: Any) -> dict[str, Any]:
        """The callables of `service` on a `grpc.Channel`, by method name."""
        return {
            method.name: getattr(channel, method.arity)(
                f"/{self._prefix}{service}/{method.name}",
                request_serializer=self[method.request].SerializeToString,
                response_deserializer=self[method.reply].FromString,
            )
            for method in self._services[service]
        }

    def handler(self, service: str, functions: Mapping[str, Callable[..., Any]]) -> Any:
        """For `server.add_generic_rpc_handlers`: a `function(request, context)` for each method."""
        import grpc

        handlers = {
            method.name: getattr(grpc, f"{method.arity}_rpc_method_handler")(
                functions[method.name],
                request_deserializer=self[method.request].FromString,
                response_serializer=self[method.reply].SerializeToString,
            )
            for method in self._services[service]
        }
        return grpc.method_handlers_generic_handler(self._prefix + service, handlers)

    def _declare_types(
        self, messages: Mapping[str, Sequence[Field]], enums: Mapping[str, Sequence[str]]
    ) -> None:
        declared: dict[str, Any] = {}
        for name in sorted(messages, key=lambda name: name.count(".")):
            outer, _, inner = name.rpartition(".")
            siblings = declared[outer].nested_type if outer else self.file.message_type
            declared[name] = siblings.add(name=inner)
        for name, values in enums.items():
            outer, _, inner = name.rpartition(".")
            enum = (declared[outer] if outer else self.file).enum_type.add(name=inner)
            for number, value in enumerate(values):
                enum.value.add(name=value, number=number)
        kinds = dict.fromkeys(messages, _FieldProto.TYPE_MESSAGE)
        kinds |= dict.fromkeys(enums, _FieldProto.TYPE_ENUM)
        for name, fields in messages.items():
            oneofs = list(dict.fromkeys(field.oneof for field in fields if field.oneof))
            for oneof in oneofs:
                declared[name].oneof_decl.add(name=oneof)
            for field in fields:
                proto = declared[name].field.add(name=field.name, number=field.number)
                proto.label = proto.LABEL_REPEATED if field.repeated else proto.LABEL_OPTIONAL
                if field.type in _SCALARS:
                    proto.type = _SCALARS[field.type]
                else:
                    proto.type, proto.type_name = kinds[field.type], f".{self._prefix}{field.type}"
                if field.oneof:
                    proto.oneof_index = oneofs.index(field.oneof)

    def _declare_services(self) -> None:
        for name, methods in self._services.items():
            service = self.file.service.add(name=name)
            for method in methods:
                # None leaves a flag unset, as protoc does, so that descriptors compare equal.
                service.method.add(
                    name=method.name,
                    input_type=f".{self._prefix}{method.request}",
                    output_type=f".{self._prefix}{method.reply}",
                    client_streaming=method.streams_requests or None,
                    server_streaming=method.streams_replies or None,
                )

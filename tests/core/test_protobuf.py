from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import descriptor_pool

from vecenv.core.protobuf import Field, Method, Schema


def shop():
    return Schema(
        "shop.proto",
        package="test.shop",
        messages={
            "Order.Line": [Field(1, "count", "int64")],
            "Order": [
                Field(1, "lines", "Order.Line", repeated=True),
                Field(2, "size", "Order.Size"),
                Field(3, "name", "string", oneof="buyer"),
                Field(4, "badge", "bytes", oneof="buyer"),
                Field(5, "price", "double"),
                Field(6, "codes", "int32", repeated=True),
            ],
        },
        enums={"Order.Size": ["SMALL", "LARGE"]},
        services={
            "Shop": [
                Method("Split", "Order", "Order.Line", streams_replies=True),
                Method("Join", "Order.Line", "Order", streams_requests=True),
                Method("Echo", "Order", "Order", streams_requests=True, streams_replies=True),
            ]
        },
    )


def test_messages_have_the_proto3_wire_form():
    order = shop()["Order"](lines=[{"count": 150}], size="LARGE", name="a", price=1, codes=[1, 2])
    assert order.SerializeToString() == bytes.fromhex(
        "0a03089601 1001 1a0161 29000000000000f03f 32020102"
    )
    order.badge = b"\xff"
    assert (order.WhichOneof("buyer"), order.name) == ("badge", "")


def test_schemas_share_no_names():
    assert shop()["Order"] is not shop()["Order"]
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("test.shop.Order")


def test_streaming_methods_are_served_under_the_package_name():
    schema = shop()
    functions = {
        "Split": lambda order, context: iter(order.lines),
        "Join": lambda lines, context: schema["Order"](lines=list(lines)),
        "Echo": lambda orders, context: orders,
    }
    server = grpc.server(ThreadPoolExecutor(4), options=[("grpc.so_reuseport", 0)])
    server.add_generic_rpc_handlers([schema.handler("Shop", functions)])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            stub = schema.stub("Shop", channel)
            order = schema["Order"](lines=[{"count": 1}, {"count": 2}])
            assert stub["Join"](stub["Split"](order)) == order
            assert list(stub["Echo"](iter([order, order]))) == [order, order]
            raw = channel.unary_stream("/test.shop.Shop/Split")(order.SerializeToString())
            assert list(raw) == [b"\x08\x01", b"\x08\x02"]
    finally:
        server.stop(None).wait()

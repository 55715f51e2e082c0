"""Schemas load from descriptor sets, and those that are checked in match their sources."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pool

from vecenv.values.protobuf import Schema

ROOT = Path(__file__).parents[3]
SHOP = """
syntax = "proto3";
package test.shop;

service Shop {
  rpc Split(Order) returns (stream Line);
  rpc Join(stream Line) returns (Order);
  rpc Echo(stream Order) returns (stream Order);
}

message Line { int64 count = 1; }

message Order {
  enum Size { SMALL = 0; LARGE = 1; }
  repeated Line lines = 1;
  Size size = 2;
  oneof buyer { string name = 3; bytes badge = 4; }
  double price = 5;
  repeated int32 codes = 6;
}
"""


def shipped(suffix):
    """The package's files with this suffix, without it."""
    paths = [*ROOT.glob(f"vecenv/**/*{suffix}"), *ROOT.glob(f"servers/**/*{suffix}")]
    return sorted(str(path.relative_to(ROOT).with_suffix("")) for path in paths)


def compiled(source, name, folder):
    output = folder / "compiled.binpb"
    arguments = [f"-I{name}={source}", f"--descriptor_set_out={output}", name]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments], check=True)
    return output


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.proto").write_text(SHOP)
    return compiled(folder / "shop.proto", "shop.proto", folder)


def test_every_source_has_a_descriptor_set_and_the_reverse():
    assert shipped(".proto") == shipped(".binpb") != []


@pytest.mark.parametrize("stem", shipped(".binpb"))
def test_no_descriptor_set_is_stale(stem, tmp_path):
    checked_in = Schema(ROOT / f"{stem}.binpb").file
    fresh = Schema(compiled(ROOT / f"{stem}.proto", checked_in.name, tmp_path)).file
    assert checked_in == fresh, f"{stem}.proto has changed; run `make protos`"


def test_messages_have_the_proto3_wire_form(shop):
    schema = Schema(shop)
    order = schema["Order"](lines=[{"count": 150}], size="LARGE", name="a", price=1, codes=[1, 2])
    assert order.SerializeToString() == bytes.fromhex(
        "0a03089601 1001 1a0161 29000000000000f03f 32020102"
    )
    order.badge = b"\xff"
    assert (order.WhichOneof("buyer"), order.name) == ("badge", "")


def test_schemas_share_no_names(shop):
    assert Schema(shop)["Order"] is not Schema(shop)["Order"]
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("test.shop.Order")


def test_streaming_methods_are_served_under_the_package_name(shop):
    schema = Schema(shop)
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

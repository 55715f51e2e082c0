"""This environment has the oldest versions that vecenv supports; NEWEST has the newest."""

import os
import subprocess
import sys
import urllib.request
from importlib.metadata import version
from pathlib import Path

import pytest
import rollout
from serving import HERE, Server
from test_grpc_codec import (  # noqa: F401 - run here too, on another parser and numpy
    test_a_server_builds_only_what_the_message_holds,
    test_a_value_comes_back_the_same,
    test_fuzz,
)

NEWEST = str(Path(sys.prefix, "newest/bin/python"))
SERVED = (*rollout.GAMES, rollout.DIARY, "--allow-call", "echo")
STANDARD_CLIENTS = """if True:
    import sys, grpc
    from google.protobuf.descriptor_pool import DescriptorPool
    from grpc_health.v1 import health_pb2, health_pb2_grpc
    from grpc_reflection.v1alpha import proto_reflection_descriptor_database as reflection
    channel = grpc.insecure_channel(sys.argv[1])
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    pool = DescriptorPool(reflection.ProtoReflectionDescriptorDatabase(channel))
    methods = pool.FindServiceByName("vecenv.v1.Runner").methods
    print(reply.status == reply.SERVING, *[method.name for method in methods])
"""


def newest(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(HERE)}
    return subprocess.check_output([NEWEST, *arguments], env=environment, text=True).split()


@pytest.fixture(scope="module")
def old_server():
    with Server(*SERVED, "--metrics-port", 0, "--insecure") as server:
        yield server


def test_the_two_environments_are_far_apart():
    names = ["protobuf", "numpy", "gymnasium", "grpcio"]
    assert list(map(version, names)) == ["3.20.3", "1.26.4", "0.28.1", "1.49.1"]
    code = f"from importlib.metadata import version; print(*map(version, {names}))"
    found = [tuple(map(int, text.split(".")[:2])) for text in newest("-c", code)]
    assert all(a >= b for a, b in zip(found, [(7, 0), (2, 0), (1, 4), (1, 80)], strict=True))


def test_an_old_server_serves_a_new_client(old_server):
    newest(rollout.__file__, old_server.address)
    assert "dead" in newest("-m", "vecenv", "status", old_server.address)
    with urllib.request.urlopen(f"http://{old_server.metrics}/metrics") as page:
        assert b'vecenv_steps_total{game="mock:battle"} 120.0' in page.read()


def test_an_old_server_has_health_checks_and_reflection(old_server):
    assert newest("-c", STANDARD_CLIENTS, old_server.address) == ["True", "Play", "Status"]


def test_a_new_server_serves_an_old_client():
    with Server(*SERVED, python=NEWEST) as server:
        rollout.check(server.address)
    assert server.process.returncode == 0

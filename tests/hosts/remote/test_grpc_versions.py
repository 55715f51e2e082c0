"""A client and a server compare their versions when they meet."""

import re

import pytest
from processes import until
from serving import Server

import vecenv

BATTLE, OURS = "mock:battle", "vecenv.hosts.remote.grpc.link.__version__"
MAJOR, MINOR = map(int, vecenv.__version__.split(".")[:2])


@pytest.fixture(scope="module")
def server():
    with Server(BATTLE) as server:
        yield server


@pytest.mark.parametrize("version", [f"{MAJOR}.{MINOR + 1}.0", f"{MAJOR + 1}.{MINOR}.0"])
def test_another_release_is_refused_with_both_versions(server, monkeypatch, caplog, version):
    monkeypatch.setattr(OURS, version)
    message = f"has vecenv {vecenv.__version__}, and this is {version}; install the same release"
    with pytest.raises(vecenv.ServiceError, match=re.escape(message)) as caught:
        vecenv.connect(server.address, BATTLE, 2, workers=2)
    assert str(caught.value).count("has vecenv") == 1 and not caplog.records
    until(lambda: not server.status()["clients"])


def test_the_last_number_may_differ(server, monkeypatch):
    monkeypatch.setattr(OURS, f"{MAJOR}.{MINOR}.99")
    with vecenv.connect(server.address, BATTLE) as envs:
        assert len(envs.reset()) == 1

"""The conformance suite, against a real server."""

import contextlib

import conformance
import pytest
from serving import Server, allow

import vecenv

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    rights = [word for kind in ("call", "get", "set") for word in allow(kind, conformance.METHODS)]
    with Server(*conformance.GAMES, *allow("option", conformance.OPTIONS), *rights) as server:
        yield server


class TestService(conformance.Conformance):
    @pytest.fixture
    def make(self, server, request):
        # Workers are most of the cost, so only the tests that merge their answers get two.
        several = any(word in request.node.name for word in ("first_ready", "recv", "_mode"))
        with contextlib.ExitStack() as runners:
            yield lambda *args, **settings: runners.enter_context(
                vecenv.connect(server.address, *args, workers=1 + several, **settings)
            )


class TestTwoStreams(conformance.Conformance):
    """To the runner, an address that is given twice is two servers."""

    @pytest.fixture
    def make(self, server):
        with contextlib.ExitStack() as runners:
            yield lambda *args, **settings: runners.enter_context(
                vecenv.connect([server.address] * 2, *args, workers=1, **settings)
            )

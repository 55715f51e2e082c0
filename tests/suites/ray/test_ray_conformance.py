"""The conformance suite, with an actor on each of two nodes."""

import contextlib

import conformance
import pytest

import vecenv


class TestRay(conformance.Conformance):
    @pytest.fixture
    def make(self, cluster):
        with contextlib.ExitStack() as runners:
            yield lambda *args, **settings: runners.enter_context(
                vecenv.make(*args, backend="ray", **settings)
            )

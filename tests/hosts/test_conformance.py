import contextlib

import pytest
from conformance import Conformance

import vecenv


class Local(Conformance):
    @pytest.fixture
    def make(self):
        with contextlib.ExitStack() as stack:
            yield lambda *args, **settings: stack.enter_context(
                vecenv.make(*args, **self.settings, **settings)
            )


class TestInProcess(Local):
    settings = {"workers": 0}  # noqa: RUF012


@pytest.mark.slow
class TestWorkers(Local):
    settings = {"workers": 2}  # noqa: RUF012

import pytest

import vecenv


@pytest.fixture
def in_process(monkeypatch):
    """Hosts the examiner here, which spares a worker's start for each harmless game."""

    def make(*arguments, **settings):
        return vecenv.make(*arguments, **{**settings, "workers": 0})

    monkeypatch.setattr("vecenv.checking.make", make)
    monkeypatch.setattr("vecenv.checking.replays.make", make)

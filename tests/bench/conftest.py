import pytest

import vecenv


@pytest.fixture
def forked_workers(monkeypatch):
    """Standbys need many, and these start sooner."""
    monkeypatch.setitem(vecenv.make.__kwdefaults__, "start_method", "fork")

import socket
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[3] / "examples"))


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Both programs listen on all interfaces, and ViZDoom writes to the working folder."""
    if [name for _, name in socket.if_nameindex() if name != "lo"]:
        pytest.exit("this suite needs a network with only loopback; use tests/suites/run", 2)
    monkeypatch.chdir(tmp_path)

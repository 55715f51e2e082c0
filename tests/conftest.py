import os
import signal

import pytest

# Many tests fork. gRPC's handlers for that can hang a child while another test's channel is open.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# A shell starts background jobs with SIGINT ignored, and children inherit that. Many tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["linux", "portable"])
def mode(request, monkeypatch, tmp_path):
    monkeypatch.setenv("VECENV_PORTABLE", "1" if request.param == "portable" else "0")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    return request.param

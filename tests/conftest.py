import os
import re
import signal
import sys

import pytest

from vecenv.table import blocks

# Or else the tests' small batches would never be lent blocks. Plain copies are tested all the same,
# since steps of subsets, standbys and callers who keep their batches get those.
blocks.SMALLEST_BYTES = 0

# Many tests fork. gRPC's handlers for that can hang a child while another test's channel is open.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# A shell starts background jobs with SIGINT ignored, and children inherit that. Many tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# These read /proc, or use CPU affinity, memfd, namespaces or a subreaper.
LINUX_ONLY = re.compile(
    r"[\[-]linux[\]-]|test_odd_hosts|test_cgroup_quotas|affinity_mask|stray_descriptor"
    r"|ports_are_not_ephemeral|shared_memory_leaks|small_dev_shm"
)


def pytest_collection_modifyitems(items):
    for item in items:
        if sys.platform != "linux" and LINUX_ONLY.search(item.nodeid):
            item.add_marker(pytest.mark.skip(reason="needs Linux"))


@pytest.fixture(params=["linux", "portable"])
def mode(request, monkeypatch, tmp_path):
    monkeypatch.setenv("VECENV_PORTABLE", "1" if request.param == "portable" else "0")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    return request.param

"""A real Ray cluster of several nodes on this machine."""

import contextlib
import os
import tempfile
from unittest import mock

import psutil


def only_loopback():
    return [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]


def node(name, cpus=1):
    return {
        "num_cpus": cpus,
        "resources": {name: 100},
        "node_ip_address": "127.0.0.1",
        "object_store_memory": 100 * 2**20,
    }


@contextlib.contextmanager
def cluster(game_folder, head=(), second=()):
    """Two nodes, by default with a CPU each. Gives the cluster, and joins it."""
    if not only_loopback():
        raise RuntimeError(
            "Ray reaches outward: run this in a network namespace with only loopback"
        )
    paths = str(game_folder), os.environ.get("PYTHONPATH")
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        settings = {
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
        with mock.patch.dict(os.environ, settings):
            import ray
            from ray.cluster_utils import Cluster

            nodes = Cluster()
            try:
                nodes.add_node(**node("head") | dict(head), include_dashboard=False)
                nodes.add_node(**node("second") | dict(second))
                nodes.wait_for_nodes()
                ray.init(address=nodes.address)
                yield nodes
            finally:
                ray.shutdown()
                nodes.shutdown()

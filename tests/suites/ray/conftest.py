from pathlib import Path

import local_cluster
import pytest


@pytest.fixture(scope="module")
def cluster():
    with local_cluster.cluster(Path(__file__).parents[2] / "support") as nodes:
        yield nodes

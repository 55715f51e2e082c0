import os

import pytest

from vecenv.hosts.cpus import usable_cpus


@pytest.mark.parametrize("controllers", ["cpu,cpuacct", "cpuacct,cpu"])
@pytest.mark.parametrize("group", ["job", ""])  # a container sees its own group at the top
def test_a_version_1_quota_is_found_without_a_link_named_cpu(
    tmp_path, monkeypatch, controllers, group
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    folder = tmp_path / "sys/fs/cgroup/cpu,cpuacct" / group
    folder.mkdir(parents=True)
    (folder / "cpu.cfs_quota_us").write_text("300\n")
    (folder / "cpu.cfs_period_us").write_text("100\n")
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"3:{controllers}:/job\n")
    assert usable_cpus(tmp_path) == 3

"""A trainer and two servers in three network namespaces, joined by slow links."""

import os
import shutil
import subprocess
import sys

import pytest
from far_apart import ALONE, FarServer
from journal_games import Walk, play, run, whole
from processes import until
from serving import HERE

import vecenv

pytestmark = pytest.mark.slow

WALK = "python:journal_games.Walk"
RESUME = {"seed": 5, "on_fault": "resume"}


def lose_one_of_two():
    def vanish(step):
        if step == 11:
            second.vanish()

    *expected, _ = run(Walk, 4, 24, workers=0, **RESUME)
    flags = WALK, "--silence-timeout-s", 6
    settings = {"tls": False, "workers": 2, "connect_timeout_s": 4, "silence_timeout_s": 6}
    with (
        FarServer(1, 0.01, *flags) as first,
        FarServer(2, 0.03, *flags) as second,
        vecenv.connect([first.address, second.address], WALK, 4, **settings, **RESUME) as envs,
    ):
        assert (first.clients(), second.clients()) == (1, 1)
        batch = envs.reset()
        seen = [whole(batch), *play(envs, batch, 24, vanish)[0]]
        summary = envs.stats.summary()
        assert summary.pop("resumed") == 2
        assert [seen, summary] == expected
        assert first.clients() == 2
        until(lambda: not second.clients())  # it has noticed too, and closed the games


def test_a_run_outlives_a_link_that_drops_every_packet():
    probe = [*ALONE, "ip", "link", "add", "one", "type", "veth", "peer", "name", "two"]
    if not shutil.which("unshare") or subprocess.run(probe, check=False).returncode:
        pytest.skip("needs unshare, ip, and the right to make network namespaces")
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    done = subprocess.run(
        [*ALONE, sys.executable, __file__],
        env={**env, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=110,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "moving envs 2 to 3 to the server at 10.0.1.2" in done.stderr


if __name__ == "__main__":
    lose_one_of_two()

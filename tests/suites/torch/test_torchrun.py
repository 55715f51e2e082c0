"""The example MAPPO as two real ranks, over gloo on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from vecenv.episode_log import read_log

EXAMPLE = Path(__file__).parents[3] / "examples/mappo.py"
UPDATES, STEPS = 6, 2 * 8 * 32


def torchrun(folder, name):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    options = ["--envs=8", f"--steps={UPDATES * STEPS}", "--episodes=8", "--recurrent"]
    files = [f"--checkpoint={folder / name}.pt", f"--log={folder / name}.jsonl", "--normalise"]
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *launch, "--", EXAMPLE, *options, *files],
        stdout=subprocess.PIPE,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )


def finish(folder, name):
    with torchrun(folder, name) as run:
        printed = [json.loads(line) for line in run.stdout]
    assert run.returncode == 0
    unlike = dict.fromkeys(("time", "run", "launch"))
    logged = [record | unlike for record in read_log(folder / f"{name}.jsonl")]
    return printed, logged, torch.load(folder / f"{name}.pt", weights_only=True)


@pytest.mark.timeout(600)
def test_two_ranks_that_are_killed_and_started_again_end_with_the_same_weights(tmp_path):
    with torchrun(tmp_path, "killed") as killed:
        try:
            next(line for line in killed.stdout if json.loads(line)["steps"] == 2 * STEPS)
        finally:
            doomed = [launcher := psutil.Process(killed.pid), *launcher.children()]
            for process in doomed:
                process.kill()
    psutil.wait_procs(doomed, timeout=30)
    done = torch.load(tmp_path / "killed.pt", weights_only=True)["done"]
    assert 1 <= done < UPDATES

    _, log, state = finish(tmp_path, "alone")
    printed, resumed_log, resumed = finish(tmp_path, "killed")
    trained = [line["steps"] for line in printed if line["phase"] == "training"]
    assert trained == [STEPS * update for update in range(done + 1, UPDATES + 1)]
    torch.testing.assert_close(resumed["team"], state["team"], rtol=0, atol=0)
    assert resumed_log == log and resumed[0] == state[0]

    (other,) = state["others"]
    for name, weights in state["team"].items():
        assert torch.equal(weights, other["team"][name]) != name.endswith("memory")
    assert state[0]["count"] == log[-1]["steps"] == UPDATES * STEPS
    assert [record["num_envs"] for record in log if record["type"] == "run"] == [16]
    assert len(set(log[0]["seeds"])) == 16
    assert {record["env"] for record in log if record["type"] == "episode"} == set(range(16))

"""benchmarks/feeding.py, which needs torch. PufferLib's side runs if `make bench` installed it."""

import functools
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch
from tensors import on_each_device

import vecenv

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import feeding

    return feeding


@on_each_device
@pytest.mark.parametrize("name", ["spread-small", "battle"])
def test_our_sides_give_the_same_advantages(script, device, name):
    make = functools.partial(vecenv.make, script.ROWS[name].game, 4, workers=0, seed=0)
    team, found = functools.partial(script.Trivial, device), []
    overlapping = functools.partial(script.as_tensors, overlap=True)
    for side in (script.through_numpy, script.as_tensors, overlapping):
        with closing(side(make, team, device)) as rollouts:
            found.append([next(rollouts)[0] for _ in range(2)])
    assert found[0][1].shape[:2] == (script.STEPS, 4) and found[0][1].device.type == device
    torch.testing.assert_close(found[1:], [found[0]] * 2)


@on_each_device
def test_the_command_prints_two_lines_for_each_game(script, device, tmp_path):
    if not script.environments.PUFFERLIB.exists():
        pytest.skip("needs PufferLib")
    names = ["spread-small", "pictures", "battle", "pettingzoo"]
    options = ["--scale=0.001", "--workers=2", "--pairs=2", "--seconds=0.01", f"--device={device}"]
    command = [sys.executable, BENCHMARKS / "feeding.py", *names, *options]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    lines = [line.split(" | ") for line in printed.splitlines() if "| PufferLib |" in line]
    assert len(lines) == 2 * len(names) and all(float(line[5].replace(",", "")) for line in lines)
    assert not os.listdir(tmp_path)

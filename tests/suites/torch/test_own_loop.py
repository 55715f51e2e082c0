import json
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from learning_task import LEARNED, NOT_LEARNED, Cues, ShiftedCues, UnmaskedCues
from processes import until

import vecenv
from vecenv.faults import Inject
from vecenv.rollout import Collector, gae

ROOT = Path(__file__).parents[3]

torch.set_num_threads(1)


def test_tensors_go_in_and_arrays_come_out_without_a_copy():
    weight = torch.ones((), requires_grad=True)

    def policy(batch):
        actions = torch.from_numpy(batch.avail_actions).int().argmax(-1)
        return actions, {"values": weight * torch.from_numpy(batch.obs)[..., -1]}

    with vecenv.make(Cues, 3, workers=0) as envs:
        rollout = Collector(envs, policy, overlap=True).collect(5)
    np.testing.assert_array_equal(rollout.extras["values"], rollout.obs[..., -1])
    values = weight * torch.ones(5, 3)
    for array in (rollout.obs, rollout.actions, *gae(rollout, values, values[0], values)):
        assert torch.from_numpy(array).flatten(0, 2).data_ptr() == array.ctypes.data


@pytest.mark.parametrize("game", [Cues, ShiftedCues, UnmaskedCues])
def test_the_example_learns_through_a_fault_but_not_from_wrong_data(game):
    train = runpy.run_path(str(ROOT / "examples/mappo.py"))["train"]
    torch.manual_seed(0)
    lose = Inject("lose", step=2, episode=30, env_ids=1, once=True)
    with vecenv.make(game, 16, workers=0, seed=0, transforms=[lose]) as envs:
        earned = vecenv.evaluate(envs, train(envs, 10_000).act, 200)["mean_return"]
        assert envs.stats.summary()["faults"] == 1
    assert earned > LEARNED if game is Cues else earned < NOT_LEARNED


@pytest.mark.timeout(600)
def test_the_example_learns_to_win_battles_and_its_output_can_be_drawn(tmp_path):
    log, picture = tmp_path / "run.jsonl", tmp_path / "curves.png"
    with log.open("w") as out:
        command = [sys.executable, ROOT / "examples/mappo.py", "mock:battle", "--steps", "35000"]
        subprocess.run(command, stdout=out, check=True)
    first, *_, last = map(json.loads, log.read_text().splitlines())
    assert first["win_rate_interval"][1] < 0.1 and last["win_rate_interval"][0] > 0.8
    subprocess.run([sys.executable, ROOT / "examples/plot_curves.py", picture, log], check=True)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.timeout(600)
def test_the_example_ends_with_the_same_weights_after_a_kill(tmp_path):
    def start(name):
        command = [sys.executable, ROOT / "examples/mappo.py", "--steps", "8192", "--workers", "1"]
        command += ["--episodes", "32", "--checkpoint", tmp_path / f"{name}.pt"]
        with (tmp_path / f"{name}.jsonl").open("a") as out:
            return subprocess.Popen(command, stdout=out)

    def saved(name):
        return torch.load(tmp_path / f"{name}.pt", weights_only=True)

    def printed(name):
        lines = map(json.loads, (tmp_path / f"{name}.jsonl").read_text().splitlines())
        return [{**line, "seconds": None} for line in lines]

    with start("alone") as alone, start("killed") as killed:
        try:
            until(lambda: (tmp_path / "killed.pt").exists() and saved("killed")["done"] >= 2, 300)
        finally:
            killed.kill()
    assert (alone.returncode, killed.returncode) == (0, -signal.SIGKILL)
    done, before = saved("killed")["done"], len(printed("killed"))
    assert done < 8
    assert start("killed").wait() == 0
    torch.testing.assert_close(saved("killed")["team"], saved("alone")["team"], rtol=0, atol=0)
    chance, *rest = printed("alone")
    assert printed("killed")[before:] == [chance, *rest[done:]]  # so it did not begin again

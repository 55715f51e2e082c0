import functools
import json
import runpy
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from learning_task import LEARNED, NOT_LEARNED, Cues, ShiftedCues, UnmaskedCues
from tensors import on_each_device

import vecenv
from vecenv import cli
from vecenv.episode_log import read_log
from vecenv.faults import Inject
from vecenv.rollout import Collector, gae

EXAMPLE = Path(__file__).parents[3] / "examples/mappo.py"
main, train, Team = map(runpy.run_path(str(EXAMPLE)).get, ("main", "train", "Team"))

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


def earned_in(envs, steps, device="cpu", **options):
    torch.manual_seed(0)
    team = Team(envs, device=device, **options)
    for _ in train(envs, team, steps):
        pass
    seen = [scale.state_dict() for scale in team.scales]
    result = vecenv.evaluate(envs, team.act, 200, on_reset=team.forget, device=device)
    assert [scale.state_dict() for scale in team.scales] == seen
    return result["mean_return"]


def earned(game, steps, **options):
    with vecenv.make(game, 16, workers=0, seed=0) as envs:
        return earned_in(envs, steps, **options)


@pytest.mark.parametrize("game", [Cues, ShiftedCues, UnmaskedCues])
def test_the_example_learns_through_a_fault_but_not_from_wrong_data(game):
    lose = Inject("lose", step=2, episode=30, env_ids=1, once=True)
    with vecenv.make(game, 16, workers=0, seed=0, transforms=[lose]) as envs:
        score = earned_in(envs, 10_000)
        assert envs.stats.summary()["faults"] == 1
    assert score > LEARNED if game is Cues else score < NOT_LEARNED


class Recall(vecenv.Game):
    """Each agent sees one of two cues at the start, and is paid for naming it at its third step."""

    spec = vecenv.GameSpec(["a", "b"], Box(-1, 1, (2,)), Discrete(2), Box(-1, 1, (3,)))

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self, seed, options):
        self.t, self.cues = 0, self.rng.integers(2, size=2)
        return self.show()

    def step(self, actions):
        self.t += 1
        over = self.t == 3
        return self.show()._replace(rewards=over * (self.cues == actions) * 1.0, terminated=over)

    def show(self):
        obs = [[(2 * cue - 1) * (self.t == 0), self.t / 3] for cue in self.cues]
        return vecenv.Timestep(obs, state=[*self.cues, self.t / 3])


class BadlyScaled(Cues):
    def show(self, **results):
        step = super().show(**results)
        return step._replace(obs=step.obs / 100 + 50, state=step.state / 100 + 50)


def test_only_the_recurrent_example_learns_what_needs_a_memory():
    assert earned(Recall, 5000, recurrent=True) > LEARNED
    assert earned(Recall, 5000) < NOT_LEARNED  # guessing earns a half


def test_only_with_normalising_does_the_example_learn_from_badly_scaled_observations():
    assert earned(BadlyScaled, 6000, normalise=True) > LEARNED
    assert earned(BadlyScaled, 6000) < NOT_LEARNED


class Role(NamedTuple):
    """How an agent is shown one of three cues, and whether its action answers that cue."""

    sees: Any
    does: Any
    shown: Callable = lambda cue: np.eye(3)[cue]
    answers: Callable = lambda action, cue: action == cue
    mask: Any = None


VECTOR, PICTURE = Box(0, 1, (3,)), Box(0, 255, (3, 2, 2), np.uint8)
PLAIN = Role(VECTOR, Discrete(3))
OFFSET = Role(Discrete(3, start=5), Discrete(4, start=-1), lambda cue: cue + 5)
BOUNDED = Role(
    VECTOR, Box(10, 40, (1, 2)), answers=lambda action, cue: (action // 10.01 == cue + 1).all()
)
UNBOUNDED = Role(
    VECTOR, Box(-np.inf, np.inf, ()), answers=lambda action, cue: abs(action - cue + 1) < 0.5
)
BRANCHED = Role(
    VECTOR,
    MultiDiscrete([4, 2], start=[0, 7]),
    answers=lambda action, cue: action.tolist() == [cue, 7 + cue % 2],
    mask=[True, True, True, False, True, True],
)
# Neither part alone tells all three cues apart.
NESTED = Role(
    Dict(picture=PICTURE, more=Tuple([MultiDiscrete([2, 3]), MultiBinary(1)])),
    Discrete(3),
    lambda cue: {"picture": np.full(PICTURE.shape, 255 * (cue == 0)), "more": ([cue // 2, 1], [1])},
)


class Quiz(vecenv.Game):
    """One step, for which all get 1 if every agent answers its own cue."""

    def __init__(self, roles, has_state, seed):
        self.roles, self.has_state, self.rng = roles, has_state, np.random.default_rng(seed)
        self.spec = vecenv.GameSpec(
            [f"agent_{index}" for index in range(len(roles))],
            [role.sees for role in roles],
            [role.does for role in roles],
            MultiDiscrete([3] * len(roles)) if has_state else None,
        )

    def reset(self, seed, options):
        self.cues = self.rng.integers(3, size=len(self.roles))
        return self.show()

    def step(self, actions):
        played = list(zip(self.roles, actions, self.cues, strict=True))
        for role, action, _ in played:
            assert role.does.contains(np.asarray(action, role.does.dtype))
            assert role.mask is None or role.mask[action[0]]
        hits = [role.answers(action, cue) for role, action, cue in played]
        return self.show()._replace(rewards=float(all(hits)), terminated=True)

    def show(self):
        return vecenv.Timestep(
            [role.shown(cue) for role, cue in zip(self.roles, self.cues, strict=True)],
            state=self.cues if self.has_state else None,
            avail_actions=[role.mask for role in self.roles],
        )


@on_each_device
@pytest.mark.parametrize(
    ("roles", "has_state", "options"),
    [
        pytest.param([PLAIN, OFFSET, PLAIN], True, {}, id="unlike agents"),
        pytest.param([BOUNDED], True, {}, id="continuous"),
        pytest.param([UNBOUNDED], True, {}, id="unbounded"),
        pytest.param([BRANCHED], True, {}, id="branches"),
        pytest.param([PLAIN, PLAIN], False, {}, id="no state"),
        pytest.param([NESTED], False, {}, id="nested"),
        pytest.param([NESTED, BOUNDED], False, {"recurrent": True, "normalise": True}, id="all"),
    ],
)
def test_the_example_learns_any_kind_of_game(device, roles, has_state, options):
    game = functools.partial(Quiz, roles, has_state)
    assert earned(game, 8000, device=device, **options) > LEARNED  # guessing earns under a half


@pytest.mark.parametrize(
    ("role", "reason"),
    [
        (Role(VECTOR, MultiBinary(2)), "cannot act in MultiBinary"),
        (Role(VECTOR, Box(0, 3, (2,), int)), "cannot act in Box"),
        (Role(VECTOR, Dict(move=Discrete(2))), "cannot act in Dict"),
        (Role(Dict(word=Text(3)), Discrete(3), lambda cue: {"word": "a"}), "cannot train on Text"),
    ],
)
def test_the_example_says_what_it_cannot_train(role, reason):
    with pytest.raises(SystemExit, match=reason):
        earned(functools.partial(Quiz, [role], True), 1)


def test_the_recurrent_example_runs_with_fewer_envs_than_minibatches(capsys):
    main(["--envs=3", "--recurrent", "--steps=1", "--workers=0", "--episodes=3"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["phase"] == "trained"


def test_the_example_goes_on_from_a_checkpoint_of_its_first_version(tmp_path, capsys):
    """vecenv 0.2.0 wrote it, after one update with these options."""
    path = shutil.copy(EXAMPLE.parents[1] / "tests/data/mappo_v1.pt", tmp_path)
    old = torch.load(path, weights_only=True)
    main(["mpe:simple", "--normalise", "--steps=2048", "--workers=0", f"--checkpoint={path}"])
    printed = map(json.loads, capsys.readouterr().out.splitlines())
    assert [line["steps"] for line in printed if line["phase"] == "training"] == [2048]
    new = torch.load(path, weights_only=True)
    assert new["done"] == 2 and new["optimiser"]["state"][0]["step"] == 40
    assert [new[scale]["count"] for scale in range(3)] == [2048] * 3
    before, after = old["team"]["actor.head.2.weight"], new["team"]["actors.0.head.2.weight"]
    assert 0 < (after - before).abs().max() < 0.05


@pytest.mark.timeout(600)
def test_the_example_learns_to_win_battles_and_its_log_can_be_drawn(tmp_path):
    log, picture = str(tmp_path / "run.jsonl"), tmp_path / "curves.png"
    command = [sys.executable, EXAMPLE, "mock:battle", "--steps", "35000", "--log", log]
    first, *_, trained, last = map(json.loads, subprocess.check_output(command).splitlines())
    assert first["win_rate_interval"][1] < 0.1 and last["win_rate_interval"][0] > 0.8
    *_, record, summary = read_log(log)
    assert record["values"]["win_rate"] == last["win_rate"]
    assert summary["steps"] == trained["steps"] == 34 * 1024  # evaluations do not count
    result = CliRunner().invoke(cli.main, ["plot", log, "-o", str(picture)])
    assert result.exit_code == 0, result.output
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.timeout(600)
def test_the_example_ends_with_the_same_weights_after_a_kill(tmp_path, capsys):
    def arguments(name, workers):
        files = [f"--checkpoint={tmp_path / name}.pt", f"--log={tmp_path / name}.jsonl"]
        return [*files, f"--workers={workers}", "--steps=6144", "--episodes=32", "--recurrent"]

    def saved(name):
        return torch.load(tmp_path / f"{name}.pt", weights_only=True)

    def finish(name):
        main([*arguments(name, 0), "--normalise"])
        printed = map(json.loads, capsys.readouterr().out.splitlines())
        logged = [each for each in read_log(tmp_path / f"{name}.jsonl") if "length" in each]
        unlike = dict.fromkeys(("seconds", "time", "run"))
        return [[each | unlike for each in lines] for lines in (printed, logged)]

    command = [sys.executable, EXAMPLE, *arguments("killed", 1), "--normalise"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as killed:
        try:
            next(line for line in killed.stdout if json.loads(line)["steps"] == 2048)
        finally:
            killed.kill()
    done = saved("killed")["done"]
    assert killed.returncode == -signal.SIGKILL and 1 <= done < 6
    with pytest.raises(SystemExit, match="same options"):
        main([each for each in arguments("killed", 0) if not each.startswith("--log")])
    capsys.readouterr()

    (chance, *rest), episodes = finish("alone")
    assert finish("killed") == [[chance, *rest[done:]], episodes]  # so it did not begin again
    torch.testing.assert_close(saved("killed")["team"], saved("alone")["team"], rtol=0, atol=0)
    assert episodes and all(saved("killed")[scale] == saved("alone")[scale] for scale in range(3))


def test_bfloat16_extras_are_kept_as_float32():
    values = torch.full((2, 3), 1.5, dtype=torch.bfloat16)
    with vecenv.make("mock:battle", 2, workers=0) as envs:
        rollout = Collector(envs, lambda b: (envs.sample_actions(b), {"values": values})).collect(2)
    assert rollout.extras["values"].dtype == np.float32 and (rollout.extras["values"] == 1.5).all()

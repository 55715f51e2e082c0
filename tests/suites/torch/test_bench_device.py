"""`vecenv bench --device`."""

import functools
import json

import numpy as np
import pytest
import torch
from command_line import invoke
from gymnasium import spaces
from tensors import on_each_device

import vecenv
from vecenv.bench import network, players
from vecenv.bench.settings import Job
from vecenv.rollout import Collector

BRIEF = ["--seconds", "0.02", "--rounds", "2", "--envs", "2"]
INLINE = ["--workers", "0"]
SEEN = []


@pytest.fixture(autouse=True)
def threads():
    """The small network turns them down."""
    before = torch.get_num_threads()
    yield before
    torch.set_num_threads(before)


def bench(*arguments):
    return invoke(["bench", *map(str, arguments), *BRIEF])


def first_allowed(batch):
    SEEN.append(batch.obs.device.type)
    return batch.avail_actions.max(-1).indices


@on_each_device
def test_each_way_of_collecting_is_timed_saved_drawn_and_compared(device, tmp_path):
    path, line = tmp_path / "out.json", ["mock:battle", "--device", device]
    done = bench(*line, "--workers", 2, "--save", path, "--plot", tmp_path / "out.svg")
    assert done.exit_code == 0, done.output
    assert f"Collector(envs, policy, device='{device}" in done.stdout
    assert "a small network" in (tmp_path / "out.svg").read_text()
    report = json.loads(path.read_text())
    assert [each["mode"] for each in report["results"]] == ["lock-step", "overlap", "first-ready"]
    assert report["rollout_steps"] == 32 and not report["skipped"]
    for each in report["results"]:
        assert 0 < each["latency_ms"]["median"] <= each["latency_ms"]["p99"]
        assert 1 <= each["agent_steps_per_s"]["median"] / each["env_steps_per_s"]["median"] <= 3
    again = bench(*line, "--compare", path, "--mode", "overlap", "--tolerance", 99.999)
    assert again.exit_code == 0 and "2 envs, 2 workers, overlap" in again.stdout


def test_results_that_were_timed_otherwise_are_not_compared(tmp_path):
    bare, collected, cpu = tmp_path / "bare.json", tmp_path / "collected.json", ["--device", "cpu"]
    bench("mock:battle", *INLINE, "--save", bare)
    bench("mock:battle", *INLINE, *cpu, "--save", collected)
    for arguments, words in [
        ([bare, *cpu], "device=None"),
        ([collected], "device='cpu'"),
        ([collected, *cpu, "--rollout-steps", 8], "rollout_steps=32"),
    ]:
        done = bench("mock:battle", "--compare", *arguments)
        assert done.exit_code == 2 and words in done.stderr and "Measuring" not in done.stderr


@on_each_device
def test_the_users_policy_gets_tensors_in_every_pass(device, threads):
    SEEN.clear()
    policy = f"{__name__}.first_allowed"
    done = bench("mock:battle", *INLINE, "--device", device, "--policy", policy, "--json")
    assert done.exit_code == 0, done.output
    assert set(SEEN) == {device} and torch.get_num_threads() == threads


def test_a_game_that_no_collector_can_play_is_refused_with_the_reason():
    done = bench("python:vector_envs.cart_poles", "--device", "cpu", *INLINE)
    assert done.exit_code == 2 and "Collector, but this game cannot begin" in done.stderr


def test_standbys_combine_with_a_device():
    done = bench("mock:battle", "--device", "cpu", "--standby", 1, "--rollout-steps", 2, "--json")
    assert done.exit_code == 0, done.output
    assert not json.loads(done.stdout)["skipped"]


@pytest.mark.parametrize(("name", "words"), [("gpu", "cannot use"), ("meta", "computes nothing")])
def test_a_bad_device_is_refused_before_measuring(name, words):
    done = bench("mock:battle", "--device", name)
    assert done.exit_code == 2 and words in done.stderr and "Measuring" not in done.stderr


def test_the_time_that_a_device_needs_to_finish_counts(monkeypatch):
    clock = [0]
    monkeypatch.setattr(players, "time", type("Time", (), {"perf_counter": lambda: clock[0]}))
    monkeypatch.setattr(network, "waiter_for", lambda _: lambda: clock.append(clock.pop() + 5))
    job = Job("mock:battle", {}, None, 1, 1, device="cpu", rollout_steps=3)
    with vecenv.make(job.game, 2, workers=0) as envs:
        assert players.Collecting(envs, "lock-step", job).play(0)[:2] == (5, 6)
        assert envs.stats.summary()["steps"] == 6


BOX = spaces.Box(0, 1, (2,))
NESTED = spaces.Dict(x=spaces.Tuple([spaces.Discrete(3), BOX]), y=spaces.MultiBinary(2))
OBSERVED = [
    NESTED,
    spaces.Discrete(4),
    spaces.Box(0, 255, (4, 4, 3), np.uint8),
    spaces.Box(0, 9, (), np.uint16),
    spaces.Text(5),
    spaces.Dict(words=spaces.Text(5), place=BOX),
]
ACTED = [
    NESTED,
    spaces.Discrete(3, start=-5),
    spaces.MultiDiscrete([10**9, 2]),
    spaces.MultiDiscrete([[2, 5], [3, 1]], start=[[1, 1], [-4, 0]]),
    spaces.MultiBinary([2, 2]),
    spaces.Box(0.1, 0.3, (2, 2), np.float64),
    spaces.Box(-np.inf, np.inf, ()),
    spaces.Box(3, 5, (2,), np.uint8),
    spaces.Box(-1, 1, (2,), np.float16),
    spaces.Box(0, 1, (2,), bool),
]


class Strict(vecenv.Game):
    """Agent a has the given spaces, and b forms another group."""

    def __init__(self, seen, acted, mask=None):
        self.seen, self.acted, self.mask, self.played = seen, acted, mask, []
        self.spec = vecenv.GameSpec(["a", "b"], [seen, BOX], [acted, spaces.Discrete(2)])

    def reset(self, seed, options):
        masks = None if self.mask is None else [self.mask, [False, True]]
        return vecenv.Timestep([self.seen.sample(), BOX.sample()], avail_actions=masks)

    def step(self, actions):
        self.played.append(actions[0] if isinstance(actions[0], dict) else np.array(actions[0]))
        assert self.acted.contains(self.played[-1])
        return self.reset(None, None)


def played(device, *arguments):
    with vecenv.make(functools.partial(Strict, *arguments), 2, workers=0) as envs:
        Collector(envs, network.Network(envs.spec, device), device=device).collect(50)
        return envs.get_attr("played")[0]


@on_each_device
@pytest.mark.parametrize(
    ("seen", "acted"),
    [*[(each, BOX) for each in OBSERVED], *[(BOX, each) for each in ACTED]],
    ids=str,
)
def test_the_network_plays_every_kind_of_space(device, seen, acted):
    assert len(played(device, seen, acted)) == 50


@on_each_device
@pytest.mark.parametrize(
    ("acted", "mask", "allowed"),
    [
        (spaces.Discrete(3, start=1), [1, 0, 1], {(1,), (3,)}),
        (spaces.Discrete(70_000), np.arange(70_000) == 66_000, {(66_000,)}),
        (spaces.MultiDiscrete([2, 4]), [0, 1, 1, 0, 0, 1], {(1, 0), (1, 3)}),
        (spaces.MultiBinary(2), [0, 1, 1, 1], {(1, 0), (1, 1)}),
    ],
)
def test_the_network_draws_all_that_masks_allow_and_no_more(device, acted, mask, allowed):
    assert {tuple(each.ravel()) for each in played(device, BOX, acted, mask)} == allowed

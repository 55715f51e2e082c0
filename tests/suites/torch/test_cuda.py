"""Pinning, and copies that run late. A stand-in checks the order of calls, and a GPU the rest."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from doc_examples import run_page
from tensors import needs_gpu

import vecenv
from vecenv.rollout import Collector, Normaliser
from vecenv.table import cuda


def spread(count=8, **settings):
    return vecenv.make("mpe:simple_spread", count, **{"workers": 2, "seed": 0, **settings})


def idle(batch):
    """It waits for nothing on the device."""
    return np.zeros((len(batch), 3), np.int64)


@pytest.fixture
def stand_in(monkeypatch):
    """Notes what each copy would have read at its call, and what at the latest moment."""
    seen, from_numpy = SimpleNamespace(pinned={}, copies=[], unfinished=[]), torch.from_numpy

    def pin(memory, device):
        seen.pinned[memory.ctypes.data] = memory.base  # not `memory`, which would count as lent
        return lambda address=memory.ctypes.data: seen.pinned.pop(address)

    def watched(array):
        for address, block in seen.pinned.items():
            if 0 <= (start := array.ctypes.data - address) < len(block):
                source = memoryview(block).cast("B")[start : start + array.nbytes]
                seen.unfinished.append((source, bytes(source)))
        return from_numpy(array)

    def wait():
        seen.copies += [bytes(source) == then for source, then in seen.unfinished]
        seen.unfinished.clear()

    monkeypatch.setattr(cuda, "copies_later", lambda device: True)
    monkeypatch.setattr(cuda, "pin", pin)
    monkeypatch.setattr(cuda, "mark", lambda device: wait)
    monkeypatch.setattr(torch, "from_numpy", watched)
    return seen


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("overlap", [False, True])
def test_a_block_is_copied_once_and_untouched_until_then(stand_in, overlap, workers):
    with spread(workers=workers) as envs:
        Collector(envs, idle, overlap=overlap, device="cpu").collect(26)
        assert len(stand_in.pinned) == 1 + overlap
        assert stand_in.copies == [True] * (26 + 1) * (1 + overlap)  # with one set of last frames
        vecenv.evaluate(envs, idle, 8, device="cpu")
        kept = envs.step(idle(envs.reset()))
        kept.to("cpu")
        assert all(stand_in.copies) and not stand_in.unfinished
    kept.to("cpu")
    assert not stand_in.pinned


def test_nothing_stays_pinned_across_a_fork(stand_in):
    with spread() as envs:
        kept = envs.step(idle(envs.reset()))
        kept.to("cpu")
        assert stand_in.pinned
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        assert not stand_in.pinned
        assert np.array_equal(kept.to("cpu").obs, kept.obs)


def test_the_guide_runs():
    names = run_page("guide/gpu.md")
    assert names["loss"].requires_grad and torch.is_tensor(names["batch"].obs)


@needs_gpu
def test_blocks_are_pinned_while_their_runner_is_open():
    with spread() as envs:
        kept = envs.step(idle(envs.reset()))
        kept.to("cuda")
        assert torch.from_numpy(kept.obs).is_pinned()
    assert not torch.from_numpy(kept.obs).is_pinned()


@needs_gpu
@pytest.mark.parametrize("overlap", [False, True])
def test_a_busy_stream_changes_no_rollout(overlap):
    def slow(batch):
        torch.cuda._sleep(5_000_000)
        return (batch.obs[..., 0] > 0) * 1

    with spread(512) as envs, spread(512) as twin:
        rollout = Collector(envs, slow, overlap=overlap, device="cuda").collect(30)
        expected = Collector(twin, lambda batch: (batch.obs[..., 0] > 0) * 1).collect(30)
    assert np.array_equal(rollout.obs.cpu(), expected.obs)
    assert np.array_equal(rollout.final_state.cpu(), expected.final_state)


@needs_gpu
def test_a_policy_may_replay_a_cuda_graph_with_a_normaliser_in_it():
    scale, given = Normaliser((18,)), torch.zeros(8, 3, 18, device="cuda")
    scale(given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scaled = scale(given)
        chosen = scaled[..., :5].argmax(-1)

    def policy(batch):
        scale.update(batch.obs)
        given.copy_(batch.obs)
        graph.replay()
        return chosen, {"scaled": scaled, "expected": scale(batch.obs)}

    with spread() as envs:
        rollout = Collector(envs, policy, device="cuda").collect(5)
    assert torch.equal(rollout.extras["scaled"], rollout.extras["expected"])
    assert torch.equal(rollout.actions, rollout.extras["expected"][..., :5].argmax(-1))

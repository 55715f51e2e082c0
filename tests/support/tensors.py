"""Reads batches and rollouts of tensors as those of arrays, and checks where each tensor is."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from seen import FIELDS, GROUP_FIELDS, ROLLOUT_FIELDS, contents, rollout_contents

import vecenv
from vecenv.games.common.naming import placed
from vecenv.rollout import Collector
from vecenv.runner.runner import engine_of
from vecenv.spec.nested import map_arrays

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
_NOT_TENSORS = ("env_ids", "infos", "reset_infos", "episodes")


def shelve_on_any_device(monkeypatch, module):
    """Make the engine of this module keep its frames on the CPU as it does on a GPU."""
    monkeypatch.setattr(module, "placed", lambda factory, *_, **__: placed(factory, on_gpu=True))


def arrays(value, device):
    def array(tensor):
        if isinstance(tensor, np.ndarray) and tensor.dtype.kind in "OU":
            return tensor
        assert tensor.device.type == device and not tensor.requires_grad
        return tensor.cpu().numpy()

    return map_arrays(array, value)


def _fields(holder, names, device):
    found = {name: getattr(holder, name) for name in names}
    return {n: value if n in _NOT_TENSORS else arrays(value, device) for n, value in found.items()}


def batch_of_arrays(batch, device):
    groups = {
        name: SimpleNamespace(**_fields(group, GROUP_FIELDS, device))
        for name, group in batch.groups.items()
    }
    return SimpleNamespace(groups=groups, **_fields(batch, [*FIELDS, "infos"], device))


def assert_a_device_changes_nothing(make, device, steps, **way):
    """`make(workers)` gives a runner. Its rollouts are compared with and without the device."""
    runs = []
    for workers, chosen in ((1, None), (0, device)):
        with make(workers) as envs:
            assert bool(engine_of(envs).layout.shelved_places) == (workers == 0)
            collector = Collector(envs, envs.sample_actions, device=chosen, **way)
            rollouts = [collector.collect(steps), collector.collect(3)]
            after = contents(envs.step(envs.sample_actions(envs.observe())))
            result = vecenv.evaluate(envs, envs.sample_actions, envs.num_envs + 1, device=chosen)
        assert rollouts[0].done.any()
        rollouts = [rollout_of_arrays(each, device) for each in rollouts] if chosen else rollouts
        runs.append([*map(rollout_contents, rollouts), after, result])
    assert runs[0] == runs[1]


def rollout_of_arrays(rollout, device):
    return SimpleNamespace(**_fields(rollout, ROLLOUT_FIELDS, device))

"""Shared tensors stay shared in the workers, and torch's generators become each env's own."""

import multiprocessing

import numpy as np
import pytest
import torch
from given_games import first, shown, started

import vecenv


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_games_follow_shared_tensors_and_modules(strategy):
    torch.multiprocessing.set_sharing_strategy(strategy)
    try:
        model = torch.nn.Linear(1, 1).share_memory()
        table = torch.zeros(3, 4, dtype=torch.bfloat16).share_memory_()
        other = torch.zeros(2).share_memory_()
    finally:
        torch.multiprocessing.set_sharing_strategy("file_descriptor")
    borrowed = torch.from_numpy(np.frombuffer(multiprocessing.RawArray("d", 2)))[1:]
    private = torch.zeros(1)
    given = model, table.T[2, 1:], other.numpy()[1:], borrowed, private

    def read(given):
        return given[0].bias.item() + sum(float(each[0]) for each in given[1:])

    with started("game_kwargs", given, read, workers=1) as envs:
        model.bias.data[0], table[1, 2], other[1], borrowed[0], private[0] = 1, 2, 4, 8, 16
        assert shown(envs) == [15, 15]
        about = envs.call("use", lambda g: (g[0].bias.is_shared(), g[0].bias.requires_grad))
    assert about == [(True, True)] * 2


@pytest.mark.parametrize("route", ["reset", "set_attr"])
@pytest.mark.parametrize("settings", [{"workers": 0}, {"workers": 1}])
def test_a_restarted_game_follows_a_shared_tensor(route, settings):
    level = torch.zeros(1).share_memory_()
    with started(route, level, first, **settings) as envs:
        shown(envs, 1)
        level[0] = 9
        assert shown(envs) == [9, 9]


class Tagged(torch.Tensor):
    pass


def test_a_shared_tensor_of_another_class_is_refused():
    with pytest.raises(vecenv.ConfigError, match=r"Tagged of shape \(1,\) in shared memory"):
        started("game_kwargs", torch.zeros(1).share_memory_().as_subclass(Tagged), first)


def test_each_env_has_its_own_stream_whatever_the_workers():
    def read(generator):
        return torch.rand(1, generator=generator)

    runs = []
    for workers in (0, 2):
        given = torch.Generator().manual_seed(0)
        with started("game_kwargs", given, read, seed=0, workers=workers) as envs:
            runs.append(shown(envs) + shown(envs, 1))
    assert runs[0] == runs[1] and len(set(runs[0])) == 4

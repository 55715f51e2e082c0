"""JAX's observations and states reach a collector with a device by DLPack."""

import jax
import numpy as np
import pytest
from tensors import assert_a_device_changes_nothing, on_each_device, shelve_on_any_device

import vecenv
from vecenv.games.jax import launch
from vecenv.rollout import Collector
from vecenv.table import shelf

pytestmark = on_each_device


@pytest.fixture(autouse=True)
def _shelved(monkeypatch):
    shelve_on_any_device(monkeypatch, launch)


def options(device, **more):
    if device == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX with a GPU")
    return {"device": "gpu" if device == "cuda" else "cpu", **more}


@pytest.mark.parametrize(
    ("game", "more", "way"),
    [
        ("jaxmarl:3m", {"max_steps": 12}, {}),
        ("jaxmarl:MPE_simple_tag_v3", {"max_steps": 5}, {"overlap": True}),
        ("pgx:tic_tac_toe", {}, {"first_ready": True}),
    ],
)
def test_rollouts_are_those_that_a_worker_gives(device, game, more, way):
    def make(workers):
        return vecenv.make(game, 4, workers=workers, seed=0, game_kwargs=options(device, **more))

    assert_a_device_changes_nothing(make, device, 30, **way)


def test_observations_never_become_arrays(device, monkeypatch):
    with vecenv.make("pgx:tic_tac_toe", 4, workers=0, game_kwargs=options(device)) as envs:
        collector = Collector(envs, envs.sample_actions, device=device)
        collector.collect(1)
        monkeypatch.setattr(shelf, "to_array", lambda _: pytest.fail("it went through numpy"))
        assert collector.collect(20).final_obs.any()


def test_an_engine_on_a_device_that_torch_lacks_goes_through_numpy(device, monkeypatch):
    def make(workers):
        return vecenv.make("pgx:tic_tac_toe", 4, workers=workers, seed=0)

    monkeypatch.setattr(type(jax.numpy.ones(1)), "__dlpack_device__", lambda _: (10, 0))  # ROCm
    assert_a_device_changes_nothing(make, device, 12)


def test_observing_from_a_hook_gives_arrays(device):
    def hook(ids):
        seen.append(envs.observe(ids).obs)

    seen = []
    with vecenv.make("pgx:tic_tac_toe", 4, workers=0, game_kwargs=options(device)) as envs:
        Collector(envs, envs.sample_actions, on_reset=hook, device=device).collect(12)
    assert {type(obs) for obs in seen} == {np.ndarray}

"""Where a JAX game runs, and what it takes of a GPU."""

import os
import subprocess
import sys

import pytest

import vecenv
from vecenv.games.registry import names

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
GAME = "pgx:tic_tac_toe"


@pytest.fixture(autouse=True)
def _nothing_chosen(monkeypatch):
    for name in (PREALLOCATE, "JAX_PLATFORMS", "JAX_PLATFORM_NAME", "JAX_DEFAULT_DEVICE"):
        monkeypatch.delenv(name, raising=False)


def in_a_worker(**options):
    """What JAX says in the worker of a game with these options."""

    def build(num_envs):
        game = names.resolve(GAME, options)(num_envs=num_envs)
        import jax

        devices = {device for array in jax.live_arrays() for device in array.devices()}
        game.found = {
            "platforms": jax.config.jax_platforms,
            "devices": {f"{device.platform}:{device.id}" for device in devices},
            "memory": jax.devices()[0].memory_stats(),
        }
        return game

    with vecenv.make(build, workers=1) as envs:
        return envs.get_attr("found")[0]


def test_a_worker_opens_only_the_cpu_by_default():
    assert in_a_worker()["platforms"] == "cpu"


def test_the_users_platforms_win_over_the_default_but_not_over_the_device(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "")  # JAX's way to say "whatever is there"
    assert not in_a_worker()["platforms"]
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    assert in_a_worker(device="cpu")["platforms"] == "cpu"


def test_arrays_made_at_import_are_on_the_device_too(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    assert in_a_worker(device="cpu:1")["devices"] == {"cpu:1"}


def test_in_the_callers_process_jax_starts_without_preallocating_and_keeps_its_platforms():
    script = f"""if True:
        import os, jax, vecenv
        from jax._src import xla_bridge
        start, seen = xla_bridge._init_backend, set()
        xla_bridge._init_backend = lambda name: seen.add(os.getenv({PREALLOCATE!r})) or start(name)
        vecenv.make({GAME!r}, workers=0).close()
        print(seen, os.getenv({PREALLOCATE!r}), jax.config.jax_platforms)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "{'false'} None None\n", done.stderr


def test_a_worker_on_a_gpu_takes_little_of_its_memory():
    probe = [sys.executable, "-c", "import jax; jax.devices('gpu')"]
    if subprocess.run(
        probe, env={**os.environ, PREALLOCATE: "false"}, capture_output=True
    ).returncode:
        pytest.skip("needs a GPU")
    found = in_a_worker(device="gpu")
    assert found["devices"] == {"gpu:0"}
    assert found["memory"]["pool_bytes"] < found["memory"]["bytes_limit"] / 4

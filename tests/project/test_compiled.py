"""The core is compiled wherever it can be, runs as Python otherwise, and says which."""

import copy
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from conformance import assert_same, contents

import vecenv
from vecenv import compiled

SOURCES = """
import importlib, vecenv.compiled as compiled
names = [name for name in compiled.modules() if not name.endswith("futex")]
print({importlib.import_module(name).__file__.rpartition(".")[2] for name in names})
"""


def output(*arguments, cwd=None, no_c="0"):
    environment = {**os.environ, "VECENV_NO_C": no_c}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True).strip()


@pytest.fixture
def buildable():
    compiler = shutil.which(sysconfig.get_config_var("CC").split()[0])
    if not (compiler and Path(sysconfig.get_path("include"), "Python.h").exists()):
        pytest.skip("no C compiler or no Python headers")


def test_it_is_compiled_wherever_it_can_be(buildable):
    assert output("-m", "vecenv", "--version").endswith("(compiled core)")
    assert output("-c", SOURCES) == "{'so'}"


def test_a_variable_turns_all_of_it_off():
    assert "not compiled: VECENV_NO_C" in output("-m", "vecenv", "--version", no_c="1")
    assert output("-c", SOURCES, no_c="1") == "{'py'}"


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.write_text(path.read_text() + "\n"), "source has changed"),
        (
            lambda path: [so.unlink() for so in path.parent.glob("rules.*.so")],
            "C compiler",
        ),
    ],
)
def test_a_stale_or_partial_build_is_not_used(buildable, tmp_path, spoil, reason):
    shutil.copytree(compiled.PACKAGE, tmp_path / "vecenv")
    spoil(tmp_path / "vecenv/table/rules.py")
    assert reason in output("-m", "vecenv", "--version", cwd=tmp_path)
    assert output("-c", SOURCES, cwd=tmp_path) == "{'py'}"


def test_every_module_with_c_types_is_listed():
    typed = {path.with_suffix("") for path in compiled.PACKAGE.rglob("*.pxd")}
    listed = {compiled.source_of(name).with_suffix("") for name in compiled.modules()}
    assert {path.name for path in typed ^ listed} <= {"futex"}  # which is for Linux alone


@pytest.mark.parametrize(
    "game",
    [
        "mock:battle",
        "gym:CartPole-v1",
        "gym:lbforaging:Foraging-8x8-2p-1f-v3",
        "pettingzoo:simple_tag",
        "pettingzoo:connect_four",
    ],
)
def test_batches_statistics_and_games_can_be_copied(game):
    with vecenv.make(game, 2, workers=0, max_episode_steps=1, transforms=[copy.deepcopy]) as envs:
        envs.reset()
        batch = envs.step(envs.sample_actions())
        assert_same(contents(pickle.loads(pickle.dumps(batch))), contents(batch))
        assert pickle.loads(pickle.dumps(envs.stats)).summary()["episodes"] == 2

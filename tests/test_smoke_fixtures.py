import subprocess
import sys

import pytest

ANOTHER_PROJECT = """
import sys
import pytest

def test_vecenv_is_not_imported():
    assert "pytest_vecenv" in sys.modules and not {"vecenv", "numpy"} & set(sys.modules)

@pytest.mark.parametrize(("vecenv_game", "vecenv_fault"), [("mock:battle", "lose")])
@pytest.mark.parametrize("vecenv_options", [{"workers": 0}])
def test_too_short(vecenv_faulty_envs):
    vecenv_faulty_envs.reset()
"""


@pytest.mark.parametrize("vecenv_options", [{"num_envs": 3, "workers": 0}])
def test_options_reach_the_runner(vecenv_envs, vecenv_game):
    assert (vecenv_envs.spec.name, len(vecenv_envs.reset())) == (vecenv_game, 3)
    assert vecenv_envs.processes() == []


@pytest.mark.parametrize("vecenv_game", ["mock:battle"])
def test_the_fault_comes_once_and_play_goes_on(vecenv_faulty_envs):
    envs = vecenv_faulty_envs
    envs.reset()
    faulted = [bool(envs.step(envs.sample_actions()).faulted[0]) for _ in range(8)]
    assert faulted == [step == 3 for step in range(1, 9)]


def test_another_project_pays_nothing_and_cannot_pass_without_a_fault(tmp_path):
    (tmp_path / "test_other.py").write_text(ANOTHER_PROJECT)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "2 passed, 1 error" in output and "met no fault" in output

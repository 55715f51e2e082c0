"""vecenv is on no index, so nothing may tell a user to ask one for it."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import vecenv

ROOT = Path(__file__).parents[2]
BY_NAME = re.compile(
    r"""pip install\s+\\?['"]?vecenv\b(?!(\[[^]]*\])? @)|pip_install\(.{0,2}vecenv"""
)


def test_no_message_or_page_installs_vecenv_by_its_name():
    patterns = ("vecenv/**/*.py", "servers/**/*.py", "examples/**/*.py", "docs/**/*.md", "*.md")
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert BY_NAME.search("pip install 'vecenv[plot]'") and len(paths) > 300
    assert [path for path in paths if BY_NAME.search(path.read_text())] == []


def test_a_hint_names_the_package_and_the_running_interpreter(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(vecenv.MissingPackageError) as caught:
        vecenv.make("mock:battle", backend="ray")
    command = shlex.split(str(caught.value).rpartition("run: ")[2])
    assert command == [sys.executable, "-m", "pip", "install", "ray"]

"""Imports run one way, and the package loads nothing heavy until it is used."""

import ast
import subprocess
import sys
from pathlib import Path

import vecenv

ROOT = Path(__file__).parent.parent

# From the bottom up. A part may import only from the lines above its own.
LAYERS = [
    "errors restarts scope cpus nested",
    "family spaces seeding arguments protos video supervisor",
    "game stats",
    "spec speedups",
    "buffers messages",
    "reach",
    "stepping games",
    "backends transforms",
    "running faults",
    "making playing episode_log",
    "adapters bench checking evaluation recording rollout servers",
    "cli",
    "__init__ __main__",
]
HEIGHT = {part: height for height, line in enumerate(LAYERS) for part in line.split()}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("vecenv."))


def test_imports_point_toward_the_records():
    files = {
        path: path.relative_to(ROOT).with_suffix("").parts[1]
        for path in ROOT.glob("vecenv/**/*.py")
    }
    files.update(dict.fromkeys(ROOT.glob("servers/*.py"), "servers"))
    assert set(files.values()) == set(HEIGHT)
    wrong = [
        (str(path.relative_to(ROOT)), other)
        for path, part in files.items()
        for other in set(imported_parts(path)) - {part, "__version__"}
        if HEIGHT[other] >= HEIGHT[part] or other == "servers"
    ]
    assert wrong == []


def test_importing_loads_no_service_trainer_or_game():
    script = "import sys, vecenv; from vecenv import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    heavy = {"grpc", "google.protobuf", "ray", "torch", "xuance", "pettingzoo", "rich", "PIL"}
    assert "vecenv.running.runner" in loaded and not loaded & heavy


def test_public_modules_are_reached_from_the_package():
    assert vecenv.adapters.gymnasium.wrap and vecenv.transforms.FrameStack
    assert "evaluate" in dir(vecenv) and all(hasattr(vecenv, name) for name in dir(vecenv))
    assert not hasattr(vecenv, "nothing") and not hasattr(vecenv.adapters, "nothing")

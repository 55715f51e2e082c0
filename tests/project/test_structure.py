"""Imports run one way, and the package loads nothing heavy until it is used."""

import ast
import graphlib
import pickle
import re
import subprocess
import sys
from pathlib import Path

import vecenv

ROOT = Path(__file__).parents[2]

# From the bottom up. A part may import only from the lines above its own.
LAYERS = [
    "compiled errors",
    "arguments",
    "spec",
    "settings supervisor values",
    "table",
    "worker games",
    "hosts transforms",
    "store",
    "runner faults",
    "factory episode_log rollout",
    "adapters bench checking recording replaying servers",
    "cli",
    "__init__ __main__",
]
HEIGHT = {part: height for height, line in enumerate(LAYERS) for part in line.split()}


def modules():
    found = {}
    for path in [*ROOT.glob("vecenv/**/*.py"), *ROOT.glob("servers/**/*.py")]:
        parts = path.relative_to(ROOT).with_suffix("").parts
        name = ".".join(parts if parts[0] == "vecenv" else ("vecenv", *parts))
        found[name.removesuffix(".__init__")] = path
    return found


MODULES = modules()


def imports(module):
    """The package's own modules that `module` imports anywhere, in functions too."""
    package = module if MODULES[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from {alias.name for alias in node.names} & MODULES.keys()
        elif isinstance(node, ast.ImportFrom):
            source = f"{package}.{node.module}" if node.level else node.module
            for alias in node.names:
                names = [f"{source}.{alias.name}", source] * (alias.name != "__version__")
                yield from [name for name in names if name in MODULES][:1]


GRAPH = {module: set(imports(module)) for module in MODULES}


def part(module):
    return f"{module}.__init__".split(".")[1]


def test_imports_point_toward_the_core():
    assert set(map(part, MODULES)) == set(HEIGHT)
    wrong = [
        (module, other)
        for module, others in GRAPH.items()
        for other in others
        if part(other) != part(module)
        and (HEIGHT[part(other)] >= HEIGHT[part(module)] or part(other) == "servers")
    ]
    assert not wrong, wrong


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_few_modules_lie_loose_and_every_folder_is_installed():
    assert len(list(ROOT.glob("vecenv/*.py"))) <= 9
    listed = (ROOT / "pyproject.toml").read_text()
    packages = [name for name, path in MODULES.items() if path.stem == "__init__"]
    assert [name for name in packages if f'    "{name}",' not in listed] == []


def test_importing_loads_no_service_trainer_or_game():
    script = "import sys, vecenv; from vecenv import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    heavy = {"grpc", "google.protobuf", "ray", "torch", "xuance", "pettingzoo", "rich", "PIL"}
    assert "vecenv.runner.runner" in loaded and not loaded & heavy


def test_public_modules_are_reached_from_the_package():
    assert vecenv.adapters.gymnasium.wrap and vecenv.transforms.FrameStack
    assert "evaluate" in dir(vecenv) and all(hasattr(vecenv, name) for name in dir(vecenv))
    assert not hasattr(vecenv, "nothing") and not hasattr(vecenv.adapters, "nothing")


def test_what_users_pickled_with_the_first_release_loads():
    episode, family, error = pickle.loads((ROOT / "tests/data/records_v1.pickle").read_bytes())
    assert episode == vecenv.Episode(1, 2, (3.0,), vecenv.Outcome.WIN, {"coins": 4.0})
    assert family == vecenv.Family("heist", summed=["coins"])
    assert (type(error), error.env_id) == (vecenv.GameError, 5)


def test_what_users_pickled_with_the_second_release_loads():
    episode, fault = pickle.loads((ROOT / "tests/data/records_v2.pickle").read_bytes())
    assert (episode.index, episode.seed, episode.tag, episode.step) == (1, 1347493570, "easy", None)
    assert (fault.cause, fault.trace) == ("in step, the game was lost, by injection", None)


def private_attributes(path, of_self):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and re.match(
            "_(?!asdict|fields|make|replace)[a-z]", node.attr
        ):
            on_self = isinstance(node.value, ast.Name) and node.value.id == "self"
            if on_self == of_self:
                yield node.attr


def test_nothing_outside_the_runner_touches_its_private_members():
    inside = [path for module, path in MODULES.items() if part(module) == "runner"]
    private = {name for path in inside for name in private_attributes(path, True)}
    assert {"_engine", "_frame"} <= private
    for path in {*MODULES.values(), *ROOT.glob("benchmarks/**/*.py")} - set(inside):
        own = set(private_attributes(path, True))
        assert not set(private_attributes(path, False)) & private - own, path

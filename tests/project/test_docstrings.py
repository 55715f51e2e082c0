"""Every public name has a docstring, and the API reference shows exactly those names."""

import ast
import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import pytest

from vecenv import MissingPackageError

ROOT = Path(__file__).parents[2]


def public_names():
    """Those in any `__all__`. test_docs.py checks that docs/reference.md lists the same."""
    for path in [*sorted(ROOT.glob("vecenv/**/*.py")), ROOT / "pytest_vecenv.py"]:
        if declared := re.search(r"^__all__ = (\[.*?\])", path.read_text(), re.M | re.S):
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            for name in ast.literal_eval(declared[1]):
                yield f"{module.removesuffix('.__init__')}.{name}"


PUBLIC = list(public_names())
# The API reference shows each of these under its other name.
ALIASES = {
    "vecenv.checking.check": "vecenv.check",
    "vecenv.supervisor.ProcessInfo": "vecenv.ProcessInfo",
}


def load(name):
    module, _, attribute = name.rpartition(".")
    try:
        return getattr(importlib.import_module(module), attribute)
    except MissingPackageError as error:
        pytest.skip(str(error))


def has_docstring(value):
    """Dataclasses and named tuples that have none are given their signature as one."""
    text = (value.__doc__ or "").strip()
    return bool(text) and not (inspect.isclass(value) and text.startswith(f"{value.__name__}("))


def fields(kind):
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.name[0] != "_"]
    return getattr(kind, "_fields", ())


def members(kind):
    """The public methods and properties that vecenv gives a class, inherited ones too."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("vecenv."):
            found.update(vars(base))
    return {
        name: member
        for name, member in found.items()
        if name[0] != "_" and name not in fields(kind) and hasattr(member, "__get__")
    }


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_and_its_members_are_described(name):
    value = load(name)
    assert has_docstring(value)
    if inspect.isclass(value):
        assert [key for key, member in members(value).items() if not has_docstring(member)] == []
        described = re.findall(r"^ +(\w+): ", inspect.getdoc(value), re.M)
        assert [field for field in fields(value) if field not in described] == []


def test_the_api_reference_shows_exactly_the_public_names():
    page = (ROOT / "docs/api.md").read_text()
    shown = re.findall(r"^\.\. auto(?:class|exception|function):: ([\w.]+)", page, re.M)
    assert sorted(shown) == sorted(set(PUBLIC) - ALIASES.keys())
    for alias, name in ALIASES.items():
        assert load(alias) is load(name) and f"`{alias}`" in page

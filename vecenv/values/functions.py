"""Reads what a function refers to, and whether a worker would import it or be sent its code."""

from __future__ import annotations

import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

SCRIPTS = ("__main__", "__mp_main__")


def is_imported(named: Any) -> bool:
    """Whether a function or a class is found by its name, in a module other than the script."""
    found: Any = None if named.__module__ in SCRIPTS else sys.modules.get(named.__module__)
    for name in named.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is named


def code_in(code: types.CodeType) -> Iterator[types.CodeType]:
    """The code, and that of the functions and classes that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_in(constant)


@functools.lru_cache(4096)
def operands(code: types.CodeType, *operations: str) -> list[str]:
    steps = [step for each in code_in(code) for step in dis.get_instructions(each)]
    return sorted({step.argval for step in steps if step.opname in operations})


def globals_of(function: types.FunctionType) -> dict[str, Any]:
    """Those that it reads."""
    names, known = operands(function.__code__, "LOAD_GLOBAL", "LOAD_NAME"), function.__globals__
    return {name: known[name] for name in names if name in known}

"""Decides whether the step core runs compiled, before any of it is imported.

A module with a `.pxd` file beside it belongs to the core. The `.pxd` gives Cython its C types; the
`.py` holds all the logic, and runs unchanged without a compiler. Only a module with a `.pyx` has
two sources, because it does what Python cannot say.

Compiled modules call each other through C, so either all of them are used or none.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
import zlib
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parent
STAMP = PACKAGE / f"built.{sys.implementation.cache_tag}.txt"  # a clone may have several

_MODULES = """
    spec.seeding table.field table.table table.rules table.kernels store.tape supervisor.interrupts
    runner.states runner.presenter runner.journal hosts.local.packets hosts.local.handle
    worker.stepper worker.lifted worker.packing worker.infos worker.snapshot
    worker.global_generators
    games.common.agent_dicts games.common.global_state games.gymnasium.steps games.smac.steps
    games.pettingzoo.parallel_steps games.pettingzoo.turns games.xuance.ledger
    games.built_in.luck games.built_in.instances games.mpe.maths games.mpe.world games.mpe.scenarios
    games.lbf.orchards games.rware.floors games.rware.traffic
"""
if sys.platform == "linux":
    _MODULES += "hosts.local.futex"


def modules() -> list[str]:
    return [f"vecenv.{name}" for name in _MODULES.split()]


def _path(module: str, suffix: str) -> Path:
    return PACKAGE.parent / (module.replace(".", "/") + suffix)


def source_of(module: str) -> Path:
    """The file that Cython compiles."""
    primitives = _path(module, ".pyx")
    return primitives if primitives.exists() else _path(module, ".py")


def source_digest() -> str:
    digest = 0
    for module in modules():
        for path in (source_of(module), _path(module, ".pxd")):
            digest = zlib.crc32(path.read_bytes(), digest)
    return f"{digest:08x}"


def _why_unbuilt() -> str | None:
    suffix = importlib.machinery.EXTENSION_SUFFIXES[0]
    if not STAMP.exists() or not all(_path(module, suffix).exists() for module in modules()):
        return "it was installed without a C compiler"
    if STAMP.read_text() != source_digest():
        return "its source has changed since it was installed"
    return None


def is_built() -> bool:
    return _why_unbuilt() is None


class _FromSource:
    """An import hook. Python would prefer an extension to the `.py` file beside it."""

    @staticmethod
    def find_spec(name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name.startswith("vecenv.") and name in modules():
            return importlib.util.spec_from_file_location(name, _path(name, ".py"))
        return None


_OBSTACLE = "VECENV_NO_C is set" if os.environ.get("VECENV_NO_C", "0") != "0" else _why_unbuilt()
COMPILED = _OBSTACLE is None
DESCRIPTION = "compiled core" if COMPILED else f"core not compiled: {_OBSTACLE}"


if not COMPILED and __name__ == "vecenv.compiled":  # and not run by setup.py
    sys.meta_path.insert(0, _FromSource)

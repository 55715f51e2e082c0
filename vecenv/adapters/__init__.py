"""The runner in the form that each trainer expects."""

import importlib
from types import ModuleType

_ADAPTERS = (
    "benchmarl",
    "ding",
    "epymarl",
    "gymnasium",
    "onpolicy",
    "pettingzoo",
    "rllib",
    "sb3",
    "skrl",
    "torchrl",
    "xuance",
)


def __getattr__(name: str) -> ModuleType:
    if name in _ADAPTERS:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

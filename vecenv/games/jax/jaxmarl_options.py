"""Builds a JaxMARL env from options, which JaxMARL itself would ignore or fail on much later."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxmarl import environments
from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

from vecenv.arguments import require_int
from vecenv.errors import ConfigError
from vecenv.games.common.naming import suggest

# What the particle games read from **kwargs, by a value of each one's type.
_PHYSICS = {
    **dict.fromkeys(("damping", "contact_force", "contact_margin"), 0.0),
    **dict.fromkeys(("rad", "mass", "accel", "max_speed", "u_noise", "c_noise"), jnp.zeros(0)),
    **dict.fromkeys(("moveable", "silent", "collide"), jnp.zeros(0, bool)),
}
_SET_BY_THE_MAP = {
    "num_allies",
    "num_enemies",
    "smacv2_position_generation",
    "smacv2_unit_type_generation",
}


def build_env(name: str, class_name: str, options: Mapping[str, Any]) -> Any:
    kind = getattr(environments, class_name)
    defaults = _defaults(kind)
    if unknown := [key for key in options if key not in defaults]:
        raise ConfigError(f"{name} has no option {unknown[0]!r}. {suggest(unknown[0], defaults)}")
    if options.get("scenario") is not None and (ignored := _SET_BY_THE_MAP & set(options)):
        raise ConfigError(f"{name}: the map sets {min(ignored)}; give one or the other")
    named = {"scenario": MAP_NAME_TO_SCENARIO, "layout": environments.overcooked_layouts}
    values = {}
    for key, value in options.items():
        if key in named and isinstance(value, str) and not isinstance(defaults[key], str):
            if value not in named[key]:
                raise ConfigError(f"{name} has no {key} {value!r}. {suggest(value, named[key])}")
            value = named[key][value]
        values[key] = _checked(name, key, value, defaults[key])
    try:
        return kind(**values)
    except Exception as error:
        if not options:
            raise
        raise ConfigError(f"{name} cannot be built with {dict(options)}: {error!r}") from error


def _defaults(kind: Any) -> dict[str, Any]:
    """The defaults of a class's constructor, and of the one to which it hands its `**kwargs`."""
    parameters = inspect.signature(kind).parameters.values()
    own = {p.name: p.default for p in parameters if p.kind is not p.VAR_KEYWORD}
    if len(own) == len(parameters):
        return own
    if kind is environments.HeuristicEnemySMAX:
        return _defaults(environments.SMAX) | own
    return (_PHYSICS if kind is environments.SimpleMPE else _defaults(environments.SimpleMPE)) | own


def _checked(name: str, key: str, value: Any, default: Any) -> Any:
    if key == "max_steps":
        return require_int(key, value)
    if isinstance(default, jnp.ndarray | np.ndarray) and isinstance(value, list | tuple):
        return (
            jnp.array(value, default.dtype) if isinstance(default, jnp.ndarray) else np.array(value)
        )
    is_flag = isinstance(value, bool | np.bool_)
    if isinstance(default, bool) and not is_flag:
        raise ConfigError(f"{name}: option {key} must be True or False, not {value!r}")
    if type(default) in (int, float) and (is_flag or not isinstance(value, numbers.Real)):
        raise ConfigError(f"{name}: option {key} must be a number, not {value!r}")
    return float(value) if type(default) is float else value

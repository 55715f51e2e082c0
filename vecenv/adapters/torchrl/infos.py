"""Turns chosen entries of the games' infos into arrays, since TorchRL's specs are fixed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.adapters.common.agent_infos import agent_infos
from vecenv.adapters.common.agent_slots import is_same
from vecenv.errors import ConfigError
from vecenv.spec.groups import Spec
from vecenv.spec.nested import to_array

InfoKeys = Sequence[str] | Mapping[str, Sequence[int]]
_Shapes = dict[str, tuple[int, ...]]
_Info = Mapping[Any, Any]


class InfoReader:
    """Each entry comes as ("info", key), with zeros where ("has_info", key) is false.

    Attributes:
        of_env, of_agents: The space of what is shown at the root, and in every group, by its path.
    """

    def __init__(self, spec: Spec, keys: InfoKeys | None, agent_keys: InfoKeys) -> None:
        # Nobody asked for the default keys, so there a value that does not fit counts as missing.
        self._has_default_keys = keys is None
        if keys is None:
            family = spec.family
            keys = [key for key in (family.outcome, *family.figures) if key] if family else []
        self._spec = spec
        self._shapes = _shapes("info_keys", keys)
        self._agent_shapes = _shapes("agent_info_keys", agent_keys)
        self.of_env, self.of_agents = _spaces(self._shapes), _spaces(self._agent_shapes)

    def _look_up(self, info: _Info, key: str) -> Any:
        """As a family does: in the env's info, or else what its agents' infos agree on."""
        if key in info:
            return info[key]
        given = [own[key] for own in agent_infos(info, self._spec.agents) if key in own]
        family = self._spec.family
        is_first_seats = family is not None and family.duel and key == family.outcome
        if is_first_seats or all(is_same(given[0], other) for other in given[1:]):
            return given[0] if given else None
        if self._has_default_keys:
            return None
        raise ConfigError(
            f"the agents' infos differ under {key!r}, so the env has no one value for it; move "
            "that key from info_keys to agent_info_keys"
        )

    def read(self, infos: list[Any], env_ids: list[int]) -> dict[tuple[str, ...], np.ndarray]:
        """A row for each info, by the path in the env's tensordict."""
        arrays: dict[tuple[str, ...], np.ndarray] = {}
        agents = self._spec.agents
        for key, shape in self._shapes.items():
            found = [self._look_up(info, key) if info else None for info in infos]
            stacked = _stack(key, shape, found, env_ids, skips_unfit=self._has_default_keys)
            arrays["info", key], arrays["has_info", key] = stacked
        if not self._agent_shapes:
            return arrays
        by_agent = [agent_infos(info, agents) for info in infos]
        for name, group in self._spec.groups.items():
            for key, shape in self._agent_shapes.items():
                columns = [
                    _stack(key, shape, [row[agent].get(key) for row in by_agent], env_ids)
                    for agent in group.indices
                ]
                values, given = zip(*columns, strict=True)
                arrays[name, "info", key] = np.stack(values, axis=1)
                arrays[name, "has_info", key] = np.stack(given, axis=1)
        return arrays


def _shapes(argument: str, keys: Any) -> _Shapes:
    try:
        given = keys if isinstance(keys, Mapping) else dict.fromkeys(keys, ())
        shapes = {key: np.empty(shape, bool).shape or (1,) for key, shape in given.items()}
        if not isinstance(keys, str) and all(isinstance(key, str) for key in shapes):
            return shapes
    except (TypeError, ValueError):
        pass
    raise ConfigError(
        f"{argument} must be a list of names, or a dict from name to shape, not {keys!r}"
    )


def _spaces(shapes: _Shapes) -> dict[tuple[str, str], Space[Any]]:
    found: dict[tuple[str, str], Space[Any]] = {}
    for key, shape in shapes.items():
        found["info", key] = spaces.Box(-np.inf, np.inf, shape, np.float32)
        found["has_info", key] = spaces.Box(0, 1, (1,), np.bool_)
    return found


def _stack(
    key: str,
    shape: tuple[int, ...],
    found: list[Any],
    env_ids: list[int],
    skips_unfit: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    values, given = np.zeros((len(found), *shape), np.float32), np.zeros((len(found), 1), bool)
    rows = [row for row, value in enumerate(found) if value is not None]
    if (array := _fitting([found[row] for row in rows], shape, len(rows))) is not None:
        values[rows], given[rows] = array, True
        return values, given
    for row in rows:
        if (array := _fitting(found[row], shape)) is not None:
            values[row], given[row] = array, True
        elif not skips_unfit:
            raise ConfigError(
                f"env {env_ids[row]}'s info has {found[row]!r} under {key!r}, but TorchRL was "
                f"promised numbers of shape {shape}; give wrap() that key's shape, or leave the "
                "key out"
            )
    return values, given


def _fitting(value: Any, shape: tuple[int, ...], *lead: int) -> np.ndarray | None:
    try:
        array = to_array(value)
    except ValueError:  # ragged
        return None
    fits = array.dtype.kind in "biuf" and (array.shape[len(lead) :] or (1,)) == shape
    return array.reshape(*lead, *shape) if fits else None

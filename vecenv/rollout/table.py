"""The arrays of a rollout, while they are being filled."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vecenv.errors import ConfigError
from vecenv.spec.nested import map_arrays
from vecenv.spec.spaces import blank


class Table:
    """Arrays whose leading axes are `lead`. Each takes the rest of its form from its first rows."""

    def __init__(self, lead: tuple[int, ...]) -> None:
        self.fields: dict[str, Any] = {}
        self._lead = lead
        self._forms: dict[str, Any] = {}

    def put(self, name: str, at: tuple[Any, ...], value: Any) -> None:
        if name not in self.fields:
            self.fields[name] = map_arrays(
                lambda rows: blank((*self._lead, *rows.shape[1:]), rows.dtype), value
            )
        map_arrays(lambda array, rows: array.__setitem__(at, rows), self.fields[name], value)

    def put_checked(self, name: str, at: tuple[Any, ...], value: Any, count: int) -> None:
        """Check and put what the policy gives, which numpy would silently broadcast or round."""
        _check_rows(name, value, count)
        form = map_arrays(lambda rows: f"{rows.dtype}{list(rows.shape[1:])}", value)
        if form != self._forms.setdefault(name, form):
            raise ConfigError(
                f"the policy's {name} changed from {self._forms[name]} to {form} for each env; "
                "return the same keys, shapes and dtypes on every step"
            )
        self.put(name, at, value)


def _check_rows(name: str, value: Any, count: int) -> None:
    if isinstance(value, (Mapping, tuple)):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check_rows(f"{name}[{key!r}]", part, count)
    elif value is not None and value.shape[:1] != (count,):
        raise ConfigError(
            f"the policy's {name} has shape {value.shape}; "
            f"give it a row for each of the batch's {count} envs"
        )

"""Keeps the parts of frames that are not arrays, such as text.

In the table such a part is a *ticket*: a number that its stepper has chosen, or 0 for nothing.
It is therefore copied, hidden and kept as any number is, while its value comes with the reply.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from vecenv.table.layout import Frame
from vecenv.table.table import Table
from vecenv.worker.snapshot import snapshot


class ObjectTable:
    """The values of the tickets that are in `table`."""

    def __init__(self, table: Table) -> None:
        self._places = table.layout.object_places
        self._tickets = [
            fields[place].array for fields in (table.frames, table.final) for place in self._places
        ]
        self._most_values = 2 * sum(tickets.size for tickets in self._tickets)
        self._values: dict[int, Any] = {}

    def add(self, by_env: Mapping[int, Mapping[int, Any]]) -> None:
        for values in by_env.values():
            self._values.update(values)
        if len(self._values) > self._most_values:
            held = set().union(*[tickets.ravel().tolist() for tickets in self._tickets])
            self._values = {ticket: self._values[ticket] for ticket in held & self._values.keys()}

    def value_of(self, ticket: int) -> Any:
        return self._values.get(ticket)

    def redeem(self, frame: Frame) -> None:
        """Put arrays of objects in place of the frame's arrays of tickets."""
        for place in self._places:
            frame[place] = np.frompyfunc(self._copy_of, 1, 1)(frame[place])

    def _copy_of(self, ticket: int) -> Any:
        return snapshot(self._values.get(ticket))

"""What the runner and a stepper say to each other. Arrays are not in it: they are in the table.

A command names its `rows` in ascending order, and its lists have an entry for each. A row has at
most one command outstanding, and is answered exactly once, by a reply that lists it. A failure that
strikes an idle row is the answer to its next command.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.errors import Failure, Phase
from vecenv.spec.game import BatchedGame, Game, GameSpec
from vecenv.table.batch_arrays import info_at
from vecenv.table.blocks import NO_BLOCK

Builder = Callable[[int], Game | BatchedGame]
NO_ROWS = np.empty(0, np.int64)


class Start(NamedTuple):
    """Build games in place of any that these rows have, and give them the caller's attributes.

    Attributes:
        apart: Other envs go on meanwhile, and must not be held up.
    """

    rows: np.ndarray
    seeds: list[int]
    attributes: list[Mapping[str, Any]]
    apart: bool = False


class Built(NamedTuple):
    """The answer to a `Start`.

    Attributes:
        is_batched: The game is one object for all the rows of its worker.
        takes_seed: Another seed could have built another game.
    """

    spec: GameSpec
    is_batched: bool
    takes_seed: bool


class Reset(NamedTuple):
    """Begin episodes and write their first frames to the target slots. Results are left alone."""

    rows: np.ndarray
    seeds: list[int | None]
    options: list[Mapping[str, Any] | None]
    all_infos: bool = False


class Step(NamedTuple):
    """Play the actions in the table. Write the results, and the frames to the target slots.

    A row whose episode had ended spends the step on its reset.

    Attributes:
        resets: A row whose episode ends begins its next at once.
        all_infos: Keep every info, whatever the settings say.
        block: Where to write the caller's copy.
        places, total: For one worker's part of a step, its rows' places in the block, and how
            many that has. By default these rows are all of them.
    """

    rows: np.ndarray
    resets: bool = False
    all_infos: bool = False
    block: int = NO_BLOCK
    places: np.ndarray = NO_ROWS
    total: int = 0


class Verb(str, enum.Enum):
    """What a `Request` does. Users have the first four; the stepper answers the others itself."""

    CALL = "call"
    GET = "get"
    SET = "set"
    RENDER = "render"
    OPTIONS = "options"  # keep the argument for the row's later resets
    CHECK = "check"  # fail as a fault if the game or one of its processes has gone
    ABOUT = "about"  # the game's wrappers, render mode and metadata
    KIND = "kind"  # whether `name` is a method, a value or missing
    SOURCE = "source"  # the object that the factory returned
    SHARERS = "sharers"  # the first and the number of the rows that have one `name` between them


class Request(NamedTuple):
    """One use of a game object."""

    verb: Verb
    name: str = ""
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] | None = None


class Call(NamedTuple):
    """Reach the game objects, with one request for each row."""

    rows: np.ndarray
    requests: list[Request]


Command = Start | Reset | Step | Call
PHASES: dict[type, Phase] = {
    Start: Phase.START,
    Reset: Phase.RESET,
    Step: Phase.STEP,
    Call: Phase.CALL,
}


def subset(command: Any, positions: np.ndarray) -> Any:
    """The same command for only the rows at `positions`."""

    def part(field: Any) -> Any:
        if isinstance(field, list):
            return [field[position] for position in positions.tolist()]
        return field[positions] if isinstance(field, np.ndarray) and len(field) else field

    return type(command)(*map(part, command))


def joined(commands: Sequence[Any]) -> Any:
    """As one, commands that differ only in their rows and lists. They are in ascending order."""

    def whole(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], list):
            return list(itertools.chain.from_iterable(parts))
        return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0]

    return type(commands[0])(*map(whole, zip(*commands, strict=True)))


def partition(rows: Sequence[int], hosts: int) -> list[Sequence[int]]:
    """Deal rows into consecutive runs whose lengths differ by at most one."""
    edges = [len(rows) * host // hosts for host in range(hosts + 1)]
    return [rows[start:stop] for start, stop in itertools.pairwise(edges)]


# Some rows, and their infos as a game gave them: a list of dicts, or one dict of arrays.
InfoRows = tuple[list[int], Any]


def infos_by_row(parts: Sequence[InfoRows]) -> dict[int, Any]:
    return {row: info_at(infos, at) for rows, infos in parts for at, row in enumerate(rows)}


class Reply:
    """The answer for `rows`. All else is empty after an ordinary step.

    Attributes:
        values: By row, the result of a `Call` or the `Built` of a `Start`.
        objects: By row, the values of new tickets; see runner/objects.py.
        infos: From steps. `reset_infos` are from resets of any kind.
        logs: Log entries. A reply for no row at all may have some.
    """

    __slots__ = ("failures", "infos", "logs", "objects", "reset_infos", "rows", "values")

    def __init__(self, rows: np.ndarray, failures: dict[int, Failure] | None = None) -> None:
        self.rows = rows
        self.failures = failures or {}
        self.values: dict[int, Any] = {}
        self.objects: dict[int, dict[int, Any]] = {}
        self.infos: list[InfoRows] = []
        self.reset_infos: list[InfoRows] = []
        self.logs: list[dict[str, Any]] = []

    def is_ordinary(self) -> bool:
        usual = self.infos or self.reset_infos or self.objects
        return not (usual or self.failures or self.values or self.logs)

    def news(self) -> tuple[Any, ...]:
        return self.failures, self.values, self.objects, self.infos, self.reset_infos, self.logs

    def add(self, news: tuple[Any, ...]) -> None:
        """Take in what `news` gave."""
        failures, values, objects, infos, reset_infos, logs = news
        self.failures.update(failures)
        self.values.update(values)
        for row, tickets in objects.items():
            self.objects.setdefault(row, {}).update(tickets)
        self.infos += infos
        self.reset_infos += reset_infos
        self.logs += logs

    def split(self, size: int = 1) -> Iterator[Reply]:
        """Replies of `size` rows. The first has the logs."""
        infos = [infos_by_row(self.infos), infos_by_row(self.reset_infos)]
        for start in range(0, len(self.rows), size):
            part = Reply(self.rows[start : start + size])
            if not self.is_ordinary():
                rows = part.rows.tolist()
                dicts = self.failures, self.values, self.objects, *infos
                own = [{row: each[row] for row in rows if row in each} for each in dicts]
                listed = [[(list(each), list(each.values()))] if each else [] for each in own[3:]]
                part.add((*own[:3], *listed, [] if start else self.logs))
            yield part

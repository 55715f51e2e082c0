"""Where a log stands, as a checkpoint keeps it."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vecenv.episode_log.records import Record
from vecenv.runner import control
from vecenv.runner.runner import Runner

logger = logging.getLogger("vecenv")

_NOTE = "episode_logs"


class Place(NamedTuple):
    """A log's place after a write.

    Attributes:
        part, records: The part of the run that it is writing, and how many records that has.
        faults: How many of the runner's faults it has dealt with.
    """

    run: str
    part: str
    records: int
    faults: int


def note(envs: Runner, place: Place) -> None:
    control.notes(envs).setdefault(_NOTE, {})[place.run] = place._asdict()


def noted(envs: Runner) -> list[Place]:
    """The places that the runner keeps. A damaged one is left out, so its log begins a new run."""
    notes = control.notes(envs).get(_NOTE)
    kinds = dict(zip(Place._fields, (str, str, int, int), strict=True))
    return [
        Place(*(each[key] for key in kinds))
        for each in (notes.values() if isinstance(notes, dict) else ())
        if isinstance(each, dict) and all(type(each.get(key)) is kinds[key] for key in kinds)
    ]


def find(places: Sequence[Place], records: Iterable[Record]) -> Place | None:
    """The last of the places that a file has."""
    by_part = {place.part: place for place in places}
    found, is_inside, count = None, False, 0
    for record in records:
        if record["type"] in ("run", "resume"):
            place = by_part.get(record["part" if record["type"] == "resume" else "run"])
            if is_inside := place is not None:
                found, count = place, 0
        elif found is not None and is_inside and record.get("run") == found.run:
            count += 1
    if found is None or count >= found.records:
        return found
    logger.warning(
        "the log lacks %d records that run %s had written when its state was saved",
        found.records - count,
        found.run,
    )
    return found._replace(records=count)

"""Where a log stands, as a checkpoint keeps it."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from vecenv.episode_log.records import Record
from vecenv.runner.runner import Runner, engine_of

logger = logging.getLogger("vecenv")

_NOTE = "episode_logs"


class Place(NamedTuple):
    """A log's place after a write.

    Attributes:
        part, records: The part of the run that it is writing, and how many records that has.
        faults: How many of the runner's faults it has dealt with.
        episodes: Likewise, or `None` if the checkpoint does not say, or the log keeps spans.
        span: The `Mark` at which its open span began, or `None` if it keeps every episode.
    """

    run: str
    part: str
    records: int
    faults: int
    episodes: int | None
    span: Any = None


def note(envs: Runner, place: Place) -> None:
    engine_of(envs).notes.setdefault(_NOTE, {})[place.run] = {
        **place._asdict(),
        "span": place.span and list(place.span),
    }


def noted(envs: Runner) -> list[Place]:
    """The places that the runner keeps. A damaged one is left out, so its log begins a new run."""
    notes = engine_of(envs).notes.get(_NOTE)
    types = [str], [str], [int], [int], [int, type(None)], [list, type(None)]
    kinds: dict[str, Any] = dict(zip(Place._fields, types, strict=True))
    return [
        Place._make(map(each.get, kinds))
        for each in (notes.values() if isinstance(notes, dict) else ())
        if isinstance(each, dict) and all(type(each.get(key)) in kinds[key] for key in kinds)
    ]


def find(
    places: Sequence[Place], records: Iterable[Record], steps: int
) -> tuple[Place | None, list[Record]]:
    """The last of the places that a file has, and what its part logged next, up to `steps`."""
    by_part = {place.part: place for place in places}
    found, is_inside, count = None, False, 0
    later: list[Record] = []
    for record in records:
        if record["type"] in ("run", "resume"):
            place = by_part.get(record["part" if record["type"] == "resume" else "run"])
            if is_inside := place is not None:
                found, count, later = place, 0, []
        elif found is not None and is_inside and record.get("run") == found.run:
            count += 1
            if count > found.records and record["type"] in ("episode", "fault"):
                later += [record] * ((record.get("steps") or 0) <= steps)
    if found is None or count >= found.records:
        return found, later
    logger.warning(
        "the log lacks %d records that run %s had written when its state was saved",
        found.records - count,
        found.run,
    )
    return found._replace(records=count), later

"""Where a log stands, as a checkpoint keeps it, and what it still owed when that was saved."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vecenv.core.stats import Episode, Fault
from vecenv.episode_log.records import Record
from vecenv.runner import control
from vecenv.runner.runner import Runner

logger = logging.getLogger("vecenv")

_NOTE = "episode_logs"


class Place(NamedTuple):
    """A log's place after a write.

    Attributes:
        part, records: The part of the run that it is writing, and how many records that has.
        steps, episodes, faults: The runner's totals at the time.
    """

    run: str
    part: str
    records: int
    steps: int
    episodes: int
    faults: int


def note(envs: Runner, place: Place) -> None:
    control.notes(envs).setdefault(_NOTE, {})[place.run] = place._asdict()


def noted(envs: Runner) -> list[Place]:
    """One that is damaged counts as missing, so that its log begins a new run."""
    notes = control.notes(envs).get(_NOTE)
    kinds = dict(zip(Place._fields, (str, str, int, int, int, int), strict=True))
    return [
        Place(*map(each.get, kinds))  # type: ignore[arg-type]
        for each in (notes.values() if isinstance(notes, dict) else ())
        if isinstance(each, dict) and all(type(each.get(key)) is kinds[key] for key in kinds)
    ]


def find(places: Sequence[Place], records: Iterable[Record]) -> tuple[Place, list[Record]] | None:
    """The last of the places that a file has, and the records of its part that come after it."""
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
            if count > found.records:
                later.append(record)
    if found is None:
        return None
    if count < found.records:
        logger.warning(
            "the log lacks %d records that run %s had written when its state was saved",
            found.records - count,
            found.run,
        )
    return found._replace(records=min(count, found.records)), later


def faults_since(envs: Runner, place: Place, total: int) -> list[Fault]:
    return list(envs.stats.faults)[place.faults - total :] if total > place.faults else []


def written_late(later: Sequence[Record], faults: Sequence[Fault], episodes: int) -> list[Record]:
    """Those of the records after a place that tell of what happened before the state was saved.

    Args:
        faults, episodes: The state's faults that came after the place, and its total of episodes.
    """
    known = {(fault.env, fault.time) for fault in faults}
    for count, record in enumerate(later):
        is_known = record["type"] == "fault" and (record["env"], record.get("time")) in known
        if not is_known and (record["type"], record.get("total")) != ("episode", episodes):
            return list(later[:count])
    return list(later)


def never_written(
    envs: Runner, missed: int, newer: int, late: Sequence[Record]
) -> list[Episode]:
    """Of the `missed` episodes of a state's last step, those that a kill kept from the file.

    Args:
        newer: How many episodes have finished since the load.
    """
    logged = {record["env"] for record in late if record["type"] == "episode"}
    if missed <= len(logged):
        return []
    recent = list(envs.stats.episodes)[-missed - newer : -newer or None]
    owed = [episode for episode in recent if episode.env not in logged]
    if lost := missed - len(logged) - len(owed):
        logger.warning(
            "the log lacks %d episodes of the step before the checkpoint, which are more than "
            "stats_window holds; call write() before state_dict()",
            lost,
        )
    return owed

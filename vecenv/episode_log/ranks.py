"""Each rank of a run writes a file of its own, and those are read as one.

Network file systems do not keep the appends of several nodes apart. Nor can ranks agree on an id
without talking, so the reader finds out which runs belong together.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import logging
import os
import re
import zlib
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any

from vecenv.episode_log.history import Run
from vecenv.episode_log.records import Record, is_number
from vecenv.table.totals import MEANS

logger = logging.getLogger("vecenv")

_RANKED = re.compile(r"(.*)\.rank[1-9][0-9]*(\.[^.]*)?")
# All ranks of a launch have the same, and other launches seldom do.
_LAUNCH = ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "MASTER_PORT")
_DRIFT = 0.1  # by what share faults and resets may have moved two ranks' counts of steps apart


def path_of(path: Path, rank: int) -> Path:
    if not rank or (path.exists() and not path.is_file()):  # such as /dev/null
        return path
    return path.with_name(f"{path.stem}.rank{rank}{path.suffix}")


def launch() -> str:
    return f"{zlib.crc32(repr(list(map(os.environ.get, _LAUNCH))).encode()):08x}"


@functools.lru_cache(4096)
def log_of(path: str) -> str:
    """The name that the rank's `EpisodeLog` was given."""
    found = _RANKED.fullmatch(path)
    return path if found is None else found[1] + (found[2] or "")


def files_of(logs: Iterable[str]) -> list[str]:
    """The logs and their other ranks' files, each once."""
    beside: dict[str, dict[str, list[str]]] = {}  # by folder, and then by log
    files: dict[str, str] = {}
    for log in logs:
        folder, name = os.path.split(log)
        if folder not in beside:
            beside[folder] = {}
            with contextlib.suppress(OSError, ValueError):
                for each in sorted(filter(_RANKED.fullmatch, os.listdir(folder or "."))):
                    beside[folder].setdefault(log_of(each), []).append(os.path.join(folder, each))
        others = beside[folder].get(name, [])
        for path in others if others and not os.path.exists(log) else [log, *others]:
            files.setdefault(os.path.realpath(path), path)
    return list(files.values())


class Team:
    """The runs of several ranks, as one `run`. Its steps are those of all its envs."""

    def __init__(self, members: Sequence[Run]) -> None:
        first, sizes = members[0], [each.header["num_envs"] for each in members]
        self._first_envs = dict(zip(members, itertools.accumulate([0, *sizes]), strict=False))
        self._summaries: list[Record] = []
        self._record_steps: dict[tuple[str, int], int] = {}
        self._record_counts: collections.Counter[tuple[Run, str]] = collections.Counter()
        seeds = [seed for each in members for seed in each.header.get("seeds") or ()]
        whole = {"num_envs": sum(sizes), "seeds": seeds}
        self.run = Run(first.path, first.header | whole, len(members))

    def adopt(self, member: Run, record: Record) -> Record | None:
        """A rank's record as the whole run's, or `None` if another rank's stands for it."""
        envs, kind = self.run.header["num_envs"], record["type"]
        if kind == "summary":
            self._summaries.append(record)
            if len(self._summaries) != len(self._first_envs):
                return None
            opening = {key: record.get(key) for key in ("version", "type", "time")}
            return _merged(self._summaries) | opening | {"run": self.run.header["run"]}
        if kind == "run":
            if record["run"] != self.run.header["run"]:
                return None
            record = dict(self.run.header)
        for key in ("steps", "begins"):
            if isinstance(record.get(key), int):
                record[key] = record[key] * envs // max(member.header["num_envs"], 1)
        if kind in ("episode", "fault"):
            record["env"] += self._first_envs[member]
        if kind == "record":  # each rank's nth of a name belongs at one step
            self._record_counts[member, (name := record["name"])] += 1
            nth = name, self._record_counts[member, name]
            steps = self._record_steps.setdefault(nth, record["steps"])
            if abs(steps - record["steps"]) <= _DRIFT * steps:
                record["steps"] = steps
        record["run"], record["rank"] = self.run.header["run"], _rank(member)
        return record


def teams_of(runs: Sequence[Run], files: Container[str]) -> dict[Run, Team | None]:
    """Lacks a run that is alone, and has `None` for one that is left over from a deleted log."""
    launches: dict[str, list[Run]] = {}
    for run in runs:
        if "rank" in run.header:
            key = repr([run.header.get(key) for key in ("game", "ranks", "launch")])
            launches.setdefault(key, []).append(run)
    teams: dict[Run, Team | None] = {}
    for members in itertools.chain.from_iterable(map(_matched, launches.values())):
        first = members[0]
        if _rank(first) and log_of(first.path) != first.path and log_of(first.path) in files:
            logger.warning(
                "%s: the run %s is left out, since %s has none of its launch; to see it, name only "
                "this file",
                *(first.path, first.header["run"], log_of(first.path)),
            )
            teams |= dict.fromkeys(members)
        elif len(members) > 1:
            teams |= dict.fromkeys(members, Team(members))
    return teams


def _matched(runs: Sequence[Run]) -> list[list[Run]]:
    """Each rank joins the likeliest run of the lowest rank."""
    counts: collections.Counter[str] = collections.Counter()
    turns = {}
    for run in runs:
        turns[run] = counts[run.path]
        counts[run.path] += 1

    def distance(pair: tuple[Run, Run]) -> tuple[Any, ...]:
        """Nothing here need be equal: users put the rank in paths, settings and seeds."""
        run, first = pair
        return (
            log_of(run.path) != log_of(first.path),
            sum(value != first.settings.get(name) for name, value in run.settings.items()),
            run.header.get("seed") != first.header.get("seed"),
            counts[run.path] == counts[first.path] and turns[run] != turns[first],
            abs((run.header.get("time") or 0) - (first.header.get("time") or 0)),
        )

    teams: dict[Run, list[Run]] = {}
    for _, same_rank in itertools.groupby(sorted(runs, key=_rank), _rank):
        own, taken = dict.fromkeys(same_rank), set()
        for run, first in sorted(itertools.product(own, teams), key=distance):
            if run in own and first not in taken:
                teams[first].append(run)
                taken.add(first)
                del own[run]
        teams |= {run: [run] for run in own}
    return list(teams.values())


def _rank(run: Run) -> int:
    return run.header.get("rank") or 0


def _merged(summaries: Sequence[Record]) -> Record:
    """Of summaries, or of dicts of them: totals are added, and means weighed."""
    whole: Record = {}
    for key in dict.fromkeys(key for each in summaries for key in each):
        having = [each for each in summaries if is_number(each.get(key))]
        if nested := [each[key] for each in summaries if isinstance(each.get(key), dict)]:
            whole[key] = _merged(nested)
        elif key in MEANS:
            weight = "battles_game" if key == "win_rate" else "episodes"
            pairs = [(each[key], each[weight]) for each in having if is_number(each.get(weight))]
            total = sum(count for _, count in pairs)
            whole[key] = sum(mean * count for mean, count in pairs) / total if total else None
        else:
            whole[key] = sum(each[key] for each in having) if having else None
    return whole

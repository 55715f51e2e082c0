"""Turns records into lines, and lines into checked records."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vecenv.core.errors import ConfigError

logger = logging.getLogger("vecenv")

Record = dict[str, Any]

_FIELDS = {
    "run": {"run": str, "num_envs": int, "agents": list},
    "episode": {"run": str, "env": int, "length": int, "returns": list},
    "fault": {"run": str, "env": int, "cause": str},
    "summary": {"run": str, "episodes": int, "steps": int},
    "record": {"run": str, "steps": int, "name": str, "values": dict},
    "resume": {"run": str, "part": str, "follows": str, "keeps": int},
}
_OPENING = '{"version": '


def version_of(kind: str) -> int:
    """A reader of version 1 must stop at a resume, past which it would count episodes twice."""
    return 2 if kind == "resume" else 1


def to_json(value: Any) -> str:
    """Strict JSON: NaN and the infinities become null, and what JSON lacks becomes text."""
    return json.dumps(_plain(value), allow_nan=False, default=str)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def checked_values(name: str, values: Mapping[str, Any]) -> Record:
    """The values of a user's own record, as plain data."""
    if not isinstance(name, str) or not name:
        raise ConfigError(f'a record needs a name, such as "eval", not {name!r:.200}')
    if not isinstance(values, Mapping):
        raise ConfigError(
            f'values must be numbers by name, such as {{"loss": 0.5}}, not {values!r:.200}'
        )
    plain: Record = _plain(values)
    for key, value in plain.items():
        if not _is_numeric(value):
            raise ConfigError(
                f"{key!r} of the record {name!r} must be a number, not {value!r:.200}; "
                "leave it out, or keep it in the log's settings"
            )
    return plain


def _is_numeric(value: Any) -> bool:
    if isinstance(value, (list, dict)):
        return all(map(_is_numeric, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, (int, float))


def parse(lines: Iterable[str], path: str) -> Iterator[Record]:
    def damaged(number: int, objection: str) -> ConfigError:
        return ConfigError(f"{path}, line {number}: {objection}")

    not_json = "this is not a whole JSON record; mend or delete the line"
    cut = []
    for number, raw in enumerate(lines, 1):
        # A power cut can leave zeros, and joining files leaves their byte order marks.
        if not (line := raw.strip("\0\ufeff\x1a \t\n")):
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            if not _is_cut(line, error):
                raise damaged(number, not_json) from None
            cut.append(number)
            continue
        if objection := _objection(record):
            raise damaged(number, objection)
        if cut and record["type"] not in ("run", "resume"):
            raise damaged(cut[0], not_json)
        _report_cut(cut, path)
        yield record
    _report_cut(cut, path)


def _is_cut(line: str, error: json.JSONDecodeError) -> bool:
    """Whether nothing is wrong with the line but that it stops early."""
    begins_well = line.startswith(_OPENING) or _OPENING.startswith(line)
    in_last_token = error.msg.startswith("Unterminated") or not {*line[error.pos :]} & {*",}"}
    return begins_well and in_last_token and error.msg != "Extra data"


def _report_cut(numbers: list[int], path: str) -> None:
    while numbers:
        logger.warning("%s, line %d: left out, because it was cut short", path, numbers.pop(0))


def _objection(record: Any) -> str | None:
    if not (
        isinstance(record, dict)
        and isinstance(record.get("version"), int)
        and isinstance(record.get("type"), str)
    ):
        return "this is not a record of a vecenv episode log, which has an int version and a type"
    if record["version"] != version_of(record["type"]):
        return f"the record has version {record['version']}; upgrade vecenv to read it"
    if not re.fullmatch("[a-z_]+", record["type"]):  # other types may be added, but spelt so
        return f"{record['type']!r} is not a type of record; mend the line"
    for name, kind in _FIELDS.get(record["type"], {}).items():
        if not isinstance(record.get(name), kind):
            return (
                f"{name} must be of type {kind.__name__}, not {record.get(name)!r}; mend the line"
            )
    return None

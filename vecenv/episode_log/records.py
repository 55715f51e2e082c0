"""Turns records into lines, and lines into checked records."""

from __future__ import annotations

import json
import logging
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from vecenv.arguments import is_config
from vecenv.errors import ConfigError

logger = logging.getLogger("vecenv")

Record = dict[str, Any]

_DEEPEST = 100  # far below what would exhaust the stack of whoever walks a record


class _Kind(NamedTuple):
    words: str
    fits: Callable[[Any], bool]


def is_number(value: Any) -> bool:
    """Whether it is one that can be added up and drawn."""
    return isinstance(value, (int, float)) and abs(value) < 1e300


def _is_number_or_null(value: Any) -> bool:
    return value is None or isinstance(value, float) or (type(value) is int and abs(value) < 1e300)


def _object_of(kind: _Kind) -> _Kind:
    return _Kind(
        f"an object that has {kind.words} for each name",
        lambda value: isinstance(value, dict) and all(map(kind.fits, value.values())),
    )


def _is_group(value: Any) -> bool:
    means = ("mean_return", "total_return")
    has_count = isinstance(value, dict) and _COUNT.fits(value.get("episodes"))
    return has_count and all(_is_number_or_null(value.get(key, "")) for key in means)


def _optional(kind: _Kind) -> _Kind:
    return _Kind(kind.words, lambda value: value is None or kind.fits(value))


_TEXT = _Kind("text", lambda value: isinstance(value, str))
_COUNT = _Kind("an int from 0 up", lambda value: type(value) is int and 0 <= value < 2**63)
_OBJECT = _Kind("an object", lambda value: isinstance(value, dict))
_NUMBER = _Kind("a number", _is_number_or_null)
_COUNTS = _Kind(
    "a list of ints from 0 up", lambda value: type(value) is list and all(map(_COUNT.fits, value))
)
_FIELDS = {
    "run": {
        "run": _TEXT,
        "num_envs": _COUNT,
        "agents": _Kind("a list", lambda value: isinstance(value, list)),
        "game": _optional(_TEXT),
        "groups": _optional(_object_of(_COUNTS)),
        "seeds": _optional(_Kind("a list", lambda value: isinstance(value, list))),
        "steps": _optional(_COUNT),
        "time": _NUMBER,
        "rank": _optional(_COUNT),
        "ranks": _optional(_COUNT),
    },
    "episode": {
        "run": _TEXT,
        "env": _COUNT,
        "length": _COUNT,
        "returns": _Kind(
            "a list of numbers",
            lambda value: type(value) is list and all(map(_is_number_or_null, value)),
        ),
        "mean_return": _NUMBER,
        "absent": _optional(_COUNTS),
        "outcome": _Kind("win, loss or draw", lambda value: value in (None, "win", "loss", "draw")),
        "figures": _optional(_OBJECT),
        "steps": _optional(_COUNT),
        "index": _optional(_COUNT),
        "tag": _optional(_TEXT),
    },
    "span": {
        "run": _TEXT,
        "begins": _COUNT,
        "steps": _COUNT,
        "tag": _optional(_TEXT),
        "episodes": _COUNT,
        "mean_return": _NUMBER,
        "mean_length": _NUMBER,
        "by_group": _object_of(_Kind("a count and two returns", _is_group)),
        "outcomes": _object_of(_COUNT),
        "figures": _OBJECT,
        "reported": _object_of(_COUNT),
    },
    "fault": {"run": _TEXT, "env": _COUNT, "cause": _TEXT, "steps": _optional(_COUNT)},
    "summary": {"run": _TEXT, "episodes": _COUNT, "steps": _COUNT},
    "record": {
        "run": _TEXT,
        "steps": _COUNT,
        "name": _TEXT,
        "values": _OBJECT,
    },
    "resume": {"run": _TEXT, "part": _TEXT, "follows": _TEXT, "keeps": _COUNT},
}
_OPENING = '{"version": '
EPISODE_OPENING = _OPENING + '1, "type": "episode"'


def version_of(kind: str) -> int:
    """An older reader must stop where it would count episodes twice, or miss them."""
    return {"resume": 2, "span": 3}.get(kind, 1)


def to_json(value: Any) -> str:
    """Strict JSON: NaN and the infinities become null, and what JSON lacks becomes text."""
    return json.dumps(_plain(value), allow_nan=False, default=str)


def to_line(run: str, kind: str, /, **fields: Any) -> str:
    own = {"version": version_of(kind), "type": kind, "run": run}
    # `own` comes first to open the line, and last so that no figure of the same name replaces it.
    return to_json({**own, "time": round(time.time(), 3), **fields, **own}) + "\n"


def _plain(value: Any, depth: int = 0) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_nested = isinstance(value, (dict, list, tuple)) or is_config(value)
    if is_nested and depth >= _DEEPEST:
        raise ConfigError(f"a record can be nested {_DEEPEST} deep at most; flatten the value")
    if is_nested and isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if is_nested:
        return [_plain(item, depth + 1) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def flat(values: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values in nested dicts, with their keys joined by dots."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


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


def parse(lines: Iterable[str], path: str, quietly: bool = False) -> Iterator[Record]:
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
            if line.count("[") + line.count("{") > _DEEPEST:
                _plain(record)
        except json.JSONDecodeError as error:
            if not _is_cut(line, error):
                raise damaged(number, not_json) from None
            cut += [] if quietly else [number]
            continue
        except (ConfigError, RecursionError):
            raise damaged(number, "this is nested too deeply; mend or delete the line") from None
        except ValueError:  # a number of thousands of digits
            raise damaged(number, not_json) from None
        if "\ufffd" in line:
            raise damaged(number, "this has bytes that are not UTF-8; mend or delete the line")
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
    # Other types may be added, but spelt so.
    if record["type"] not in _FIELDS and not re.fullmatch("[a-z_]+", record["type"]):
        return f"{record['type']!r:.80} is not a type of record; mend the line"
    for name, kind in _FIELDS.get(record["type"], {}).items():
        if not kind.fits(value := record.get(name)):
            return f"{name} must be {kind.words}, not {value!r:.80}; mend the line"
    return None

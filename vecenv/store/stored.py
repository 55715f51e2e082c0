"""A tape as data that `json` can write, which traces and checkpoints have in common."""

from __future__ import annotations

import base64
import contextlib
import math
import pickle
import reprlib
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from vecenv.arguments import require_int
from vecenv.errors import ConfigError
from vecenv.store.tape import MOST_STEPS, Tape
from vecenv.table.field import Field
from vecenv.table.layout import Layout
from vecenv.values.plain import Unsendable, from_stored, to_stored
from vecenv.worker.game_settings import as_made, describe
from vecenv.worker.messages import Request, Verb
from vecenv.worker.own_requests import is_own


def check_format(stored: Any, name: str, newest: int, what: str) -> None:
    """Raise unless the data has this format, in a known version. `what` names it in the error."""
    found = stored.get("format") if isinstance(stored, Mapping) else None
    if not isinstance(found, str) or found != name:
        raise ConfigError(f'{what} is not a {name.replace("-", " ")}: its "format" does not say so')
    with reading(what):
        version = require_int("version", typed(stored, "version", int))
    if version > newest:
        raise ConfigError(
            f"{what} has version {version}, and this vecenv reads up to {newest}; upgrade vecenv"
        )


class _Damage(Exception):
    """What is wrong, and the keys and indices that lead to it."""

    def __init__(self, error: Exception) -> None:
        self.fact = f"{error} is missing" if type(error) is KeyError else f"{error!s:.300}"
        self.path = ""


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """A context that turns any exception into a `ConfigError` that calls `what` damaged."""
    try:
        yield
    except Exception as error:
        damage = error if isinstance(error, _Damage) else _Damage(error)
        place = damage.path and f"at {damage.path}, "
        raise ConfigError(f"{what} is damaged: {place}{damage.fact}") from None


def part(stored: Any, key: str | int, read: Callable[..., Any], *arguments: Any) -> Any:
    """Read one entry with `read`, so that `reading` can name the place of any damage in it."""
    value = stored[key]
    try:
        return read(value, *arguments)
    except Exception as error:
        damage = error if isinstance(error, _Damage) else _Damage(error)
        damage.path = f"[{key!r:.80}]{damage.path}"
        raise damage from None


def each(entries: Any, read: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Read every entry of a list, as `part` does."""
    if type(entries) is not list:
        raise ValueError(f"it must be a list, not a {type(entries).__name__}")
    return [part(entries, place, read, *arguments) for place in range(len(entries))]


def text(value: Any) -> str:
    if type(value) is not str:
        raise ValueError(f"it must be text, not a {type(value).__name__}")
    return value


def typed(stored: Mapping[str, Any], key: str, *kinds: type) -> Any:
    if type(value := stored[key]) not in kinds:
        raise ValueError(f"{key} must be of type {kinds[0].__name__}, not {reprlib.repr(value)}")
    return value


def count(stored: Mapping[str, Any], key: str) -> int:
    if (value := seed(stored, key)) > sys.maxsize // 2:
        raise ValueError(f"{key} is too large")
    return value


def seed(stored: Mapping[str, Any], key: str) -> int:
    return require_int(key, typed(stored, key, int), least=0)


def shapes(layout: Layout) -> dict[str, list[str]]:
    """What a game must have for another's tapes to fit it."""
    rows = {"frame": layout.frame_types, "actions": layout.action_types}
    arrays = {
        key: [f"{dtype}{list(shape)}" for shape, dtype in types] for key, types in rows.items()
    }
    return {"agents": list(map(str, layout.game.agents)), **arrays}


def shapes_objection(stored: Mapping[str, Any], layout: Layout) -> str | None:
    for key, own in shapes(layout).items():
        if stored.get(key) != own:
            return f"a game with the {key} {stored.get(key)!s:.200}, but this one has {own!s:.200}"
    return None


def write_entries(entries: Mapping[str, Any] | None, kind: str, left_out: list[str]) -> Any:
    """Return options or attributes as plain data. Those that are not go into `left_out`."""
    if entries is None:
        return None
    kept = {}
    for name, value in entries.items():
        what = describe(name) if kind == "attribute" else f"the {kind} {name!r}"
        if not is_own(name) and _is_storable({name: value}, what, left_out):
            kept[name] = value
    return to_stored(kept)


def _is_storable(value: Any, what: str, left_out: list[str]) -> bool:
    try:
        to_stored(value)
    except Unsendable as error:
        left_out.append(f"{what} ({error})")
        return False
    return True


def read_entries(stored: Any) -> Any:
    if not isinstance(entries := from_stored(stored), dict | None):
        raise ValueError(f"options and attributes must be dicts, not {entries!r:.40}")
    return entries


def read_attributes(stored: Any) -> dict[str, Any]:
    attributes = read_entries(stored) or {}
    for name, value in attributes.items():
        as_made(Request(Verb.SET, _checked_name(name), (value,)))
    return attributes


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or is_own(name):
        raise ValueError(f"{name!r:.40} is no name of a game's")
    return name


def write_tape(tape: Tape, left_out: list[str]) -> dict[str, Any]:
    actions = b"".join(map(tape.actions_of, range(1, tape.steps + 1)))
    answered = [each for each in map(tape.digest_at, range(tape.steps + 1)) if each is not None]
    digests = np.array(answered, "<u4").tobytes()
    requests = []
    for after, pickled in tape.requests:
        verb, name, args, kwargs = pickle.loads(pickled)
        given = {"args": list(args), "kwargs": dict(kwargs or {})}
        if not is_own(name) and _is_storable(given, f"a {verb.value} of {name!r}", left_out):
            requests.append({"after": after, "verb": verb.value, "name": name, **to_stored(given)})
    return {
        "index": tape.index,
        "seed": tape.seed,
        "built_with": tape.built_with,
        "options": write_entries(tape.options, "option", left_out),
        "attributes": write_entries(tape.attributes, "attribute", left_out),
        "requests": requests,
        "steps": tape.steps,
        "actions": base64.b64encode(actions).decode(),
        "digests": base64.b64encode(digests).decode(),
        "checksum": zlib.crc32(actions + digests),
    }


def read_tape(stored: Mapping[str, Any], env: int) -> Tape:
    """Return the tape that `write_tape` stored. Call this inside `reading`."""
    seeds = seed(stored, "seed"), seed(stored, "built_with")
    options = part(stored, "options", read_entries)
    attributes = part(stored, "attributes", read_attributes)
    tape = Tape(env, count(stored, "index"), *seeds, options, attributes)
    actions, digests = (part(stored, key, _read_bytes) for key in ("actions", "digests"))
    if zlib.crc32(actions + digests) != stored["checksum"]:
        raise ValueError("its actions and digests do not match their checksum")
    steps = count(stored, "steps")
    if steps > MOST_STEPS or len(digests) not in (4 * steps, 4 * steps + 4):
        raise ValueError(f"it has {len(digests) // 4} digests for {steps} steps")
    size = len(actions) // max(steps, 1)
    if len(actions) != size * steps:
        raise ValueError(f"it has {len(actions)} bytes of actions for {steps} steps")
    rows = [Field(np.frombuffer(actions, np.uint8).reshape(steps, size).copy())]
    for step, digest in enumerate(np.frombuffer(digests, "<u4").tolist()):
        tape.add_digest(digest)
        if step < steps:
            tape.add_step(rows, step)
    if tape.obstacle is not None:
        raise ValueError(tape.obstacle)
    for after, request in part(stored, "requests", each, _read_request):
        if not (tape.requests[-1][0] if tape.requests else 0) <= after <= steps:
            raise ValueError("its requests are out of order")
        tape.requests.append((after, pickle.dumps(request)))
    return tape


def _read_bytes(stored: Any) -> bytes:
    return base64.b64decode(text(stored), validate=True)


def _read_request(entry: Mapping[str, Any]) -> tuple[int, Request]:
    args, kwargs = tuple(from_stored(typed(entry, "args", list))), read_entries(entry["kwargs"])
    verb = Verb(entry["verb"])
    if verb is not Verb.CALL and (verb is not Verb.SET or len(args) != 1):
        raise ValueError("a request must be a call, or set one value")
    request = Request(verb, _checked_name(entry["name"]), args, kwargs)
    return count(entry, "after"), as_made(request)


def check_actions_fit(tape: Tape, layout: Layout) -> None:
    """Raise unless the tape's actions have the layout's size. Call this inside `reading`."""
    size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.action_types)
    if tape.steps and tape.step_bytes != size:
        raise ValueError(f"it has {tape.step_bytes} bytes of actions for a step, not {size}")

"""What traces and checkpoints have in common: a tape as data for `json`, and a game's shapes."""

from __future__ import annotations

import base64
import math
import pickle
import zlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from vecenv.store.checks import Count, Seed, at, untagged
from vecenv.store.tape import MOST_STEPS, Tape
from vecenv.table.field import Field
from vecenv.table.layout import Layout
from vecenv.values.plain import Unsendable, to_stored
from vecenv.worker.commands import Request, Verb
from vecenv.worker.game_settings import as_made, describe

Shapes = dict[str, list[str]]


class _Request(msgspec.Struct):
    after: Count
    verb: Literal["call", "set"]
    name: str
    args: tuple[Any, ...]
    kwargs: dict[Any, Any]

    def __post_init__(self) -> None:
        if self.verb == "set" and len(self.args) != 1:
            raise ValueError("a request must be a call, or set one value")


class _Episode(msgspec.Struct):
    index: Count
    seed: Seed
    built_with: Seed
    options: dict[Any, Any] | None
    attributes: dict[str, Any]
    requests: list[_Request]
    steps: Annotated[int, msgspec.Meta(ge=0, le=MOST_STEPS)]
    actions: bytes  # msgspec reads these two from base64
    digests: bytes
    checksum: int

    def __post_init__(self) -> None:
        if zlib.crc32(self.actions + self.digests) != self.checksum:
            raise ValueError("its actions and digests do not match their checksum")
        if len(self.digests) not in (4 * self.steps, 4 * self.steps + 4):
            raise ValueError(f"it has {len(self.digests) // 4} digests for {self.steps} steps")
        if len(self.actions) != self.step_bytes * self.steps:
            raise ValueError(f"it has {len(self.actions)} bytes of actions for {self.steps} steps")
        order = [*(request.after for request in self.requests), self.steps]
        if order != sorted(order):
            raise ValueError("its requests are out of order")

    @property
    def step_bytes(self) -> int:
        return len(self.actions) // max(self.steps, 1)


def shapes(layout: Layout) -> Shapes:
    """What a game must have for another's tapes to fit it."""
    rows = {"frame": layout.shown, "actions": layout.actions}
    arrays = {
        key: [f"{row.dtype}{list(row.shape)}" for row in types] for key, types in rows.items()
    }
    return {"agents": list(map(str, layout.game.agents)), **arrays}


def shapes_objection(stored: Shapes, layout: Layout) -> str | None:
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
        if _is_storable({name: value}, what, left_out):
            kept[name] = value
    return to_stored(kept)


def _is_storable(value: Any, what: str, left_out: list[str]) -> bool:
    try:
        to_stored(value)
    except Unsendable as error:
        left_out.append(f"{what} ({error})")
        return False
    return True


def check_kept_calls(attributes: Mapping[str, Any]) -> None:
    """Raise unless each call among the attributes has arguments. Call this inside `reading`."""
    with at(".attributes"):
        for name, value in attributes.items():
            as_made(Request(Verb.SET, name, (value,)))


def write_tape(tape: Tape, left_out: list[str]) -> dict[str, Any]:
    actions = b"".join(map(tape.actions_of, range(1, tape.steps + 1)))
    answered = [each for each in map(tape.digest_at, range(tape.steps + 1)) if each is not None]
    digests = np.array(answered, "<u4").tobytes()
    requests = []
    for after, pickled in tape.requests:
        verb, name, args, kwargs = pickle.loads(pickled)
        given = {"args": list(args), "kwargs": dict(kwargs or {})}
        if _is_storable(given, f"a {verb.value} of {name!r}", left_out):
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


def read_tape(data: Any, env: int) -> Tape:
    """Return the tape that `write_tape` stored. Call this inside `reading`."""
    saved = untagged(data, _Episode)
    check_kept_calls(saved.attributes)
    tape = Tape(env, saved.index, saved.seed, saved.built_with, saved.options, saved.attributes)
    actions = np.frombuffer(saved.actions, np.uint8).reshape(saved.steps, saved.step_bytes)
    rows = [Field(actions.copy())]
    for step, digest in enumerate(np.frombuffer(saved.digests, "<u4").tolist()):
        tape.add_digest(digest)
        if step < saved.steps:
            tape.add_step(rows, step)
    if tape.obstacle is not None:
        raise ValueError(tape.obstacle)
    for each in saved.requests:
        request = as_made(Request(Verb(each.verb), each.name, each.args, each.kwargs))
        tape.requests.append((each.after, pickle.dumps(request)))
    return tape


def check_actions_fit(tape: Tape, layout: Layout) -> None:
    """Raise unless the tape's actions have the layout's size. Call this inside `reading`."""
    size = sum(math.prod(row.shape) * row.dtype.itemsize for row in layout.actions)
    if tape.steps and tape.step_bytes != size:
        raise ValueError(f"it has {tape.step_bytes} bytes of actions for a step, not {size}")

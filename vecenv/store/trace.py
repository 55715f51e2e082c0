"""The file that holds one episode. docs/guide/replay.md has the format."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from vecenv import transforms as built_in
from vecenv.errors import ConfigError, Failure
from vecenv.settings import TRACED, names
from vecenv.spec.padding import JoinedSpec
from vecenv.store import stored
from vecenv.store.checks import Count, at, check_format, reading, untagged
from vecenv.store.draft import Draft
from vecenv.store.tape import Tape
from vecenv.table.layout import Layout
from vecenv.values import plain
from vecenv.values.harmless import is_harmless
from vecenv.worker.commands import Request, Verb
from vecenv.worker.game_settings import as_made

# The arguments of `make` that change what an episode shows, or whether it fails. A file must have
# each of them, and can give no others.
SETTINGS = names(TRACED)

_FORMAT, _VERSION = "vecenv-trace", 2
MOST_FILE_BYTES = 32 << 20
# No module to import, and no path.
_PLAIN_NAME = re.compile(r"(?!python:)\w+:([\w-]+(/[\w-]+)?)?")


class _Transform(msgspec.Struct):
    name: str
    arguments: dict[str, Any]


class _Joined(msgspec.Struct):
    spaces: str
    blobs: Any


class _Failure(msgspec.Struct):
    cause: str


class _File(msgspec.Struct):
    """The fields of type `Any` have tagged values, and are checked once those have been read."""

    game: str | None
    game_kwargs: Any
    transforms: list[_Transform]
    settings: dict[str, Any]
    shapes: stored.Shapes
    joined: _Joined | None
    env: Count
    failure: _Failure | None
    episode: Any
    left_out: list[str]


class Origin(msgspec.Struct, frozen=True):
    """What `make` was given. `games` and `game_kwargs` have an entry for each env."""

    games: Sequence[Any]
    game_kwargs: Sequence[Mapping[str, Any]]
    transforms: Sequence[Any]
    settings: Mapping[str, Any]


class Trace(msgspec.Struct, frozen=True):
    """A trace's content.

    Attributes:
        game: Its name, or `None` for a factory that has none.
        transforms: The name and the arguments of each.
        joined: What its env was padded to, beside others that differed; or `None`.
        left_out: What the episode depended on, but a file cannot hold.
        failure: What ended it, in one line, or `None`.
    """

    game: str | None
    game_kwargs: Mapping[str, Any]
    transforms: list[tuple[str, dict[str, Any]]]
    settings: Mapping[str, Any]
    shapes: stored.Shapes
    joined: JoinedSpec | None
    left_out: list[str]
    failure: str | None
    tape: Tape

    def risk(self, game: Any = None) -> str | None:
        """What playing it would import or run, beyond the `game` that the user has named."""
        if game is None and self.game is not None and not _PLAIN_NAME.fullmatch(self.game):
            return f"it would load the game {self.game!r:.200}"
        requests = [move for move in self.tape.moves() if isinstance(move, Request)]
        settings = [Request(Verb.SET, name, (x,)) for name, x in self.tape.attributes.items()]
        for request in [*requests, *map(as_made, settings)]:
            if request.verb is Verb.CALL:
                return f"it would call the game's method {request.name!r:.80}"
        if callable(game) or str(game).startswith("python:"):  # the user's own code gets the rest
            return None
        given = [self.game_kwargs, self.tape.options or {}, self.tape.attributes]
        given += [{request.name: request.args[0]} for request in requests]
        for name, value in [entry for entries in given for entry in entries.items()]:
            if str(name).startswith("__") or not is_harmless(str(name), value):
                return f"its {name!s:.80}={value!r:.200} could name a file or a program"
        return None


def describe(tape: Tape, failure: Failure | None, origin: Origin, layout: Layout) -> dict[str, Any]:
    """Return a trace's content, or raise `ConfigError` if the tape cannot be played again."""
    if tape.obstacle is not None:
        raise ConfigError(f"env {tape.env}'s episode cannot be saved: {tape.obstacle}")
    left_out: list[str] = []
    name, bound = _named(origin.games[tape.env])
    game_kwargs = {**bound, **origin.game_kwargs[tape.env]}
    transforms = [_transform(each, failure, tape.steps, left_out) for each in origin.transforms]
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "game": name,
        "game_kwargs": stored.write_entries(game_kwargs, "game option", left_out),
        "transforms": list(filter(None, transforms)),
        "settings": dict(origin.settings),
        "shapes": stored.shapes(layout),
        "joined": _write_joined(layout.game) if isinstance(layout.game, JoinedSpec) else None,
        "env": tape.env,
        "failure": failure and {"cause": failure.cause, "detail": failure.detail},
        "episode": stored.write_tape(tape, left_out),
        "left_out": left_out,
    }


def _named(game: Any) -> tuple[str | None, Mapping[str, Any]]:
    """Return a name that imports the game, or `None`, and the options that are bound to it.

    A factory in the main script gets no name, since importing the script would run it again.
    """
    if isinstance(game, str):
        return game, {}
    if type(game) is functools.partial and not game.args:
        name, _ = _named(game.func)
        return name, game.keywords if name else {}
    module, path = getattr(game, "__module__", None), getattr(game, "__qualname__", "")
    found: Any = None if module in (None, "__main__") else sys.modules.get(str(module))
    for part in path.split("."):
        found = getattr(found, part, None)
    return f"python:{module}:{path}" if found is game else None, {}


def _transform(transform: Any, failure: Failure | None, step: int, left_out: list[str]) -> Any:
    name = getattr(transform, "__name__", type(transform).__name__)
    if type(transform) is getattr(built_in, name, None):
        return {"name": name, "arguments": dataclasses.asdict(transform)}
    if hasattr(transform, "arguments_to_repeat"):  # an `Inject`, which otherwise changes nothing
        arguments = failure and transform.arguments_to_repeat(failure.cause, step)
        return arguments and {"name": name, "arguments": arguments}
    left_out.append(f"the transform {name}")
    return None


def _write_joined(game: JoinedSpec) -> dict[str, Any]:
    spaces = game.observation_spaces, game.action_spaces, game.state_space
    text, blobs = plain.encode([game.agents, *spaces])
    return {"spaces": text, "blobs": plain.to_stored(blobs)}


def _read_joined(saved: _Joined) -> JoinedSpec:
    blobs = plain.from_stored(saved.blobs)
    return JoinedSpec(*plain.decode(saved.spaces, blobs, from_server=True))


def write(content: Mapping[str, Any], path: Path) -> None:
    """Write a trace so that the file is whole or absent, even if this process is killed.

    Raises `ConfigError` if it is too large or cannot be written.
    """
    text = json.dumps(content, indent=1)
    if len(text) >= MOST_FILE_BYTES:
        raise ConfigError(f"{path} would be larger than a trace's {MOST_FILE_BYTES >> 20} MiB")
    try:
        with Draft(path) as draft:
            draft.write_text(f"{text}\n")
    except OSError as error:
        raise ConfigError(f"cannot write the trace {path}: {error.strerror}") from None


def read(path: str | os.PathLike[str]) -> Trace:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the trace {path}: {error.strerror}") from None
    if len(data) > MOST_FILE_BYTES:
        raise ConfigError(f"{path} is too large: a trace has {MOST_FILE_BYTES >> 20} MiB at most")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{path} is damaged or no trace: it is not whole JSON ({error})"
        ) from None
    return parse(content, os.fspath(path))


def parse(content: Any, what: str) -> Trace:
    check_format(content, _FORMAT, _VERSION, what)
    with reading(what):
        file = msgspec.convert(content, _File)
        with at(".game_kwargs"):
            game_kwargs = untagged(file.game_kwargs, dict)
        with at(".settings"):
            settings = {name: file.settings[name] for name in SETTINGS}
        with at(".joined"):
            joined = None if file.joined is None else _read_joined(file.joined)
        with at(".episode"):
            tape = stored.read_tape(file.episode, file.env)
    return Trace(
        game=file.game,
        game_kwargs=game_kwargs,
        transforms=[(each.name, each.arguments) for each in file.transforms],
        settings=settings,
        shapes=file.shapes,
        joined=joined,
        left_out=file.left_out,
        failure=None if file.failure is None else file.failure.cause,
        tape=tape,
    )

"""The file that holds one episode. docs/guide/replay.md has the format."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vecenv.errors import ConfigError, Failure
from vecenv.spec.padding import JoinedSpec
from vecenv.store import stored
from vecenv.store.draft import Draft
from vecenv.store.origin import SETTINGS, Origin
from vecenv.store.stored import part, typed
from vecenv.store.tape import Tape
from vecenv.table.layout import Layout
from vecenv.values import plain
from vecenv.values.harmless import is_harmless
from vecenv.worker.game_settings import as_made
from vecenv.worker.messages import Request, Verb

_FORMAT, _VERSION = "vecenv-trace", 2
MOST_FILE_BYTES = 32 << 20
# No module to import, and no path.
_PLAIN_NAME = re.compile(r"(?!python:)\w+:([\w-]+(/[\w-]+)?)?")


@dataclass(frozen=True)
class Trace:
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
    shapes: Mapping[str, Any]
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
    return {
        "format": _FORMAT,
        "version": _VERSION,
        **origin.describe(tape.env, failure, tape.steps, left_out),
        "shapes": stored.shapes(layout),
        "joined": _write_joined(layout.game) if isinstance(layout.game, JoinedSpec) else None,
        "env": tape.env,
        "failure": failure and {"cause": failure.cause, "detail": failure.detail},
        "episode": stored.write_tape(tape, left_out),
        "left_out": left_out,
    }


def _write_joined(game: JoinedSpec) -> dict[str, Any]:
    spaces = game.observation_spaces, game.action_spaces, game.state_space
    text, blobs = plain.encode([game.agents, *spaces])
    return {"spaces": text, "blobs": plain.to_stored(blobs)}


def _read_joined(saved: Mapping[str, Any]) -> JoinedSpec:
    blobs = plain.from_stored(saved["blobs"])
    return JoinedSpec(*plain.decode(saved["spaces"], blobs, from_server=True))


def _read_transform(saved: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    return typed(saved, "name", str), typed(saved, "arguments", dict)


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
    stored.check_format(content, _FORMAT, _VERSION, what)
    with stored.reading(what):
        settings, failure = typed(content, "settings", dict), content["failure"]
        return Trace(
            typed(content, "game", str, type(None)),
            part(content, "game_kwargs", stored.read_entries) or {},
            part(content, "transforms", stored.each, _read_transform),
            {name: settings[name] for name in SETTINGS},
            typed(content, "shapes", dict),
            None if content["joined"] is None else part(content, "joined", _read_joined),
            part(content, "left_out", stored.each, stored.text),
            None if failure is None else typed(failure, "cause", str),
            part(content, "episode", stored.read_tape, stored.count(content, "env")),
        )

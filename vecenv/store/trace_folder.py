"""`journal=FOLDER`: saves each episode that a failure ends, and keeps the folder small."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from vecenv.errors import ConfigError, Failure
from vecenv.store import trace
from vecenv.store.tape import Tape
from vecenv.store.trace import Origin
from vecenv.table.layout import Layout

logger = logging.getLogger("vecenv")

MOST_FILES, MOST_FOLDER_BYTES = 100, 64 << 20
_BYSTANDER = "-bystander"
_OWN_NAME = re.compile(rf"env\d+-episode\d+-[0-9a-f]{{8}}({_BYSTANDER})?\.json")


def prepare_folder(given: str | os.PathLike[str]) -> Path:
    """Create and check the folder at once, since the first failure may come only after days."""
    folder = Path(given).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise ConfigError(f"journal cannot be the folder {given}: {error}") from None
    if not os.access(folder, os.W_OK):
        raise ConfigError(f"journal cannot be the folder {given}, which is not writable")
    return folder


def reporter(
    journal: bool | str, origin: Origin, layout: Layout
) -> Callable[[Tape, Failure], Failure]:
    """`report` for the setting `journal`, which saves nothing unless that is a folder."""
    if isinstance(journal, bool):
        return lambda tape, failure: failure
    return functools.partial(report, Path(journal), origin, layout)


def report(folder: Path, origin: Origin, layout: Layout, tape: Tape, failure: Failure) -> Failure:
    """Save the episode that a failure has ended, and return the failure with its trace.

    If the trace cannot be saved, that is only logged, because it must not end the run.
    """
    ending = f"{os.urandom(4).hex()}{_BYSTANDER * (not failure.blamed)}.json"
    path = folder / f"env{tape.env}-episode{tape.index}-{ending}"
    try:
        trace.write(content := trace.describe(tape, failure, origin, layout), path)
        command = _command(trace.parse(content, str(path)), path)
    except ConfigError as error:
        logger.warning("there is no trace: %s", error)
        return failure
    with contextlib.suppress(OSError):  # another run may be pruning it too
        _prune(path)
    return dataclasses.replace(failure, trace=str(path), advice=f"To replay it, run: {command}")


def _command(saved: trace.Trace, path: Path) -> str:
    stand_in = None if saved.game else "python:MODULE.FACTORY"
    words = ["vecenv", "replay", str(path), *(["--game", stand_in] if stand_in else [])]
    return shlex.join(words + ["--trust"] * (saved.risk(stand_in) is not None))


def _prune(newest: Path) -> None:
    """Delete traces until the folder is within its limits.

    Those of envs that only shared a lost worker go first, and otherwise the oldest.
    """
    others = [
        (_BYSTANDER not in entry.name, entry.stat().st_mtime_ns, entry.stat().st_size, entry.path)
        for entry in os.scandir(newest.parent)
        if _OWN_NAME.fullmatch(entry.name) and entry.name != newest.name
    ]
    size_bytes = newest.stat().st_size
    for place, (_, _, size, path) in enumerate(sorted(others, reverse=True), 2):
        size_bytes += size
        if place > MOST_FILES or size_bytes > MOST_FOLDER_BYTES:
            os.unlink(path)

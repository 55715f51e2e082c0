"""Prints text from games and servers so that a terminal shows it, and does not obey it."""

from __future__ import annotations

import contextlib
import logging
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType

import click

# Controls but for tab and newline; what reorders a line; and surrogates, which cannot be encoded.
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With each control character spelt out, as in a Python string."""
    return _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, longest: int = 500) -> str:
    """For text from a file, which must not pass for further lines of ours, or fill the screen."""
    return text[:longest].replace("\n", r"\n") + "..." * (len(text) > longest)


def echo(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def mention_files(paths: list[Path]) -> None:
    for path in paths:
        echo(f"Wrote {path} ({path.stat().st_size / 1000:,.0f} kB)")


def echo_traceback(
    kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    """For `sys.excepthook`."""
    echo("".join(traceback.format_exception(kind, error, frames)).rstrip(), err=True)


class _PrintableRecord(logging.LogRecord):
    def getMessage(self) -> str:
        return printable(super().getMessage())

    @property
    def exc_text(self) -> str | None:
        """Formatters keep the traceback here before they print it."""
        text = vars(self)["exc_text"]
        return None if text is None else printable(text)

    @exc_text.setter
    def exc_text(self, text: str | None) -> None:
        vars(self)["exc_text"] = text


@contextlib.contextmanager
def printable_logs() -> Iterator[None]:
    """It changes the records, because a game or a policy may bring handlers of its own."""
    before = logging.getLogRecordFactory()
    logging.setLogRecordFactory(_PrintableRecord)
    try:
        yield
    finally:
        logging.setLogRecordFactory(before)

"""Writes a file whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from pathlib import Path


class Draft:
    """A hidden file beside `target`, which takes the target's place once it is complete.

    `with` gives the draft's path, which has the target's suffix. It keeps the draft if the block
    ends well, and otherwise discards it. Missing folders are made.
    """

    def __init__(self, target: str | os.PathLike[str]) -> None:
        self._target = self.path = given = Path(target)
        if given.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(given))
        if given.exists() and not os.access(given, os.W_OK):  # a rename would not ask
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(given))
        if given.exists() and not given.is_file():  # a pipe or a device is written to as it is
            return
        self._target = Path(os.path.realpath(given))  # so that a link stays one
        self._target.parent.mkdir(parents=True, exist_ok=True)
        self.path = self._target.with_name(
            f".{given.stem[:48]}.{os.urandom(4).hex()}{given.suffix}"
        )
        try:
            self.path.touch(exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(given)) from None
        with contextlib.suppress(OSError):  # there may be no earlier file
            shutil.copymode(self._target, self.path)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self.keep()
            elif isinstance(error, OSError) and error.errno and not error.filename:
                error.filename = str(self._target)  # a failed write does not say what it wrote to
        finally:
            self.discard()

    def keep(self, instead: Path | None = None) -> None:
        """Put the draft in the target's place, or at `instead`."""
        if self.path != self._target:
            with open(self.path, "r+b") as file:
                os.fsync(file.fileno())  # a full network disk may say so only now
            shutil.move(self.path, instead) if instead else self.path.replace(self._target)

    def discard(self) -> None:
        """Does nothing after `keep`."""
        if self.path != self._target:
            self.path.unlink(missing_ok=True)

"""Shortens a game's traceback to the part that its author can mend."""

from __future__ import annotations

import re
from pathlib import Path
from types import TracebackType

_PACKAGE = Path(__file__).parent.parent
_FRAME = re.compile(r'^  File "(.*)", line \d+', re.MULTILINE)


def from_game_code(traceback: str) -> str:
    """Without the frames of vecenv that lead up to the game. Empty if there are no others."""
    frames = list(_FRAME.finditer(traceback))
    for frame in frames:
        if not _is_ours(frame[1]):
            return traceback[: frames[0].start()] + traceback[frame.start() :]
    return ""


def until_game_code(frames: TracebackType | None) -> TracebackType | None:
    """Cuts off the frames of vecenv that come after the game's last, such as a signal handler's."""
    last, entry = None, frames
    while entry is not None:
        if not _is_ours(entry.tb_frame.f_code.co_filename):
            last = entry
        entry = entry.tb_next
    if last is not None:
        last.tb_next = None
    return frames


def _is_ours(source: str) -> bool:
    # Compiled modules name their source by its path from the package's parent.
    return (_PACKAGE.parent / source).is_relative_to(_PACKAGE)

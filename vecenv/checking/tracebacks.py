"""Shortens a game's traceback to the part that its author can mend."""

from __future__ import annotations

import re
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_FRAME = re.compile(r'^  File "(.*)", line \d+', re.MULTILINE)


def from_game_code(traceback: str) -> str:
    """Without the frames of vecenv that lead up to the game. Empty if there are no others."""
    frames = list(_FRAME.finditer(traceback))
    for frame in frames:
        # Compiled modules name their source by its path from the package's parent.
        if not (_PACKAGE.parent / frame[1]).is_relative_to(_PACKAGE):
            return traceback[: frames[0].start()] + traceback[frame.start() :]
    return ""

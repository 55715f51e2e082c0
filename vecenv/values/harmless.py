"""Which options from a stranger, such as a client or a file, cannot name a file or a program."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

# Any text could name a file or a program, so by default only these options may hold some: they
# choose from a fixed list in the games that vecenv knows.
_CHOICES = ("map_name", "render_mode", "representation", "rewards", "reward_type", "difficulty")
_CHOICE = re.compile(r"[A-Za-z0-9_,]{1,64}")
# Even a number can name a file, as a descriptor, or somewhere to connect to.
_PLACES = re.compile(
    r"(file|filename|path|dir|directory|folder|binary|executable|script)s?($|_)"
    r"|(^|_)(fd|exe|cmd|command|args|argv|attach|host|port|url|address|mission|module)s?($|_)",
    re.IGNORECASE,
)
_DEEPEST = 16


def is_harmless(name: str, value: Any, depth: int = 0) -> bool:
    if len(name) > 200 or _PLACES.search(name) or depth > _DEEPEST:
        return False
    if isinstance(value, str):
        return name in _CHOICES and _CHOICE.fullmatch(value) is not None
    if isinstance(value, (list, tuple)):
        return all(is_harmless("", item, depth + 1) for item in value)
    if isinstance(value, dict):
        return all(
            re.fullmatch(r"\w+", str(key)) and is_harmless(str(key), item, depth + 1)
            for key, item in value.items()
        )
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, (int, float))

"""What a name resolves to, and a hint for one that is misspelt."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from typing import Any

Factory = Callable[..., Any]


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choices nearest to `word`, or all of them if they are few."""
    known = list(dict.fromkeys(choices))
    lowered = {choice.lower(): choice for choice in known}
    near = [lowered[match] for match in difflib.get_close_matches(word.lower(), lowered, n=3)]
    near = near or [choice for choice in known if word and word.lower() in choice.lower()][:3]
    if near:
        return f"Did you mean {' or '.join(map(repr, near))}?"
    more = ", ..." if len(known) > 20 else "."
    return f"Choose from {', '.join(known[:20])}{more}" if known else "There are none."

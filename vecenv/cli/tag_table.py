"""Statistics by tag or by group, as lines of text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vecenv.cli.progress import figures
from vecenv.cli.terminal import one_line, printable

_COLUMNS = (
    "episodes",
    "mean_return",
    "total_return",
    "mean_length",
    "win_rate",
    "faults",
    "resumed",
)
_GAP = "  "
_NARROWEST_TAG = 12


def tag_table(
    by_tag: Mapping[str, Mapping[str, Any]],
    most: int | None = None,
    width: int | None = None,
    heading: str = "tag",
) -> list[str]:
    """A heading and a line for each tag, or nothing without tags.

    Args:
        most: Of more tags than this, those with the most episodes are shown, and the rest counted.
        width: Tags are shortened to keep the lines within it.
    """
    if not by_tag:
        return []
    busiest = set(sorted(by_tag, key=lambda tag: -by_tag[tag]["episodes"])[:most])
    shown = {tag: summary for tag, summary in by_tag.items() if tag in busiest}
    keys = [key for key in _COLUMNS if any(key in summary for summary in shown.values())]
    cells = [figures({key: summary.get(key) for key in keys}) for summary in shown.values()]
    rows = [list(cells[0]), *[list(each.values()) for each in cells]]
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    numbers = [_GAP.join(map(str.rjust, row, sizes)) for row in rows]

    tags = [heading, *[printable(one_line(tag)) for tag in shown]]
    room = max(map(len, tags))
    if width is not None:
        room = min(room, max(width - len(numbers[0]) - len(_GAP), _NARROWEST_TAG))
    lines = [f"{_fit(tag, room)}{_GAP}{rest}" for tag, rest in zip(tags, numbers, strict=True)]
    hidden = len(by_tag) - len(shown)
    return [*lines, f"and {hidden:,} more"] if hidden else lines


def _fit(tag: str, room: int) -> str:
    """A tag that is too long loses its middle, since tags tend to differ at an end."""
    if len(tag) <= room:
        return tag.ljust(room)
    head = (room - 3) // 3
    return f"{tag[:head]}...{tag[head + 3 - room :]}"

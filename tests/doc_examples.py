"""Runs the examples on a page of the docs, for the suite that has what they need."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def run_page(page):
    """Gives the names that the page's Python blocks have defined."""
    blocks = re.findall(
        r"(<!-- not run -->\n)?```python\n(.*?)```", (DOCS / page).read_text(), re.S
    )
    assert blocks
    names = {"__name__": "__main__"}
    for skipped, code in blocks:
        if not skipped:
            exec(compile(code, page, "exec"), names)
    return names

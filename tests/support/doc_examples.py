"""Finds and runs the examples on a page of the docs.

A comment on the line before a block, `<!-- not run -->` or `<!-- suite: NAME -->`, keeps it from
the default suite.
"""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language="python", *, heavy=False):
    """The code of a page's blocks. `heavy` takes in those that are marked for a suite."""
    pattern = rf"(?:<!-- (not run|suite).*? -->\n)?```{language}\n((?s:.*?))```"
    found = re.findall(pattern, (DOCS / page).read_text())
    return [code for mark, code in found if not mark or (heavy and mark == "suite")]


def run_page(page, count=None):
    """Run a page's Python blocks, or the first `count`, and give the names that they define."""
    chosen = blocks(page, heavy=True)[:count]
    assert chosen
    names = {"__name__": "__main__"}
    for code in chosen:
        exec(compile(code, page, "exec"), names)
    return names

"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from doc_examples import DOCS

import vecenv

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
REFERENCE = (DOCS / "reference.md").read_text()


def examples(page):
    """Its Python blocks, but for those marked as not run or as run by a heavy suite."""
    blocks = re.findall(r"(-->\n)?```python\n(.*?)```", page.read_text(), re.S)
    return "\n".join(code for marked, code in blocks if not marked)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(examples(page))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere_and_every_page_is_linked_from_the_readme():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, link)
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_reference_has_every_public_name_and_argument():
    for path in Path(ROOT, "vecenv").rglob("*.py"):
        if declared := re.search(r"^__all__ = (\[.*?\])", path.read_text(), re.M | re.S):
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
                ".__init__"
            )
            for name in (module, *ast.literal_eval(declared[1])):
                assert f"`{name}`" in REFERENCE, f"{name} is exported by {module}"
    members = [name for name in vars(vecenv.Runner) if not name.startswith("_")]
    for name in (*inspect.signature(vecenv.make).parameters, *members):
        assert re.search(rf"`{name}\b", REFERENCE), name

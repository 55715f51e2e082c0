"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import ast
import importlib.metadata
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from doc_examples import DOCS, blocks, run_page

import vecenv
from vecenv.cli import main

ROOT = DOCS.parent
MANUAL = sorted(set(DOCS.rglob("*.md")) - {DOCS / "index.md"})  # the site's home is the README
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]
REFERENCE = (DOCS / "reference.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page)))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("vecenv_game", "vecenv_fault"), [("mock:battle", "lose")])
@pytest.mark.parametrize("vecenv_options", [{"workers": 0, "num_envs": 1}])
def test_the_smoke_tests_to_copy_pass(vecenv_envs, vecenv_faulty_envs):
    names = run_page("guide/ci.md", 1)
    names["test_training"](vecenv_envs)
    names["test_training_survives_a_fault"](vecenv_faulty_envs)


def test_the_commands_shown_have_those_flags():
    lines = [line for page in PAGES for code in blocks(page, "sh") for line in code.splitlines()]
    commands = [line.split()[1:] for line in lines if line.startswith("vecenv ")]
    assert commands
    for name, *words in commands:
        flags = {flag for parameter in main.commands[name].params for flag in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags, words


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


def rows(title, page=REFERENCE):
    """The code spans in each cell of the table under a heading."""
    section = page.partition(f"## {title}\n")[2].partition("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    return [[re.findall("`(.*?)`", cell) for cell in line.split("|")[1:-1]] for line in lines]


def test_the_reference_lists_exactly_the_public_names():
    exported, listed = {}, {}
    for path in Path(ROOT, "vecenv").rglob("*.py"):
        if declared := re.search(r"^__all__ = (\[.*?\])", path.read_text(), re.M | re.S):
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            exported[module.removesuffix(".__init__")] = set(ast.literal_eval(declared[1]))
    for modules, names in rows("Public names"):
        listed.setdefault(modules[0] if modules else "vecenv", set()).update(names)
    errors = {name for names, _ in rows("Errors") for name in names}
    listed["vecenv"] |= {"VecEnvError"} | errors - {
        "ValueError",
        "ImportError",
        ".env_id",
        ".trace",
    }
    assert listed == {**exported, "pytest_vecenv": set()}


def test_the_reference_has_every_argument_member_and_extra():
    arguments = [name for row in rows("`vecenv.make(game, num_envs=1, ...)`") for name in row[0]]
    assert {"num_envs", *arguments} == set(inspect.signature(vecenv.make).parameters)
    remote = {name for row in rows("`vecenv.connect`") for name in row[0]}
    shared = {"num_envs", "settings", *arguments}
    assert remote == set(inspect.signature(vecenv.connect).parameters) - shared
    with vecenv.make("mock:battle", workers=0) as envs:
        members = {name for name in dir(envs) if not name.startswith("_")}
    assert {name.partition("(")[0] for row in rows("`Runner`") for name in row[0]} == members
    extras = set(importlib.metadata.metadata("vecenv").get_all("Provides-Extra"))
    table = rows("Extras", (DOCS / "guide/install.md").read_text())
    assert {name for row in table for name in row[0]} == extras - {"test", "lint", "docs"}

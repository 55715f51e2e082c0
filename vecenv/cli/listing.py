"""`vecenv list`: the games available here, and what the others need."""

from __future__ import annotations

import json
import shutil
import textwrap

import click

from vecenv.cli import options
from vecenv.errors import ConfigError
from vecenv.games.common.naming import suggest


@click.command("list")
@click.argument("source", required=False)
@options.json_option
def list_games(source: str | None, as_json: bool) -> None:
    """List the games available here, and what the others need.

    With SOURCE, such as pettingzoo, list only its games.
    """
    from vecenv.games.registry.catalogue import sources

    found = {entry.name: entry for entry in sources()}
    if source is not None:
        if (name := source.removesuffix(":")) not in found:
            raise ConfigError(f"unknown source {source!r}. {suggest(name, found)}")
        found = {name: found[name]}
    games = {name: [f"{name}:{game}" for game in entry.games] for name, entry in found.items()}
    if as_json:
        fields = {
            name: {"about": entry.about, "games": games[name], "needs": entry.needs}
            for name, entry in found.items()
        }
        click.echo(json.dumps(fields))
        return
    width = min(shutil.get_terminal_size().columns, 100)
    wrapper = textwrap.TextWrapper(
        width, "  ", "  ", break_on_hyphens=False, break_long_words=False
    )
    blocks = []
    for name, entry in found.items():
        lines = [f"{click.style(name, bold=True)}: {entry.about}"]
        lines += wrapper.wrap("  ".join(games[name]))
        lines += [click.style(wrapper.fill(f"Missing: {need}"), dim=True) for need in entry.needs]
        blocks.append("\n".join(lines))
    click.echo("\n\n".join(blocks))

"""`vecenv plot`: draw learning curves from episode logs, or write a table of results."""

from __future__ import annotations

from pathlib import Path

import click

from vecenv.cli.terminal import mention_files
from vecenv.episode_log import curves, drawing, results


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=click.Path(dir_okay=False))
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="curves.png",
    show_default=True,
    help="A picture (.png, .svg or .pdf), or a table (.csv or .md).",
)
@click.option(
    "-y",
    "--figure",
    "figures",
    metavar="NAME",
    multiple=True,
    help="What to show: return or total_return, either with .GROUP, win_rate, length, a figure of "
    "the game's, or RECORD.KEY for one of your own. Repeatable.  [default: returns and win rates]",
)
@click.option(
    "--by",
    metavar="WHAT",
    multiple=True,
    help="A curve or a row for each tag, run or log, or for each value of a setting. Repeatable.",
)
@click.option(
    "--points",
    type=click.IntRange(1, 100_000),
    metavar="N",
    default=50,
    show_default=True,
    help="The most points on a curve. Fewer make it smoother.",
)
@click.option(
    "--band",
    type=click.Choice(["deviation", "interval"]),
    default="deviation",
    show_default=True,
    help="Around a curve: the runs' standard deviation, or the mean's 95% bootstrap interval.",
)
def plot(
    logs: tuple[str, ...],
    out: Path,
    figures: tuple[str, ...],
    by: tuple[str, ...],
    points: int,
    band: str,
) -> None:
    """Draw learning curves from episode logs, or write a table of results.

    A line is the mean over a game's runs. A table has their final and best values, as the mean and
    the interquartile mean, with 95% bootstrap intervals.
    """
    if out.suffix.lower() in results.SUFFIXES:
        results.write_table(logs, figures, by, points, out)
    else:
        drawing.check_format(out)
        drawing.draw(curves.panels_of(logs, figures, by, points, band), out)
    mention_files([out])

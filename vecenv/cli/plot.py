"""`vecenv plot`: draw learning curves from episode logs."""

from __future__ import annotations

from pathlib import Path

import click

from vecenv.cli.terminal import mention_files
from vecenv.episode_log import curves, drawing


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=click.Path(dir_okay=False))
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="curves.png",
    show_default=True,
    help="The picture: a .png, an .svg or a .pdf.",
)
@click.option(
    "-y",
    "--figure",
    "figures",
    metavar="NAME",
    multiple=True,
    help="What to draw: return, win_rate, length, a figure of the game's, or RECORD.KEY for one "
    "of your own. Repeatable.  [default: return and win_rate]",
)
@click.option(
    "--by",
    metavar="WHAT",
    multiple=True,
    help="Draw a curve for each tag, run or log, or for each value of a setting. Repeatable.",
)
@click.option(
    "--points",
    type=click.IntRange(1, 100_000),
    metavar="N",
    default=50,
    show_default=True,
    help="The most points on a curve. Fewer make it smoother.",
)
def plot(
    logs: tuple[str, ...], out: Path, figures: tuple[str, ...], by: tuple[str, ...], points: int
) -> None:
    """Draw learning curves from episode logs.

    A line is the mean over a game's runs, and its band is their standard deviation.
    """
    drawing.check_format(out)
    drawing.draw(curves.panels_of(logs, figures, by, points), out)
    mention_files([out])

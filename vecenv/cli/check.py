"""`vecenv check`: report what in a game would spoil training."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

import click

from vecenv import checking
from vecenv.checking.unlogged import unlogged
from vecenv.cli import options
from vecenv.cli.failures import FAILURE
from vecenv.cli.streams import stdout_reserved
from vecenv.cli.terminal import echo
from vecenv.episode_log import to_json


@click.command()
@options.game_argument
@options.set_option
@click.option(
    "--steps",
    type=click.IntRange(1),
    metavar="N",
    default=5000,
    show_default=True,
    help="How long to play.",
)
@click.option(
    "--seconds",
    type=options.Positive(),
    default=20,
    show_default=True,
    help="A slow game stops playing after this long.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    show_default=True,
    help="Another seed plays other episodes.",
)
@options.episode_limit_option
@click.option(
    "--timeout",
    "timeout_s",
    type=options.Positive(),
    default=120,
    show_default=True,
    help="A call into the game that takes more seconds is a hang.",
)
@options.json_option
def check(game: str, as_json: bool, **settings: Any) -> None:
    """Report what in GAME would spoil training.

    GAME is python:module.factory for your own, or a name from `vecenv list`. The exit code is 0
    if it is sound, and 1 if not.
    """
    if sys.stderr.isatty():
        echo(f"Playing {game} with random actions...", err=True)
    with stdout_reserved(as_json), unlogged():
        report = checking.check(game, **settings)
    findings = [{**dataclasses.asdict(found), "remedy": found.remedy} for found in report.findings]
    fields = {**dataclasses.asdict(report), "findings": findings, "sound": report.sound}
    echo(to_json(fields) if as_json else str(report))
    click.get_current_context().exit(0 if report.sound else FAILURE)

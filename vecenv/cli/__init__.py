"""The `vecenv` command."""

from __future__ import annotations

import sys
from typing import Any

import click

from vecenv import __version__
from vecenv.cli.bench import bench
from vecenv.cli.check import check
from vecenv.cli.failures import INTERRUPTED, explain
from vecenv.cli.listing import list_games
from vecenv.cli.options import GAME, GAME_OPTIONS
from vecenv.cli.plot import plot
from vecenv.cli.record import record
from vecenv.cli.replay import replay
from vecenv.cli.run import run
from vecenv.cli.serve import serve
from vecenv.cli.status import status
from vecenv.cli.terminal import echo, echo_traceback, printable_logs
from vecenv.compiled import DESCRIPTION


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with printable_logs():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except (BrokenPipeError, click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            explained = explain(error, ctx.meta.get(GAME), bool(ctx.meta.get(GAME_OPTIONS)))
            if explained is None or ctx.params["traceback"]:
                sys.excepthook = echo_traceback
                raise
            echo(f"Error: {explained[0]}", err=True)
            ctx.exit(explained[1])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message=f"%(prog)s, version %(version)s ({DESCRIPTION})")
@click.option("--traceback", is_flag=True, help="Show the traceback of any error.")
def main(traceback: bool) -> None:
    """Step many multi-agent games in parallel. Try: vecenv run mock:battle"""


main.add_command(bench)
main.add_command(check)
main.add_command(list_games)
main.add_command(plot)
main.add_command(record)
main.add_command(replay)
main.add_command(run)
main.add_command(serve)
main.add_command(status)

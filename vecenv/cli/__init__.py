"""The `vecenv` command."""

from __future__ import annotations

from typing import Any

import click

from vecenv import __version__
from vecenv.cli.run import run
from vecenv.cli.serve import serve
from vecenv.cli.status import status
from vecenv.errors import ConfigError, MissingPackageError, VecEnvError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except VecEnvError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, (ConfigError, MissingPackageError)) else 1)


@click.group(cls=_Commands)
@click.version_option(__version__)
def main() -> None:
    """Step many multi-agent games in parallel."""


main.add_command(run)
main.add_command(serve)
main.add_command(status)

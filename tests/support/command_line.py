"""Runs the `vecenv` command in this process."""

from types import SimpleNamespace

from click.testing import CliRunner

from vecenv.cli import main


def invoke(line, **options):
    """Gives the same result with every supported click. `output` is `stdout`, then `stderr`."""
    runner = CliRunner()
    runner.mix_stderr = False  # the default from click 8.2 on
    done = runner.invoke(main, line, **options)
    return SimpleNamespace(
        exit_code=done.exit_code,
        exception=done.exception,
        exc_info=done.exc_info,
        stdout=done.stdout,
        stderr=done.stderr,
        output=done.stdout + done.stderr,
    )

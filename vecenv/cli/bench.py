"""`vecenv bench`: find the settings at which a game runs fastest."""

from __future__ import annotations

import contextlib
import json
import math
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from vecenv.bench import plot, saved, tables
from vecenv.bench.settings import (
    LOCK_STEP,
    MODES,
    OVERLAP,
    ROLLOUT_STEPS,
    Job,
    Setting,
    in_order,
    plan,
)
from vecenv.bench.sweep import BUDGET_S, Sweep
from vecenv.cli import options
from vecenv.cli.failures import FAILURE
from vecenv.cli.streams import stdout_reserved, until_stopped
from vecenv.cli.terminal import echo
from vecenv.errors import ConfigError
from vecenv.hosts.cpus import usable_cpus
from vecenv.rollout.policy_calls import Policy
from vecenv.runner.link import find_device

_SECONDS = 1.5
_STANDBYS = (1, 2)
_FILE = click.Path(dir_okay=False, path_type=Path)


def _counts_option(name: str, least: int, text: str) -> Callable[[Any], Any]:
    def parse(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> list[int]:
        words: list[Any] = [word for each in given for word in each.split(",")]
        return [click.IntRange(least).convert(word, param, ctx) for word in words]

    return click.option(name, multiple=True, metavar="N,...", callback=parse, help=text)


@click.command()
@options.game_argument
@_counts_option(
    "--envs", 1, "Numbers of envs to try.  [default: 2, 8 and 32 per CPU; the last at most 512]"
)
@_counts_option("--workers", 0, "Numbers of workers to try.  [default: 0, 1 and 2 per CPU]")
@_counts_option(
    "--standby", 0, "Numbers of standby games to try.  [default: 0; 1 and 2 too if resets are slow]"
)
@click.option(
    "--mode",
    "modes",
    multiple=True,
    type=click.Choice(MODES),
    help="[default: all; overlap needs --device]",
)
@options.set_option
@options.policy_option
@click.option(
    "--device",
    metavar="NAME",
    help="Time a Collector on this torch device, such as cpu or cuda. Without --policy, a small "
    "network plays.",
)
@click.option(
    "--rollout-steps",
    type=click.IntRange(2),
    metavar="N",
    help=f"The length of that Collector's rollouts.  [default: {ROLLOUT_STEPS}]",
)
@options.episode_limit_option
@click.option(
    "--seconds", type=options.Positive(), help=f"For each setting.  [default: {_SECONDS}]"
)
@click.option(
    "--rounds",
    type=click.IntRange(1),
    metavar="N",
    default=5,
    show_default=True,
    help="The parts into which those seconds are split, to find the spread.",
)
@click.option("--save", "save_path", type=_FILE, help="Write the result here, as JSON.")
@click.option("--plot", "plot_path", type=_FILE, help="Draw it in this PNG, SVG or PDF file.")
@click.option(
    "--compare",
    "compare_path",
    type=_FILE,
    help="Measure a saved result's settings again, and exit with 1 if one has become slower.",
)
@click.option(
    "--tolerance",
    type=options.Positive(),
    metavar="PERCENT",
    default=10,
    show_default=True,
    help="How much slower --compare allows.",
)
@options.json_option
def bench(
    game: str,
    envs: list[int],
    workers: list[int],
    standby: list[int],
    modes: Sequence[str],
    game_kwargs: dict[str, Any],
    policy: Policy | None,
    device: str | None,
    rollout_steps: int | None,
    max_episode_steps: int | None,
    seconds: float | None,
    rounds: int,
    save_path: Path | None,
    plot_path: Path | None,
    compare_path: Path | None,
    tolerance: float,
    as_json: bool,
) -> None:
    """Measure GAME at several settings, and say which to use.

    Unless --envs, --seconds or --compare is given, settings that would take the sweep beyond a
    minute are skipped. Ctrl-C stops early, and still prints what was measured.
    """
    if tolerance >= 100:
        raise ConfigError(f"--tolerance {tolerance:g} would let anything pass; keep it below 100")
    _check_outputs(save_path, plot_path)
    if device is not None:
        device = _checked_device(device)
    elif rollout_steps or OVERLAP in modes:
        flag = "--rollout-steps" if rollout_steps else "--mode overlap"
        raise ConfigError(f"{flag} is for a Collector; add --device cpu or --device cuda")
    if not as_json:
        options.mention_twin(game, game_kwargs)
    budget_s = None if envs or seconds or compare_path else BUDGET_S
    job = Job(
        game,
        game_kwargs,
        max_episode_steps,
        seconds or _SECONDS,
        rounds,
        budget_s,
        policy=policy,
        policy_path=options.policy_path(),
        device=device,
        rollout_steps=rollout_steps or ROLLOUT_STEPS,
        is_kept=bool(as_json or save_path or compare_path),
    )
    baseline = None if compare_path is None else saved.read(compare_path, job)
    for_slow_resets = []
    if baseline is None:
        settings = plan(envs, workers, modes, standby, usable_cpus(), device is not None)
        if not (standby or workers):  # standbys would start more workers than were asked for
            for_slow_resets = plan(envs, [], modes or [LOCK_STEP], _STANDBYS, usable_cpus())
    else:
        settings = _saved_settings(baseline, envs, workers, modes, standby)
    with stdout_reserved(as_json), until_stopped() as stop, _progress(as_json) as progress:
        sweep = Sweep(job, settings, progress, for_slow_resets)
        sweep.run()
    if stop.exit_code:
        echo("Stopped early, so nothing is saved, plotted or compared.", err=True)
        if not sweep.results:
            raise click.exceptions.Exit(stop.exit_code)
    report = saved.build(sweep.job, sweep.results, sweep.skipped)
    if baseline is not None and not stop.exit_code:
        report["comparison"] = saved.compare(report, baseline, settings, tolerance)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    echo(json.dumps(report, indent=2) if as_json else tables.as_text(report, width))
    if stop.exit_code:
        raise click.exceptions.Exit(stop.exit_code)
    is_slower = baseline is not None and not report["comparison"]["passed"]
    is_unsure = baseline is not None and not report["comparison"]["conclusive"]
    replaces = save_path and compare_path and save_path.resolve() == compare_path.resolve()
    if replaces and (is_slower or is_unsure):
        outcome = "failed" if is_slower else "was inconclusive"
        echo(f"The comparison {outcome}, so {save_path} stays as it was.", err=True)
    elif save_path is not None:
        saved.write(report, save_path)
    if plot_path is not None:
        plot.draw(report, plot_path)
    if is_slower:
        raise click.exceptions.Exit(FAILURE)


def _checked_device(name: str) -> str:
    """Its one spelling, so that "cuda" is compared with "cuda:0"."""
    device = find_device(name)
    if device.type == "meta":
        raise ConfigError("the device 'meta' computes nothing; choose cpu or cuda")
    return str(device)


def _check_outputs(save_path: Path | None, plot_path: Path | None) -> None:
    for path in filter(None, (save_path, plot_path)):
        if path.exists() and not path.is_file():
            raise ConfigError(f"cannot write {path}: it is not an ordinary file; choose another")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise ConfigError(f"cannot write {path}: its folder is missing or read-only")
    if plot_path is not None:
        plot.check(plot_path)


def _saved_settings(baseline: saved.Report, *wanted: Sequence[Any]) -> list[Setting]:
    known = in_order(map(Setting.of, baseline["results"]))
    chosen = [
        setting
        for setting in known
        if all(not some or value in some for value, some in zip(setting, wanted, strict=True))
    ]
    if not chosen:
        raise ConfigError(
            f"the saved result has none of these settings; it has {'; '.join(map(str, known))}"
        )
    return chosen


@contextlib.contextmanager
def _progress(quiet: bool) -> Iterator[Callable[[float, str], None]]:
    """A bar on a terminal, and elsewhere a line for each setting; both on stderr."""
    if not sys.stderr.isatty():
        said = set()

        def say(_share: float, doing: str) -> None:
            if not quiet and doing not in said:
                said.add(doing)
                echo(f"Measuring {doing}", err=True)

        yield say
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}")
    # No thread redraws it, since that would take time from the rounds.
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, doing: bar.update(
            task, completed=share, description=doing, refresh=True
        )

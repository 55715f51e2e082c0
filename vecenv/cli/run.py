"""`vecenv run`: play a game, show how it goes, and print its statistics."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import click

from vecenv.cli import options
from vecenv.cli.progress import Clock, Lines, Scalars, Watcher, figures
from vecenv.cli.streams import stdout_reserved, until_stopped
from vecenv.cli.tag_table import tag_table
from vecenv.cli.terminal import echo
from vecenv.cli.variants import Variants, vary_option
from vecenv.episode_log import EpisodeLog, to_json
from vecenv.factory import make_in_a_working_mode
from vecenv.rollout.policy_calls import Policy, ask
from vecenv.runner.runner import Runner, engine_of

_DEFAULT_SECONDS = 10.0


@click.command()
@options.game_argument
@options.envs_option(8)
@options.workers_option
@click.option(
    "--standby",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    show_default=True,
    help="More games for each env, which reset while it plays. Every game then has a worker.",
)
@click.option(
    "--steps", type=click.IntRange(0), metavar="N", help="Stop after N steps of every env."
)
@click.option(
    "--seconds",
    type=options.Positive(),
    help=f"Stop after this long.  [default: {_DEFAULT_SECONDS:g}, without --steps]",
)
@options.seed_option
@options.set_option
@vary_option
@options.policy_option
@options.pad_option
@options.episode_limit_option
@click.option(
    "--step-timeout",
    type=options.Positive(),
    default=60,
    show_default=True,
    help="Restart a game whose step takes more seconds.",
)
@click.option(
    "--on-fault",
    type=click.Choice(["cut", "resume"]),
    default="cut",
    show_default=True,
    help="When a game is lost, cut its episode, or play that again in the new game and go on.",
)
@click.option(
    "--journal",
    type=click.Path(file_okay=False),
    metavar="FOLDER",
    help="Save each episode that ends in an error or a fault here, for `vecenv replay`.",
)
@click.option(
    "--check-finite",
    is_flag=True,
    help="Stop at NaN or infinity in an observation or a state.",
)
@click.option(
    "--log",
    "log_path",
    type=click.Path(dir_okay=False),
    help="Add each episode to this JSON Lines file.",
)
@click.option(
    "--log-span",
    type=click.IntRange(1),
    metavar="N",
    help="Log totals every N env-steps, in place of each episode.",
)
@click.option(
    "--tensorboard", type=click.Path(file_okay=False), help="Write scalars to this folder."
)
@options.json_option
def run(
    game: str,
    envs: int,
    steps: int | None,
    seconds: float | None,
    vary: tuple[str, ...],
    policy: Policy | None,
    step_timeout: float,
    log_path: str | None,
    log_span: int | None,
    tensorboard: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Play GAME, and print its statistics.

    GAME is a name from `vecenv list`, or python:module.factory for your own. Ctrl-C stops early,
    and still prints them.
    """
    if log_span is not None and log_path is None:
        raise click.UsageError("--log-span does nothing without --log")
    if not as_json and not vary:
        options.mention_twin(game, settings["game_kwargs"])
    variants = Variants.parse(vary, envs) if vary else None
    if variants is not None:
        settings["game_kwargs"] = variants.game_kwargs(settings["game_kwargs"], envs)
        click.get_current_context().meta[options.GAME_OPTIONS] = settings["game_kwargs"]
    clock = Clock(steps, _DEFAULT_SECONDS if steps is None and seconds is None else seconds)
    with stdout_reserved(as_json), contextlib.ExitStack() as stack:
        scalars = [] if tensorboard is None else [stack.enter_context(Scalars(tensorboard))]
        display = _display(f"Starting {envs} x {game}", as_json, stack)
        runner = stack.enter_context(
            make_in_a_working_mode(game, envs, step_timeout_s=step_timeout, **settings)
        )
        if variants is not None:
            variants.tag(runner)
        log = None
        if log_path is not None:
            log = EpisodeLog(runner, log_path, settings=settings, span_steps=log_span)
            stack.enter_context(log)
        with until_stopped() as stop:
            _play(runner, policy, clock, log, [*display, *scalars])
        summary, elapsed_s = clock.summary(runner), clock.elapsed_s
        by_tag = runner.stats.by_tag()
        by_group = runner.stats.by_group() if len(runner.agents) > 1 else {}
        for writer in scalars:
            writer.show(runner, clock)
    if as_json:
        parts = {"by_group": len(by_group) > 1 and by_group, "by_tag": by_tag}
        echo(to_json(summary | {name: part for name, part in parts.items() if part}))
    else:
        ending = "stopped after" if stop.exit_code else "in"
        echo(
            f"{runner.spec.name}: {envs} env{'s' * (envs > 1)} x {clock.steps:,} steps, "
            f"{ending} {elapsed_s:.1f} s"
        )
        for name, value in figures(summary).items():
            echo(f"  {name:<17} {value:>10}")
        for table in filter(None, [tag_table(by_group, heading="group"), tag_table(by_tag)]):
            echo("\n  ".join(["", *table]))
    click.get_current_context().exit(stop.exit_code)


def _display(starting: str, quiet: bool, stack: contextlib.ExitStack) -> list[Watcher]:
    """With `quiet`, stdout is stderr by now, which should stay empty unless someone watches."""
    if sys.stdout.isatty():
        from vecenv.cli.live import LiveView

        if (view := LiveView(starting)).works:
            return [stack.enter_context(view)]
    return [] if quiet else [Lines()]


def _play(
    envs: Runner,
    policy: Policy | None,
    clock: Clock,
    log: EpisodeLog | None,
    watchers: Sequence[Watcher],
) -> None:
    batch = envs.reset()
    clock.start()
    while clock.fraction < 1:
        for watcher in watchers:
            watcher.show_if_due(envs, clock)
        actions = (
            envs.sample_actions() if policy is None else ask(policy, batch, engine_of(envs))[0]
        )
        batch = envs.step(actions)
        clock.steps += 1
        if log is not None:
            log.write(batch)

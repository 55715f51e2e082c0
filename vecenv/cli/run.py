"""`vecenv run`: play a game with random actions and print its statistics."""

from __future__ import annotations

import json
import math
import time

import click

from vecenv.making import make


@click.command()
@click.argument("game")
@click.option("--envs", default=8, show_default=True, help="Instances of the game.")
@click.option("--workers", type=int, help="Worker processes.  [default: one per CPU]")
@click.option("--steps", type=click.IntRange(0), default=500, show_default=True)
@click.option("--seed", type=int)
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def run(
    game: str, envs: int, workers: int | None, steps: int, seed: int | None, as_json: bool
) -> None:
    """Play GAME for a number of vector steps, and print the statistics."""
    with make(game, envs, workers=workers, seed=seed) as runner:
        runner.reset()
        began = time.perf_counter()
        for _ in range(steps):
            runner.step(runner.sample_actions())
        summary = runner.stats.summary()
        summary["steps_per_second"] = summary["steps"] / (time.perf_counter() - began)
    if as_json:
        click.echo(json.dumps({k: None if math.isnan(v) else v for k, v in summary.items()}))
    else:
        for key, value in summary.items():
            click.echo(f"{key.replace('_', ' '):<18}{value:,.6g}")

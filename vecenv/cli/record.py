"""`vecenv record`: play a game into a GIF or an MP4."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from vecenv.cli import options
from vecenv.cli.streams import until_stopped
from vecenv.cli.terminal import mention_files
from vecenv.factory import make_in_a_working_mode
from vecenv.rollout.policy_calls import Policy, ask
from vecenv.runner.runner import engine_of

_DEFAULT_EPISODES, _DEFAULT_STEPS = 3, 500


@click.command()
@options.game_argument
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@options.envs_option(1)
@options.workers_option
@click.option(
    "--episodes", type=click.IntRange(1), metavar="N", help="Stop after N episodes of each env."
)
@click.option("--steps", type=click.IntRange(1), metavar="N", help="Stop after N steps.")
@click.option(
    "--fps", type=options.Positive(), default=10, show_default=True, help="Steps shown a second."
)
@click.option(
    "--size",
    type=click.IntRange(8, 4096),
    metavar="PIXELS",
    help="The longer side of each env's picture.",
)
@options.seed_option
@options.set_option
@options.policy_option
@options.pad_option
@options.episode_limit_option
def record(
    game: str,
    out: Path,
    envs: int,
    episodes: int | None,
    steps: int | None,
    fps: float,
    size: int | None,
    policy: Policy | None,
    **settings: Any,
) -> None:
    """Play GAME into OUT, a .gif or an .mp4.

    Several envs make a grid; {env} and {episode} in OUT make a file for each. By default it stops
    after 3 episodes or 500 steps. Ctrl-C stops early, and keeps what was filmed.
    """
    from vecenv.recording import Recording
    from vecenv.recording.video import check_format

    check_format(out, fps)
    if episodes is None and steps is None:
        episodes, steps = _DEFAULT_EPISODES, _DEFAULT_STEPS
    chosen = None if episodes is None else range(episodes)
    paths: list[Path] = []
    with (
        # In this mode an episode's last moment stays to be filmed.
        make_in_a_working_mode(game, envs, autoreset="next_step", **settings) as runner,
        until_stopped() as stop,
        Recording(runner, out, env_ids=None, episodes=chosen, fps=fps, size=size) as recording,
    ):
        paths = recording.paths
        batch, played = runner.reset(), 0
        recording.capture()
        while played != steps and not recording.finished:
            actions = ask(policy or runner.sample_actions, batch, engine_of(runner))[0]
            batch, played = runner.step(actions), played + 1
            recording.capture()
    mention_files(paths)
    click.get_current_context().exit(stop.exit_code)

"""`check`: plays a game and reports what would spoil training."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from vecenv.arguments import mapping, optional, positive, require_int
from vecenv.checking.report import Finding, Report
from vecenv.errors import RestartLimitError
from vecenv.factory import make
from vecenv.games.registry.names import factory_for
from vecenv.spec.seeding import env_seeds

if TYPE_CHECKING:
    from vecenv.checking.examiner import CheckPlan, CheckProgress

__all__ = ["Finding", "Report", "check"]


def check(
    game: str | Callable[..., Any],
    *,
    game_kwargs: Mapping[str, Any] | None = None,
    steps: int = 5000,
    seconds: float = 20.0,
    seed: int = 0,
    max_episode_steps: int | None = None,
    timeout_s: float = 120.0,
) -> Report:
    """Play a game with legal random actions, in a process of its own, and return a `Report`.

    A flaw in the game becomes a finding in the report, and is never raised.

    Args:
        game: A name or a factory, as in `make`.
        game_kwargs: Keyword arguments for the game, as in `make`.
        steps: How many steps to play. An episode of this length, with no known limit, counts as
            endless.
        seconds: A slow game stops playing after this long. A few short replays follow.
        seed: The seed of the check.
        max_episode_steps: Truncates episodes at this length, as in `make`.
        timeout_s: A start, reset, step or close that takes longer than this counts as a hang.

    Raises:
        ConfigError: An argument, the game's name or one of its options cannot be used.
        MissingPackageError: The named game is not installed.
    """
    from vecenv.checking.examiner import CheckPlan
    from vecenv.checking.replays import judge_replays

    options = mapping("game_kwargs", game_kwargs)
    plan = CheckPlan(
        factory_for(game, options),
        list(options),
        env_seeds(require_int("seed", seed, least=0), (0, 1)),
        require_int("steps", steps),
        positive("seconds", seconds),
        optional(require_int, "max_episode_steps", max_episode_steps),
        os.getpid(),
    )
    progress = _carry_out(plan, positive("timeout_s", timeout_s))
    if progress.mistake is not None:
        raise progress.mistake
    findings = list(progress.findings.values())
    if progress.trace is not None:
        # In a new process, no earlier instance can have left anything behind.
        alone = _carry_out(dataclasses.replace(plan, trace=progress.trace), timeout_s)
        if alone.unrepeated is None and not alone.findings:
            kind, fact = "shared-state", "An instance plays differently after another has played"
        else:
            kind, fact = "seed", "The same seed and actions do not give the same episode twice"
            if progress.first_repeats:
                fact = "A seed decides only the first episode, and not those that follow it"
            progress.unchecked.append("shared state, which shows only in a game that repeats.")
        findings.append(Finding(kind, f"{fact}: {progress.unrepeated}."))
    replayable, why = None, ""
    if progress.played_through:
        replayable, why = judge_replays(plan, progress, timeout_s)
        if replayable is None:
            progress.unchecked.append(f"whether it can be replayed. {why}")
            why = ""
        elif replayable and any(finding.kind == "shared-state" for finding in findings):
            why = "That holds only while each game has a worker to itself."
    name = game if isinstance(game, str) else getattr(game, "__name__", "<lambda>")
    return Report(
        "The game" if name == "<lambda>" else name,
        tuple(findings),
        progress.steps,
        progress.episodes,
        tuple(progress.unchecked),
        replayable,
        why,
    )


def _carry_out(plan: CheckPlan, timeout_s: float) -> CheckProgress:
    from vecenv.checking.examiner import CheckProgress, Examiner

    progress = CheckProgress()
    with make(functools.partial(Examiner, plan), reset_timeout_s=timeout_s, max_restarts=0) as host:
        try:
            while not progress.finished:
                [progress] = host.call("advance")
        except RestartLimitError:
            fault = host.stats.faults[-1]
            if "deadline" in fault.cause:
                kind, problem = "hang", f"A call into the game took more than {timeout_s:g} s"
            else:
                kind, problem = "crash", f"The game ended its process ({fault.cause})"
            progress.note_early_stop(kind, problem, fault.detail)
    return progress

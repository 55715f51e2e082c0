"""Turns an exception into what the user of a command should read, and an exit code."""

from __future__ import annotations

import os
import traceback

from vecenv.checking.tracebacks import from_game_code
from vecenv.compiled import PACKAGE
from vecenv.errors import (
    ConfigError,
    Failure,
    FailureCode,
    GameError,
    GroupError,
    MissingPackageError,
    Phase,
    VecEnvError,
)
from vecenv.games.registry import names
from vecenv.rollout.policy_calls import answer_of

FAILURE, MISTAKE, INTERRUPTED = 1, 2, 130

_HINT = "For the traceback, put --traceback before the command."
_CHECK_OPTIONS = "Check the options given with --set."
_USER_CODE = {names.load.__code__: "importing your code", answer_of.__code__: "the policy"}


def explain(error: Exception, game: str | None, has_options: bool) -> tuple[str, int] | None:
    """`None` means that the error is vecenv's own bug, whose traceback should be seen."""
    if isinstance(error, GameError):
        advice = "" if error.failure is None else error.failure.advice  # how to replay it
        ending = f"\n{advice}" if advice else ""
        told = str(error).removesuffix(ending)
        text, exit_code = _explain_game(told, error.failure, game, has_options)
        return text + ending, exit_code
    if isinstance(error, GroupError) or (
        isinstance(error, ConfigError) and str(error).endswith("pad=True")
    ):
        return f"{error} (here: --pad)", MISTAKE
    if isinstance(error, VecEnvError):
        mistake = isinstance(error, (ConfigError, MissingPackageError))
        return str(error), MISTAKE if mistake else FAILURE
    frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    for code, doing in _USER_CODE.items():
        if code in frames:
            fact = f"{doing} raised {type(error).__name__}: {error}"
            inner = traceback.extract_tb(error.__traceback__)[frames.index(code) + 1 :]
            theirs = [f for f in inner if "importlib" not in f.filename]
            theirs = [
                f for f in theirs if not f.filename.startswith(f"{PACKAGE}{os.sep}")
            ] or theirs
            place = f" (at {theirs[0].filename}:{theirs[0].lineno})" if theirs else ""
            return f"{fact}{place}\n{_HINT}", FAILURE
    return (str(error), FAILURE) if isinstance(error, OSError) else None


def _explain_game(
    text: str, failure: Failure | None, game: str | None, has_options: bool
) -> tuple[str, int]:
    headline, _, detail = text.partition("\n")
    if failure is None:
        return text, FAILURE
    building = failure.phase is Phase.START
    refusals = (FailureCode.UNUSABLE, FailureCode.PROBE, FailureCode.SHARED_GAME)
    if building and failure.code in refusals:
        return failure.fact, MISTAKE
    # A traceback helps only where the game is the user's to mend.
    if game is None or not detail:
        return text, FAILURE
    if game.startswith("python:") and (theirs := from_game_code(detail)):
        return f"{headline}\n{theirs}", FAILURE
    if building and (has_options or failure.code is FailureCode.MISSING_ARGUMENT):
        return f"{headline}\n{_CHECK_OPTIONS} {_HINT}", MISTAKE
    advice = f"{_CHECK_OPTIONS} {_HINT}" if has_options else _HINT
    return f"{headline}\n{advice}", FAILURE

"""Tells a program that has let its game down from one that the game has ended or run as a tool.

Only the outside can be seen: how it ended, who waited for it, what has been launched since, and
what the game has raised.
"""

from __future__ import annotations

import enum
import re
import signal
import subprocess
from collections.abc import Collection
from typing import TYPE_CHECKING

from vecenv.errors import Phase, VecEnvError

if TYPE_CHECKING:
    from vecenv.supervisor.program import Kind, Program

_OF_A_LOSS = re.compile(
    r"closed|connect|pipe|socket|\beof|exit|\bdied|\bdead|crash|\blost|no answer"
)


class _End(enum.Enum):
    INTENDED = enum.auto()
    DOUBTFUL = enum.auto()  # it counts only if the game's exception sounds like a loss
    ACCIDENT = enum.auto()


def sounds_like_a_loss(error: BaseException) -> bool:
    """Whether it is a broken connection's, a client library's own, or is worded like one."""
    if isinstance(error, VecEnvError) and error.__cause__ is not None:
        return sounds_like_a_loss(error.__cause__)
    if isinstance(error, subprocess.CalledProcessError):
        return False
    is_librarys = type(error).__module__.partition(".")[0] not in ("builtins", "numpy")
    is_broken = isinstance(error, (ConnectionError, EOFError, TimeoutError, ChildProcessError))
    return is_librarys or is_broken or _OF_A_LOSS.search(str(error).lower()) is not None


def is_done_with(program: Program, phase: int, launched: Collection[Kind]) -> bool:
    """Whether one that has ended can be forgotten, after a call that went well."""
    if program.is_new:
        return program.is_reaped() or program.code() == 0
    if program.kind in launched or (program.is_awaited() and phase != Phase.STEP):
        return True
    if phase == Phase.CALL:
        return False
    return program.code() == 0 or (program.is_outlived and phase == Phase.RESET)


def losses(programs: list[Program], phase: Phase, error: Exception) -> dict[Program, str]:
    """Those of a game's programs that may have caused `error`, each with its fate in words."""
    counted = (_End.ACCIDENT, _End.DOUBTFUL) if sounds_like_a_loss(error) else (_End.ACCIDENT,)
    return {
        program: program.describe_fate()
        for program in programs
        if (program.is_suspended() and not program.is_paused)
        or (program.has_ended() and _end_of(program, programs, phase) in counted)
    }


def silent_losses(programs: list[Program], habits: set[str]) -> dict[Program, str]:
    """The same for a standby, which has not complained.

    What may have been the game's own doing counts once, and is then among its `habits`.
    """
    lost = {}
    for program in programs:
        if program.is_suspended():
            may_be_habit = program.is_paused
        elif not program.has_ended() or program.is_awaited() or (code := program.code()) == 0:
            continue
        elif code is not None and code < 0 and code != -signal.SIGTERM:
            may_be_habit = program.is_outlived
        elif program.is_outlived:
            continue
        else:
            may_be_habit = not program.has_served
        if not (may_be_habit and program.kind[0] in habits):
            lost[program] = program.describe_fate()
        if may_be_habit:
            habits.add(program.kind[0])  # the rest is unknown if it ended before it was seen
    return lost


def _end_of(program: Program, programs: list[Program], phase: Phase) -> _End:
    code, is_awaited = program.code(), program.is_awaited()
    if not code and (program.is_descendant or (is_awaited and phase is not Phase.STEP)):
        return _End.INTENDED
    if not code and program.is_new and (is_awaited or code == 0):
        return _End.INTENDED
    successors = [each for each in programs if each.is_new and each.kind == program.kind]
    if successors and not program.is_new:
        is_asked_for = is_awaited or code == 0
        return _End.INTENDED if is_asked_for else _End.DOUBTFUL
    if program.is_outlived or code == 0:
        return _End.DOUBTFUL
    is_killed = code is not None and code < 0
    return _End.ACCIDENT if is_killed or program.has_served else _End.DOUBTFUL

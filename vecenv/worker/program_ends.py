"""Tells a program that has let its game down from one that the game has ended or run as a tool.

Only the outside can be seen: how it ended, who waited for it, and what has been launched since.
Where that leaves a doubt it counts as lost, since a restart costs less than a run that ends.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from vecenv.errors import Phase

if TYPE_CHECKING:
    from vecenv.supervisor.program import Program

# After a program has ended with status 0, these are still taken for the game's own mistakes.
_BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, NameError, TypeError)


def is_done_with(program: Program, phase: int, launched: Collection[tuple[str, ...]]) -> bool:
    """After a call that went well: whether it has ended, and its game has done without it."""
    if not program.has_ended():
        return False
    if program.is_new:
        return program.is_reaped() or program.code() == 0
    if program.kind in launched or (program.is_awaited() and phase != Phase.STEP):
        return True
    if not program.is_reaped() and (program.code() or 0) < 0:
        return False  # nobody has noticed, and the game may not speak to it at every step
    return program.is_spent and phase == Phase.STEP


def losses(programs: list[Program], phase: Phase, error: Exception | None) -> dict[Program, str]:
    """Those of a game's programs that may have caused `error`, each with its fate in words."""
    lost = {}
    for place, program in enumerate(programs):
        if program.is_suspended() and not program.is_paused:
            lost[program] = f"{program.name()} was suspended, by a signal or a debugger"
        elif program.has_ended() and _has_died(program, programs[place + 1 :], phase, error):
            lost[program] = program.describe_end()
    return lost


def _has_died(
    program: Program, later: list[Program], phase: Phase, error: Exception | None
) -> bool:
    code, is_awaited = program.code(), program.is_awaited()
    successors = [each for each in later if each.kind == program.kind and each.born > program.born]
    if error is None:  # a game that has not complained, and may have told it to end
        return code != 0 and not is_awaited and not successors
    if any(each.is_new for each in successors) and (is_awaited or code == 0):
        return False
    if program.is_new and is_awaited:  # a tool, whose status the game has seen
        return code is not None and code < 0
    if code or (code is None and not is_awaited):
        return True
    is_asked_for = program.is_new or (is_awaited and phase is not Phase.STEP)
    return not (is_asked_for or isinstance(error, _BUGS) or type(error) is ValueError)

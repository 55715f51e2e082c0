"""Sends a real SIGINT at each line of an adapter's call in turn."""

import gc
import itertools
import linecache
import signal
import sys

import vecenv


def only_returns(frame):
    """Python runs no signal's handler in the last line of `all_or_reset`; only a trace could."""
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return frame.f_code.co_name == "guarded" and text.strip() == "return result"


def interrupted(call, line):
    """Whether `call` ran as many lines in the adapters, and so was interrupted."""
    lines = itertools.count()

    def count(frame, event, argument):
        if event == "line" and not only_returns(frame) and next(lines) == line:
            signal.raise_signal(signal.SIGINT)
        return count

    def choose(frame, event, argument):
        return count if "/vecenv/adapters/" in frame.f_code.co_filename else None

    previous = sys.gettrace()
    sys.settrace(choose)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    assert next(lines) <= line, "the interrupt was swallowed"
    return False


def check_interrupts(reset, step, stride=1):
    """For a `Walk` of length 2. Both functions give the step count that the adapter shows."""
    gc.collect()  # Python ignores an interrupt in the finalizer of an earlier test's runner
    for line in itertools.count(0, stride):
        assert reset() == 0 and step() == 1
        if not interrupted(step, line):
            break
        try:
            shown = step()
        except (vecenv.NotSteppingError, vecenv.AlreadySteppingError):
            continue
        assert shown in (0, 2), f"a step was lost at line {line}"
    assert line > 10
    for line in itertools.count(0, stride):
        hit = interrupted(reset, line)
        assert reset() == 0 and step() == 1
        if not hit:
            break
    assert line > 3

"""The warden: ends the programs that games have launched in a trainer's own process, if that dies.

They have no keeper above them, as they do in a worker. This runs as `python -I -S warden.py PID`,
so it may use the standard library only. Each line on its input lists all the pids to look after.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import time

_LOOK_S = 0.2


def main(owner: int) -> None:
    sys.path.append(os.path.dirname(__file__))
    import keeper

    pids: set[int] = set()
    unread, inputs = b"", [0]
    while True:
        is_orphan = os.getppid() != owner  # a fork of the owner may hold the pipe open
        if select.select(inputs, [], [], 0 if is_orphan else _LOOK_S)[0]:
            data = os.read(0, 1 << 16)
            *lines, unread = (unread + data).split(b"\n")
            pids = set(map(int, lines[-1].split())) if lines else pids
            inputs = inputs if data else []
        elif is_orphan:
            break
        pids = keeper.signal_each(pids, 0)  # before another process can be given their numbers
        if not (inputs or pids):
            return
    pids = keeper.signal_each(keeper.with_descendants(pids), signal.SIGTERM, signal.SIGCONT)
    until = time.monotonic() + keeper.GRACE_S
    while pids and time.monotonic() < until:
        time.sleep(0.02)
        pids = keeper.signal_each(pids, 0)
    keeper.signal_each(keeper.with_descendants(pids), signal.SIGKILL)


class Warden:
    """The trainer's handle. The process runs only while there is something to look after."""

    def __init__(self) -> None:
        self._pid = self._pipe = 0

    def look_after(self, pids: list[int]) -> None:
        if pids and not self._pid:
            theirs, self._pipe = os.pipe()
            argv = [sys.executable, "-I", "-S", os.path.abspath(__file__), str(os.getpid())]
            quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
            actions = [(os.POSIX_SPAWN_DUP2, theirs, 0), *quiet]
            try:
                self._pid = os.posix_spawn(
                    argv[0], argv, os.environ, file_actions=actions, setpgroup=0
                )
            finally:
                os.close(theirs)
        if self._pid:
            os.write(self._pipe, f"{' '.join(map(str, pids))}\n".encode())

    def dismiss(self, at_once: bool) -> None:
        """Otherwise it stays for as long as its processes do."""
        pid, self._pid = self._pid, 0
        if pid:
            os.close(self._pipe)
        if pid and at_once:
            with contextlib.suppress(OSError):  # the trainer may ignore SIGCHLD
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


if __name__ == "__main__":
    main(int(sys.argv[1]))

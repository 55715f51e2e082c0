"""A process that other code has launched and may reap: what it runs, and how it ended."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import signal
import struct
import subprocess
import weakref

import psutil

from vecenv.supervisor.keeper import portable
from vecenv.supervisor.tree import describe_exit

_INTERPRETER = re.compile(r"python|pypy|java|node|(ba|da|z)?sh$|wine|mono|dotnet", re.IGNORECASE)
_VARYING = re.compile(r"^\S*/|\d+")
_HELPER = re.compile(r"vecenv.supervisor.(keeper|warden)\.py$|^from \S+\.resource_tracker import ")
_FORK_SERVER = re.compile(r"from \S+\.forkserver import main")

# From Linux 6.15 on, a pidfd keeps the exit status, whoever has reaped the process.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _PIDFD_INFO = 0xC040FF0B, 8, struct.Struct("Q52xi")
_MOST_PIDFDS = 128
_with_pidfd: weakref.WeakSet[Program] = weakref.WeakSet()

Kind = tuple[str, str]


def forgotten_pids() -> set[int]:
    """The running children whose `Popen` no code holds any longer."""
    gc.collect()
    return {popen.pid for popen in getattr(subprocess, "_active", None) or ()}


class Program:
    """Looking at it does not reap it, which would keep its end from the code that launched it.

    Raises:
        psutil.Error: It has gone already.

    Attributes:
        is_descendant: Another program of its game has launched it.
        is_new: It was launched during the call into its game that is under way.
        has_served: It has been running after a step.
        is_outlived: A step or a reset has gone well although it had ended.
        is_paused: Its game itself keeps it suspended between calls.
    """

    def __init__(self, pid: int, by_caller: bool, is_descendant: bool) -> None:
        self.pid, self._by_caller, self.is_descendant = pid, by_caller, is_descendant
        self._process = psutil.Process(pid)
        self._name: str = self._process.name()
        self.command: tuple[str, ...] = (self._name,)
        self.is_new, self.has_served, self.is_outlived, self.is_paused = True, False, False, False
        self._pidfd: int | None = None
        self._code: int | None = None
        self._has_searched = False  # all objects, which is slow
        if not portable() and len(_with_pidfd) < _MOST_PIDFDS:
            with contextlib.suppress(AttributeError, OSError):
                self._pidfd = os.pidfd_open(pid)
                weakref.finalize(self, os.close, self._pidfd)
                _with_pidfd.add(self)
        self.read_command()

    def read_command(self) -> None:
        """Until it has called `exec`, that is its parent's. After its end, only a name is left."""
        with contextlib.suppress(psutil.Error):
            if not self._name.startswith(name := self._process.name()):  # which may be cut short
                self._name, self.command = name, (name,)
            self.command = tuple(self._process.cmdline()) or self.command

    @property
    def kind(self) -> Kind:
        """What two launches of one program have in common: its file, and any script's."""
        program, scripts = os.path.basename(self.command[0]), self.command[1:]
        script = next((word for word in scripts if not word.startswith("-")), "")
        # A script may lie in a temporary folder, and code on the command line may hold a port.
        return program, _VARYING.sub("", script) if _INTERPRETER.match(program) else ""

    @property
    def is_helper(self) -> bool:
        """Whether it is vecenv's own or serves the whole of Python, rather than one game."""
        return self.is_fork_server or any(map(_HELPER.search, self.command[1:5]))

    @property
    def is_fork_server(self) -> bool:
        """Its children have the same command."""
        with contextlib.suppress(psutil.Error):
            if any(map(_FORK_SERVER.search, self.command[1:5])):
                return self._process.ppid() == os.getpid()
        return False

    def _status(self) -> str:
        with contextlib.suppress(psutil.Error):
            if self._process.is_running():
                return str(self._process.status())
        return psutil.STATUS_DEAD

    def has_ended(self) -> bool:
        return self._status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)

    def is_suspended(self) -> bool:
        return self._status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)

    def is_reaped(self) -> bool:
        return self._status() == psutil.STATUS_DEAD

    def is_awaited(self) -> bool:
        """Whether its game's own code has seen it end, rather than a library's thread or nobody."""
        return self._by_caller and self.is_reaped()

    def code(self) -> int | None:
        """Once it has ended, its return code as Popen has it, if that can still be had."""
        for source in (self._code_of_zombie, self._code_of_pidfd, self._code_of_popen):
            if self._code is None:
                with contextlib.suppress(AttributeError, IndexError, OSError):
                    self._code = source()
        return self._code

    def _code_of_zombie(self) -> int | None:
        if portable():
            ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return ended and ended.si_status * (1 if ended.si_code == os.CLD_EXITED else -1)
        with open(f"/proc/{self.pid}/stat", "rb") as file:
            status = int(file.read().rpartition(b")")[2].split()[49])
        return os.waitstatus_to_exitcode(status) if self._status() == psutil.STATUS_ZOMBIE else None

    def _code_of_pidfd(self) -> int | None:
        if self._pidfd is None:
            return None
        import fcntl

        answer = fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
        known, status = _PIDFD_INFO.unpack(answer)
        return os.waitstatus_to_exitcode(status) if known & _PIDFD_INFO_EXIT else None

    def _code_of_popen(self) -> int | None:
        is_ours = self._by_caller and not self.is_descendant and not self._has_searched
        self._has_searched = True
        for each in gc.get_referrers(subprocess.Popen) if is_ours else ():
            if type(each) is subprocess.Popen and each.pid == self.pid:
                return each.returncode
        return None

    def describe_fate(self) -> str:
        if not self.has_ended():
            fate = "was suspended, by a signal or a debugger"
        else:
            fate = "has ended" if (code := self.code()) is None else describe_exit(code)
        return f"its program {os.path.basename(self.command[0])} (pid {self.pid}) {fate}"

    def resume(self) -> None:
        if self.is_suspended():
            with contextlib.suppress(psutil.Error):
                self._process.send_signal(signal.SIGCONT)

    def reap(self) -> None:
        """For when its game has been closed, and has not done so."""
        if not self.is_reaped():
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.pid, os.WNOHANG)

    def kill(self) -> None:
        """With its descendants."""
        family = [self._process]
        with contextlib.suppress(psutil.Error):
            family += self._process.children(recursive=True)
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()

"""The keeper: a small process that stands between an owner and one command, and outlasts both.

It runs as `python -I -S keeper.py ORDERS_FD`, so it may use the standard library only, and every
import costs memory once for each supervised process. It drains the command's output, reports its
end, and kills what is left of its tree when the command or the owner goes.

The owner sends lines over a socket: `term GRACE_S` and `kill 0`. The keeper sends `pid PID`,
`error ERRNO` (the command could not be executed), `seen 1` (the awaited text was printed),
`exit CODE` and `done 1` (nothing is left).
"""

from __future__ import annotations

import contextlib
import marshal
import os
import select
import signal
import sys
import time

TYPE_CHECKING = False  # importing typing would cost every keeper a megabyte
if TYPE_CHECKING:
    from typing import Any

GRACE_S = 2.0
KILL_WAIT_S = 2.0
TAIL_COPY_BYTES = 4096
_OWNER_POLL_S = 0.2
_CHUNK_BYTES = 1 << 16
_ECHO_BACKLOG_BYTES = 1 << 19
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def portable() -> bool:
    """Whether to do without Linux's pidfd, subreaper, /proc, memfd and abstract sockets."""
    return sys.platform != "linux" or os.environ.get("VECENV_PORTABLE", "") not in ("", "0")


def _prctl(option: int, value: int) -> None:
    if not portable():
        with contextlib.suppress(ImportError):  # some builds of Python have no ctypes
            import ctypes

            ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def become_command(keeper_pid: int, outputs: list[tuple[int, int]]) -> None:
    """Prepare a fresh fork of the keeper. `outputs` holds a pipe, or one each for out and err."""
    os.setpgid(0, 0)  # a command that signals its own group must not hit the keeper
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != keeper_pid:
        os._exit(1)
    os.dup2(outputs[0][1], 1)
    os.dup2(outputs[-1][1], 2)
    for pipe in outputs:
        os.close(pipe[0])
        os.close(pipe[1])


def fill_standard_fds() -> None:
    """Keep new descriptors off 0 to 2 if the owner had closed those."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def _process_table() -> list[tuple[int, int, int]]:
    """The pid, parent and session of every process."""
    table = []
    if portable():
        import subprocess

        with contextlib.suppress(OSError, subprocess.SubprocessError):
            argv = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid="]
            for line in subprocess.run(argv, capture_output=True, timeout=2).stdout.splitlines():
                pid, parent = map(int, line.split())
                with contextlib.suppress(OSError):
                    table.append((pid, parent, os.getsid(pid)))
        return table
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", 0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
            table.append((int(name), int(fields[1]), int(fields[3])))
    return table


def with_descendants(pids: set[int], of_session: int | None = None) -> set[int]:
    """These processes, the members of a session, and all their descendants."""
    children: dict[int, list[int]] = {}
    found = set(pids)
    for pid, parent, session in _process_table():
        children.setdefault(parent, []).append(pid)
        if session == of_session:
            found.add(pid)
    todo = list(found)
    while todo:
        below = children.pop(todo.pop(), [])
        found.update(below)
        todo += below
    return found


def tree_of(keeper_pid: int) -> set[int]:
    """The members of a keeper's session and all their descendants, without the keeper."""
    return with_descendants({keeper_pid}, keeper_pid) - {keeper_pid}


def signal_each(pids: set[int], *signums: int) -> set[int]:
    """Signal the processes (or groups, if negative), and give those that exist."""
    reached = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for signum in signums:
                os.kill(pid, signum)
            reached.add(pid)
    return reached


class _Log:
    """A file that drops its older half whenever it is full. `copy` is a slot for its end."""

    def __init__(self, fd: int, max_bytes: int, copy: tuple[int, int, bytes] | None) -> None:
        self._fd = fd
        self._max_bytes = max_bytes
        self._copy = copy
        self._end = b""
        if copy is not None:
            os.set_inheritable(copy[0], False)
            self._copy_end(b"")  # an earlier log may have had this path

    def _copy_end(self, data: bytes) -> None:
        if self._copy is not None:
            fd, offset, label = self._copy
            self._end = (self._end + data)[len(label) - TAIL_COPY_BYTES :]
            with contextlib.suppress(OSError):
                os.pwrite(fd, (label + self._end).ljust(TAIL_COPY_BYTES, b"\0"), offset)

    def write(self, data: bytes) -> None:
        self._copy_end(data)
        data = data[-self._max_bytes :]
        with contextlib.suppress(OSError):  # a full disk must not stop the game
            size = os.fstat(self._fd).st_size
            if size + len(data) > self._max_bytes:
                keep = min(size, max(0, self._max_bytes // 2 - len(data)))
                for at in range(0, keep, _CHUNK_BYTES):
                    os.pwrite(self._fd, os.pread(self._fd, _CHUNK_BYTES, size - keep + at), at)
                os.pwrite(self._fd, data, keep)
                os.ftruncate(self._fd, keep + len(data))
            else:
                os.pwrite(self._fd, data, size)


class _Echo:
    """Relays to a console that may stop reading. O_NONBLOCK would change it for the owner too."""

    _writing = False

    @staticmethod
    def interrupt(*_: object) -> None:
        if _Echo._writing:
            _Echo._writing = False
            raise TimeoutError

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.backlog = bytearray()

    def add(self, data: bytes) -> None:
        if len(self.backlog) < _ECHO_BACKLOG_BYTES:
            self.backlog += data
        self.flush(0.0)

    def flush(self, wait_s: float) -> None:
        until = time.monotonic() + wait_s + 0.02
        while self.backlog and time.monotonic() < until:
            if not select.select([], [self.fd], [], wait_s)[1]:
                return
            # Whole lines, where possible, so that several workers' lines do not mix.
            count = self.backlog.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
            with contextlib.suppress(OSError):
                try:  # another writer may have taken the room that select saw
                    _Echo._writing = True
                    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
                    count = os.write(self.fd, self.backlog[:count])
                except BlockingIOError:
                    count = 0
                finally:
                    _Echo._writing = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            del self.backlog[:count]


class _Keeper:
    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._channel: int = orders["channel"]
        self._log = _Log(orders["log"], orders["max_log_bytes"], orders.get("copy"))
        self._awaited: bytes = orders["awaited"]
        self._recent = b""
        self._outputs: dict[int, _Echo | None] = {}
        self._echoes = [_Echo(1), _Echo(2)] if orders["echo"] else []
        self._poller = select.poll()
        self._pid = 0
        self._ended = False
        self._kill_at: float | None = None
        self._asked: set[int] = set()
        # Without a subreaper, those whose parent dies meanwhile could not be found again.
        self._remembered: set[int] = set()

    def run(self) -> None:
        wakeup, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for signum in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signum, lambda *_: None)
        signal.signal(signal.SIGALRM, _Echo.interrupt)
        adopt_orphans()
        os.set_inheritable(self._channel, False)
        os.set_inheritable(self._orders["log"], False)
        try:
            self._pid, outputs = self._orders.get("adopt") or self._launch()
            self._report("pid", self._pid)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            self._outputs = dict.fromkeys(outputs)
            self._outputs.update(zip(outputs, self._echoes, strict=False))
            for fd in (*outputs, wakeup, self._channel):
                os.set_blocking(fd, False)
                self._poller.register(fd, select.POLLIN)
            self._watch(wakeup)
        finally:
            self._clean_up()

    def _launch(self) -> tuple[int, list[int]]:
        orders, keeper_pid = self._orders, os.getpid()
        pipes = [os.pipe() for _ in range(len(self._echoes) or 1)]
        executed, executing = os.pipe()
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        pid = os.fork()
        if pid == 0:
            try:
                become_command(keeper_pid, pipes)
                signal.set_wakeup_fd(-1)
                for name in ("TERM", "INT", "HUP", "ALRM", "PIPE", "XFSZ"):
                    signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                if orders["cwd"] is not None:
                    os.chdir(orders["cwd"])
                os.execvpe(orders["argv"][0], orders["argv"], orders["env"])
            except OSError as error:
                os.write(2, os.fsencode(f"cannot run {orders['argv'][0]}: {error}\n"))
                self._report("error", error.errno or 0)
            finally:
                os._exit(127)
        for fd in (executing, *orders["pass_fds"], *(pipe[1] for pipe in pipes)):
            os.close(fd)
        waiter = select.poll()  # so that `error` is reported before `pid`
        waiter.register(executed, select.POLLIN)
        waiter.poll(1000)
        os.close(executed)
        os.chdir("/")  # do not keep the owner's folder busy
        return pid, [pipe[0] for pipe in pipes]

    def _watch(self, wakeup: int) -> None:
        owner_fd = None
        if not portable():
            with contextlib.suppress(AttributeError, OSError):  # old kernel, or the owner is gone
                owner_fd = os.pidfd_open(self._orders["owner"])
                self._poller.register(owner_fd, select.POLLIN)
        while True:
            has_children = self._reap()
            if self._kill_at is not None:
                if self._ended:  # what a launcher script left behind gets its share of the grace
                    self._remembered = signal_each(self._remembered, 0)
                    if not has_children and not self._remembered:
                        return
                if time.monotonic() >= self._kill_at:
                    return
            elif self._ended:
                return
            elif os.getppid() != self._orders["owner"]:
                self._begin_stop(GRACE_S)

            timeout_s = _OWNER_POLL_S if owner_fd is None else None
            if self._kill_at is not None or any(echo.backlog for echo in self._echoes):
                timeout_s = 0.02
            for fd, _ in self._poller.poll(None if timeout_s is None else timeout_s * 1000):
                if fd == wakeup:
                    if signal.SIGTERM in os.read(wakeup, 512):
                        self._begin_stop(GRACE_S)
                elif fd == owner_fd:
                    self._poller.unregister(fd)
                    self._begin_stop(GRACE_S)
                elif fd == self._channel:
                    self._obey()
                else:
                    self._read(fd)
            for echo in self._echoes:
                echo.flush(0.0)

    def _obey(self) -> None:
        try:
            lines = os.read(self._channel, 4096).splitlines()
        except OSError:
            lines = []
        if not lines:  # the owner has died, or has become another program by exec
            self._poller.unregister(self._channel)
            self._begin_stop(GRACE_S)
        for verb, grace_s in map(bytes.split, lines):
            if verb == b"kill":
                self._kill_at = 0.0
            else:
                self._begin_stop(float(grace_s))
                self._ask(tree_of(os.getpid()))

    def _begin_stop(self, grace_s: float) -> None:
        kill_at = time.monotonic() + grace_s
        if self._kill_at is None:  # the command's own cleanup may wait for a suspended child
            signal_each(tree_of(os.getpid()), signal.SIGCONT)
        self._kill_at = kill_at if self._kill_at is None else min(self._kill_at, kill_at)
        if portable():
            self._remembered |= tree_of(os.getpid())
        if not self._ended:
            self._ask({self._pid})

    def _ask(self, pids: set[int]) -> None:
        """SIGTERM, once each: a second one would cut many a program's cleanup short."""
        self._asked |= signal_each(pids - self._asked, signal.SIGTERM, signal.SIGCONT)

    def _reap(self) -> bool:
        """Collect the dead. Says whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._pid and not self._ended:
                self._ended = True
                self._drain()
                self._report("exit", os.waitstatus_to_exitcode(status))
                if self._kill_at is not None and time.monotonic() < self._kill_at:
                    self._ask(tree_of(os.getpid()) | self._remembered)

    def _read(self, fd: int) -> bool:
        try:
            data = os.read(fd, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._poller.unregister(fd)
            del self._outputs[fd]
            return False
        self._log.write(data)
        if self._awaited:  # looked for here, since a flood may push it out of the log
            self._recent = self._recent[-len(self._awaited) :] + data
            if self._awaited in self._recent:
                self._awaited = self._recent = b""
                self._report("seen", 1)
        if echo := self._outputs[fd]:
            echo.add(data)
        return True

    def _drain(self) -> None:
        for fd in list(self._outputs):
            for _ in range(17):  # more than the largest pipe holds; a survivor may go on writing
                if not self._read(fd):
                    break

    def _report(self, what: str, number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._channel, f"{what} {number}\n".encode())

    def _clean_up(self) -> None:
        self._kill_at = 0.0
        until = time.monotonic() + KILL_WAIT_S
        if portable() and self._pid:
            signal_each(tree_of(os.getpid()) | self._remembered, signal.SIGKILL)
            signal_each({-self._pid}, signal.SIGKILL)  # whatever forked since that look
        while (left := self._reap()) and time.monotonic() < until:
            # The group goes too, in one stroke that no fork can slip past.
            group = {-self._pid, self._pid} if self._pid and not self._ended else set()
            signal_each(tree_of(os.getpid()) | group, signal.SIGKILL)
            time.sleep(0.002)
        self._drain()
        if self._orders["folder"]:
            import shutil

            shutil.rmtree(self._orders["folder"], ignore_errors=True)
        for echo in self._echoes:
            echo.flush(0.2)
        if not left:
            self._report("done", 1)


def main() -> None:
    fill_standard_fds()
    with open(int(sys.argv[1]), "rb") as file:
        file.seek(0)
        orders = marshal.loads(file.read())
    _Keeper(orders).run()
    os._exit(0)  # the owner is waiting, and the interpreter has nothing to save


if __name__ == "__main__":
    main()

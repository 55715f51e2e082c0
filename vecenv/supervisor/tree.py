"""The owner's handle on a command that runs under a keeper."""

from __future__ import annotations

import contextlib
import errno
import marshal
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from vecenv.errors import ConfigError
from vecenv.supervisor import keeper
from vecenv.supervisor.logs import (
    DEFAULT_MAX_LOG_BYTES,
    FOLDER_VARIABLE,
    TailCopies,
    anonymous_file,
    open_log,
    tail_of,
)

_PID_WAIT_S = 10.0
_KEEPER_SCRIPT = os.path.abspath(keeper.__file__)


def describe_exit(code: int) -> str:
    """A Popen-style return code in words, to follow the name of the process."""
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def require_posix() -> None:
    if sys.platform == "win32":
        raise ConfigError(
            "worker processes and supervised games need POSIX sessions and signals, which Windows "
            "lacks; use workers=0 with a game that runs in process, or run under WSL"
        )


def wait_readable(fds: Sequence[int], timeout_s: float | None) -> None:
    poller = select.poll()  # select() cannot take descriptors above 1023
    for fd in fds:
        poller.register(fd, select.POLLIN)
    poller.poll(None if timeout_s is None else min(max(timeout_s, 0.0), 86400.0) * 1000)


class ProcessTree:
    """A command and all that it starts. None of it outlives the process that made this object.

    Build one with `spawn` or `fork`, and always end with `kill` or `stop`.

    Attributes:
        log_path: The command's output, readable by this user's processes until `kill`.
        launch_errno: Why the command could not be executed, if so. It then exits with 127.
        saw_text: Whether `await_text` had been printed by the last `poll`.
    """

    def __init__(self, log_path: str | os.PathLike[str] | None) -> None:
        require_posix()
        keeper.fill_standard_fds()
        self._log = open_log(log_path)
        self.log_path: str | None = self._log.path
        self.launch_errno: int | None = None
        self.saw_text = False
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._channel = -1
        self._keeper_pid: int | None = None
        self._pid: int | None = None
        self._code: int | None = None
        self._unread = b""
        self._keeper_gone = False
        self._swept = False
        self._last_tail: str | None = None

    @classmethod
    def spawn(
        cls,
        argv: Sequence[str | os.PathLike[str]],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        echo: bool = False,
        log_path: str | os.PathLike[str] | None = None,
        max_log_bytes: int = DEFAULT_MAX_LOG_BYTES,
        await_text: str = "",
    ) -> ProcessTree:
        """Start a program, without waiting for it. `env` is its whole environment.

        `echo` relays its output to ours as well as to the log. A given `log_path` is added to.
        """
        tree = cls(log_path)
        with tree._starting(echo, max_log_bytes, await_text) as (orders, orders_fd):
            environment = dict(os.environ if env is None else env)
            if tree._log.folder:
                environment[FOLDER_VARIABLE] = tree._log.folder
            orders["argv"] = [os.fsdecode(word) for word in argv]
            orders["cwd"] = None if cwd is None else os.fsdecode(cwd)
            orders["env"] = {os.fsencode(k): os.fsencode(v) for k, v in environment.items()}
            orders["pass_fds"] = sorted({int(fd) for fd in pass_fds})
            keepers_fds = [orders_fd, orders["channel"], orders["log"]]
            if (copies := TailCopies.current) is not None:
                orders["copy"] = copies.slot(tree._log.path)
                keepers_fds.append(copies.fd)
            process = subprocess.Popen(
                _keeper_argv(orders, orders_fd),
                stdin=subprocess.DEVNULL,
                stdout=None if echo else subprocess.DEVNULL,
                stderr=None if echo else tree._log.fd,
                pass_fds=(*keepers_fds, *pass_fds),
                start_new_session=True,
            )
            tree._keeper_pid = process.pid
            process.returncode = 0  # kill() reaps it; until then its pid cannot be given to another
        return tree

    @classmethod
    def fork(cls, target: Callable[[], None], *, echo: bool = False) -> ProcessTree:
        """Run `target` in a fork of this process, with all its descriptors."""
        require_posix()
        import multiprocess

        tree = cls(None)
        with tree._starting(echo, DEFAULT_MAX_LOG_BYTES, "") as (orders, orders_fd):
            # Our handlers must not run in the child before it has left our process group.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                process = multiprocess.get_context("fork").Process(
                    target=tree._become_keeper, args=(target, orders, orders_fd)
                )
                process.start()
                tree._keeper_pid = process.pid
                # Or else multiprocess would reap it for us, and wait for it when we exit.
                multiprocess.process._children.discard(process)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return tree

    @contextlib.contextmanager
    def _starting(
        self, echo: bool, max_log_bytes: int, await_text: str
    ) -> Iterator[tuple[dict[str, Any], int]]:
        """Gives the keeper's orders and a file for them. Undoes everything if the start fails."""
        try:
            with contextlib.ExitStack() as stack:
                ours, theirs = socket.socketpair()
                stack.enter_context(theirs)
                theirs.setblocking(True)  # whatever `socket.setdefaulttimeout` has chosen
                ours.setblocking(False)
                self._channel = ours.detach()
                orders_fd = anonymous_file()
                stack.callback(os.close, orders_fd)
                orders = {
                    "owner": self._owner,
                    "channel": theirs.fileno(),
                    "log": self._log.fd,
                    "folder": self._log.folder,
                    "max_log_bytes": int(max_log_bytes),
                    "echo": bool(echo),
                    "awaited": await_text.encode(),
                }
                yield orders, orders_fd
        except BaseException:
            self.kill()
            raise

    def _become_keeper(
        self, target: Callable[[], None], orders: dict[str, Any], orders_fd: int
    ) -> None:
        """In the forked child: fork the command, and become its keeper."""
        os.setsid()
        keeper.adopt_orphans()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        keeper_pid = os.getpid()
        keepers_fds = (orders_fd, orders["channel"], orders["log"])
        pipes = [os.pipe() for _ in range(2 if orders["echo"] else 1)]
        pid = os.fork()
        if pid == 0:
            keeper.become_command(keeper_pid, pipes)
            for fd in (*keepers_fds, self._channel, null):
                os.close(fd)
            if self._log.folder:
                os.environ[FOLDER_VARIABLE] = self._log.folder
            _run_and_exit(target)
        orders["adopt"] = (pid, [pipe[0] for pipe in pipes])
        if not orders["echo"]:
            os.dup2(null, 1)
            os.dup2(orders["log"], 2)
        kept = {0, 1, 2, *keepers_fds, *orders["adopt"][1]}
        for fd in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                os.set_inheritable(fd, fd in kept)
        os.execv(sys.executable, _keeper_argv(orders, orders_fd))

    @property
    def pid(self) -> int | None:
        """The command's pid. Waits for the keeper's first report; `None` if none came."""
        self._wait_for(lambda: self._pid is not None or self._code is not None, _PID_WAIT_S)
        return self._pid

    @property
    def known_pid(self) -> int | None:
        """The command's pid if the keeper has reported it yet. Never waits."""
        self.poll()
        return self._pid

    def members(self) -> set[int]:
        """The pids of the whole tree, without the keeper's."""
        return set() if self._keeper_pid is None else keeper.tree_of(self._keeper_pid)

    def fileno(self) -> int:
        """Readable when `poll` has news, and for good once the tree is gone. -1 after `kill`."""
        return self._channel

    def poll(self) -> int | None:
        """The command's return code, negative for a signal, or `None` while it runs."""
        if os.getpid() != self._owner:  # a forked copy would steal the owner's news
            return self._code
        with self._lock:
            while self._channel >= 0 and not self._keeper_gone:
                try:
                    data = os.read(self._channel, 4096)
                except BlockingIOError:
                    break
                except ConnectionError:
                    data = b""
                *lines, self._unread = (self._unread + data).split(b"\n")
                for what, number in map(bytes.split, lines):
                    self._note(what, int(number))
                self._keeper_gone = not data
            if self._keeper_gone and self._code is None:
                self._code = -signal.SIGKILL  # which the keeper's death sends to the command
            return self._code

    def _note(self, what: bytes, number: int) -> None:
        if what == b"pid":
            self._pid = number
        elif what == b"exit":
            self._code = number
        elif what == b"error":
            self.launch_errno = number or errno.ENOEXEC
        elif what == b"seen":
            self.saw_text = True
        elif what == b"done":
            self._swept = True

    def wait(self, timeout_s: float | None) -> int | None:
        """Like `poll`, after waiting up to `timeout_s` for the command to end."""
        self._wait_for(lambda: self._code is not None, timeout_s)
        return self._code

    def _wait_for(self, condition: Callable[[], bool], timeout_s: float | None) -> None:
        until = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        while True:
            self.poll()
            left_s = until - time.monotonic()
            if condition() or left_s <= 0 or self._channel < 0 or os.getpid() != self._owner:
                return
            wait_readable([self._channel], min(left_s, 0.25))  # another thread may take the news

    def send_signal(self, signum: int) -> None:
        """Signal the command alone, if it still runs."""
        pid = self.pid
        if pid is not None and self.poll() is None:
            keeper.signal_each({pid}, signum)

    def tail(self) -> str:
        """The last lines of output. Complete once `poll` has given a code; kept after `kill`."""
        with self._lock:
            return tail_of(self._log.fd) if self._last_tail is None else self._last_tail

    def terminate(self, grace_s: float) -> None:
        """SIGTERM the whole tree, and SIGKILL it after `grace_s`. Does not wait."""
        self._order(f"term {float(grace_s)}")

    def stop(self, grace_s: float) -> None:
        """SIGTERM the whole tree, wait up to `grace_s` for all of it to end, then `kill`."""
        try:
            self.terminate(grace_s)
            self._wait_for(lambda: self._keeper_gone, grace_s)
        finally:
            self.kill()

    def _order(self, line: str) -> None:
        if os.getpid() != self._owner:
            return
        with self._lock:
            self.poll()
            if self._keeper_pid is not None and not self._keeper_gone:
                with contextlib.suppress(OSError):
                    os.write(self._channel, f"{line}\n".encode())
                keeper.signal_each({self._keeper_pid}, signal.SIGCONT)

    def kill(self) -> None:
        """SIGKILL the whole tree and release everything. Does nothing in a fork of the owner."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            if self._last_tail is not None:
                return
            if self._keeper_pid is not None:
                self._order("kill 0")
                self._wait_for(lambda: self._keeper_gone or self._swept, keeper.KILL_WAIT_S + 1)
                if not self._swept:
                    _sweep(self._keeper_pid)
                keeper_pid, self._keeper_pid = self._keeper_pid, None
                _reap(keeper_pid)
            if self._code is None:
                self._code = -signal.SIGKILL
            self._last_tail = tail_of(self._log.fd)
            channel, self._channel = self._channel, -1
            if channel >= 0:
                os.close(channel)
            os.close(self._log.fd)
            if self._log.folder:
                shutil.rmtree(self._log.folder, ignore_errors=True)


def _keeper_argv(orders: dict[str, Any], orders_fd: int) -> list[str]:
    # A file, unlike a pipe, takes a large environment before the keeper has started to read.
    with open(orders_fd, "wb", closefd=False) as file:
        file.write(marshal.dumps(orders))
    return [sys.executable, "-I", "-S", _KEEPER_SCRIPT, str(orders_fd)]


def _run_and_exit(target: Callable[[], None]) -> NoReturn:
    code = 1
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the owner's handler is for the owner
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        target()
        code = 0
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else int(request.code is not None)
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(code)


def _sweep(keeper_pid: int) -> None:
    """Do the work of a keeper that is dead or stuck, as far as its tree can still be traced."""
    killed: set[int] = set()
    for _ in range(20):
        found = keeper.tree_of(keeper_pid) - killed
        if not found:
            break
        keeper.signal_each(found, signal.SIGKILL)
        killed |= found
    keeper.signal_each({keeper_pid}, signal.SIGKILL)


def _reap(pid: int) -> None:
    until = time.monotonic() + keeper.KILL_WAIT_S
    with contextlib.suppress(ChildProcessError):  # the owner may ignore SIGCHLD
        while os.waitpid(pid, os.WNOHANG)[0] == 0 and time.monotonic() < until:
            time.sleep(0.001)

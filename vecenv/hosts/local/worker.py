"""The main function of a worker process: a stepper behind a channel."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import io
import mmap
import os
import pickle
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.errors import ConfigError, Failure, FailureKind, Phase
from vecenv.hosts.local import packets
from vecenv.hosts.local.attaching import part_from_parent
from vecenv.hosts.local.handover import FutexChannel, SocketChannel
from vecenv.hosts.local.log_forwarding import LogForwarder
from vecenv.hosts.local.pickling import install_registrations
from vecenv.hosts.local.shared_memory import TABLE_AT, block_at
from vecenv.hosts.local.status_file import WorkerStatusFile
from vecenv.settings import Settings
from vecenv.supervisor.env_context import become_worker
from vecenv.supervisor.usage import tree_memory_bytes
from vecenv.table.blocks import Blocks, block_bytes
from vecenv.table.layout import Layout
from vecenv.table.table import Table
from vecenv.worker.commands import Builder, Built, Reply, Step
from vecenv.worker.snapshot import dumps
from vecenv.worker.stepper import Stepper

_MEMORY_CHECK_SHARE = 0.01
_LONGEST_MEMORY_PAUSE_S = 2.0
_NOTABLE_GROWTH = 1.02


class Boot(NamedTuple):
    """What a worker needs before its first command."""

    settings: Settings
    builders: Mapping[int, Builder]
    registrations: bytes | None
    argv: Sequence[str]
    may_yield: bool
    cpus: tuple[int, ...]


class _Quit(BaseException):
    """Unwinds game code, which should not be able to catch it as an Exception."""


def _quit(signum: int, frame: object) -> None:
    raise _Quit


def _ignore(signum: int, frame: object) -> None:
    """Unlike SIG_IGN, a handler is not inherited by the programs that a game starts."""


def _restore_sigterm() -> None:
    """A game's forked child must die of SIGTERM, not unwind into this worker's code."""
    if signal.getsignal(signal.SIGTERM) in (_quit, _ignore):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _refuse_breakpoint(*args: Any, **kwargs: Any) -> None:
    raise ConfigError(
        "breakpoint() cannot open a debugger in a worker, which has no terminal. Pass workers=0 to "
        "run the game in your own process, or pass journal=FOLDER and run `vecenv replay` on the "
        "trace that this error leaves there"
    )


def main(socket: int, status: int, memory: int, uses_futex: int, boot: Boot | None = None) -> None:
    """Serve until the runner hangs up. Without `boot`, that is the first thing to arrive."""
    become_worker()
    for fd in (socket, status, memory):
        os.set_inheritable(fd, False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    faulthandler.enable(2)
    signal.signal(signal.SIGINT, _ignore)  # the trainer decides what Ctrl-C means
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # a fork has whatever the trainer chose
    if sys.breakpointhook is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = _refuse_breakpoint
    os.register_at_fork(after_in_child=_restore_sigterm)
    channel = FutexChannel(socket, status, memory) if uses_futex else SocketChannel(socket)
    worker = _Worker(channel, WorkerStatusFile(status), memory)
    try:
        try:
            signal.signal(signal.SIGTERM, _quit)
            if boot is not None:
                part_from_parent()
                worker.boot(boot)
            with contextlib.suppress(ConnectionError):
                worker.serve()
        finally:
            signal.signal(signal.SIGTERM, _ignore)
    except _Quit:
        sys.exit(128 + signal.SIGTERM)
    finally:
        worker.close()


class _Worker:
    def __init__(
        self, channel: FutexChannel | SocketChannel, status: WorkerStatusFile, memory: int
    ) -> None:
        self._channel = channel
        self._status = status
        self._memory = memory
        self._mark = status.serve()
        self._stepper: Any = None
        self._logs = LogForwarder(channel.send)
        self._next_memory_check = 0.0
        self._checked_peak = 0

    def serve(self) -> None:
        reader, channel, logs = packets.PacketReader(), self._channel, self._logs
        named, steps = b"", dict[bytes, Step]()  # in lock-step they are always the same few
        while True:
            for tag, payload in reader.feed(channel.receive()):
                if tag == packets.STEP:
                    if payload not in steps:
                        steps[payload] = packets.read_step(payload, named)
                    logs.may_send = True
                    reply = self._stepper.execute(steps[payload])
                elif tag == packets.COMMAND:
                    logs.may_send = True
                    reply = self._execute(*pickle.loads(payload))
                elif tag == packets.ROWS:
                    named, steps = payload, {}
                    continue
                else:
                    (self.boot if tag == packets.BOOT else self._attach)(pickle.loads(payload))
                    continue
                logs.may_send = False
                if logs.waiting:
                    logs.send_waiting()
                channel.send(packets.DONE_WORD if reply.is_ordinary() else _encode(reply))

    def _attach(self, game: Any) -> None:
        layout = Layout(game, self._settings.num_rows, self._settings.family)
        memory = memoryview(mmap.mmap(self._memory, 0))
        blocks = Blocks(layout, lambda n: memory[block_at(layout, n) :][: block_bytes(layout)])
        self._stepper.attach(Table(layout, memory[TABLE_AT:]), blocks)

    def boot(self, boot: Boot) -> None:
        self._settings = boot.settings
        self._channel.settle(boot.may_yield, boot.cpus)
        gc.freeze()  # or every full collection walks through all that has been imported
        sys.argv[:] = boot.argv
        self._logs.install(boot.settings.log_levels, forked=boot.registrations is None)
        if boot.registrations is not None:
            install_registrations(boot.registrations)
        self._stepper = stepper = Stepper(
            boot.settings,
            boot.builders,
            self._mark,
            on_change=lambda: self._status.publish(stepper.monitor.processes),
            over_memory_limit=self._over_memory_limit if boot.settings.recycle_above_mb else None,
            send_ahead=self._send_ahead,
        )

    def _send_ahead(self, reply: Reply) -> None:
        """The runner is not woken, since it has no use for this before the rest of the reply."""
        news: tuple[Any, ...] = {}, {}, reply.objects, reply.infos, [], []
        self._channel.send(packets.packet(packets.AHEAD, dumps(news)), False)
        reply.objects.clear()
        reply.infos.clear()

    def _execute(self, listed: list[int], phase: Phase, data: bytes) -> Reply:
        rows = np.array(listed, np.int64)
        try:
            command = pickle.loads(data)
        except Exception as error:
            cause = f"the worker cannot unpickle what it was sent: {error!r}"
            return Reply(rows, dict.fromkeys(listed, Failure(FailureKind.ERROR, phase, cause)))
        reply: Reply = self._stepper.execute(command._replace(rows=rows))
        return reply

    def _over_memory_limit(self) -> bool:
        import resource  # Windows has none, and must get as far as being told so

        # Measuring the tree is slow, so it is rationed, unless this process is plainly growing.
        began, peak = time.monotonic(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if began < self._next_memory_check and peak < self._checked_peak * _NOTABLE_GROWTH:
            return False
        cpu_s = time.thread_time()
        programs = [info.pid for info in self._stepper.monitor.processes() if info.pid]
        used = tree_memory_bytes(os.getpid(), *programs)  # some may have left their launchers
        pause_s = min((time.thread_time() - cpu_s) / _MEMORY_CHECK_SHARE, _LONGEST_MEMORY_PAUSE_S)
        self._next_memory_check, self._checked_peak = began + pause_s, peak
        return used > (self._settings.recycle_above_mb or 0) * 2**20

    def close(self) -> None:
        self._logs.uninstall()
        if self._stepper is not None:
            self._stepper.games.close()


def _encode(reply: Reply) -> bytes:
    try:
        return packets.packet(packets.REPLY, dumps(reply.news()))
    except Exception:
        for row, value in list(reply.values.items()):
            value, phase = (
                (value.spec, Phase.START) if type(value) is Built else (value, Phase.CALL)
            )
            try:
                dumps(value)
            except Exception as error:
                del reply.values[row]
                cause = f"a {type(value).__name__} cannot be sent from the worker: {error!r}"
                reply.failures[row] = Failure(FailureKind.ERROR, phase, cause)
        return packets.packet(packets.REPLY, dumps(reply.news()))

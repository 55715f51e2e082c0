"""The main function of a worker process: a stepper behind a socket."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import io
import mmap
import os
import pickle
import random
import select
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.backends.local import packets
from vecenv.backends.local.pickling import install_registrations
from vecenv.backends.local.status_file import WorkerStatusFile
from vecenv.core.buffers import Buffers, Layout
from vecenv.core.messages import (
    Builder,
    Failure,
    FailureKind,
    Phase,
    Reply,
    Reset,
    Start,
    StepperConfig,
)
from vecenv.stepper.snapshot import dumps
from vecenv.stepper.stepper import Stepper
from vecenv.supervisor.usage import tree_memory_bytes

_SPIN_S = 0.0005
_MEMORY_CHECK_SHARE = 0.01
_LONGEST_MEMORY_PAUSE_S = 2.0
_NOTABLE_GROWTH = 1.02

_worker_pid: int | None = None


class Boot(NamedTuple):
    config: StepperConfig
    builders: Mapping[int, Builder]
    registrations: bytes | None
    argv: Sequence[str]
    has_a_core: bool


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


def in_worker() -> bool:
    return os.getpid() == _worker_pid


def main(channel: int, status: int, memory: int, boot: Boot | None = None) -> None:
    """Serve until the socket closes. Without `boot`, it is the first thing to arrive there."""
    global _worker_pid
    _worker_pid = os.getpid()
    for fd in (channel, status, memory):
        os.set_inheritable(fd, False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    faulthandler.enable(2)
    signal.signal(signal.SIGINT, _ignore)  # the trainer decides what Ctrl-C means
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # a fork has whatever the trainer chose
    os.register_at_fork(after_in_child=_restore_sigterm)
    worker = _Worker(channel, WorkerStatusFile(status), memory)
    try:
        try:
            signal.signal(signal.SIGTERM, _quit)
            if boot is not None:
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
    def __init__(self, channel: int, status: WorkerStatusFile, memory: int) -> None:
        self._channel = channel
        self._status = status
        self._memory = memory
        self._progress = status.serve()
        self._stepper: Stepper | None = None
        self._built_with: dict[int, int] = {}
        self._next_memory_check = 0.0
        self._checked_peak = 0
        self._poller = select.poll()
        self._poller.register(channel, select.POLLIN)
        self._has_a_core = self._expects_more = False

    def serve(self) -> None:
        unframer = packets.Unframer()
        while data := self._read():
            for tag, payload in unframer.feed(data):
                if tag == packets.Tag.BOOT:
                    self.boot(pickle.loads(payload))
                    continue
                assert self._stepper is not None
                if tag == packets.Tag.STEP:
                    self._send(
                        self._stepper.execute(packets.read_step(payload, self._config.num_envs))
                    )
                elif tag == packets.Tag.COMMAND:
                    self._send(self._execute(self._stepper, *pickle.loads(payload)))
                else:
                    layout = Layout(pickle.loads(payload), self._config.num_envs)
                    self._stepper.attach(Buffers(layout, mmap.mmap(self._memory, 0)))

    def _read(self) -> bytes:
        """Wait for the runner, staying awake for a moment if it has been answering quickly.

        Waking an idle core can take longer than a whole step, above all in a virtual machine: see
        docs/performance.md. A trainer that computes between steps never makes a worker spin.
        """
        began = time.perf_counter()
        if self._expects_more:
            while not self._poller.poll(0) and time.perf_counter() - began < _SPIN_S:
                os.sched_yield()
        data = os.read(self._channel, packets.READ_BYTES)
        self._expects_more = self._has_a_core and time.perf_counter() - began < 2 * _SPIN_S
        return data

    def boot(self, boot: Boot) -> None:
        self._config = boot.config
        self._has_a_core = boot.has_a_core
        gc.freeze()  # or every full collection walks through all that has been imported
        sys.argv[:] = boot.argv
        if boot.registrations is not None:
            install_registrations(boot.registrations)
        self._stepper = stepper = Stepper(
            boot.config,
            boot.builders,
            self._progress,
            on_change=lambda: self._status.publish(stepper.monitor.processes),
            over_memory_limit=self._over_memory_limit,
        )

    def _execute(self, stepper: Stepper, envs: tuple[int, ...], phase: Phase, data: bytes) -> Reply:
        try:
            command = pickle.loads(data)
        except Exception as error:
            cause = f"the worker cannot unpickle what it was sent: {error!r}"
            return Reply(envs, dict.fromkeys(envs, Failure(FailureKind.ERROR, phase, cause)))
        self._seed_globals(command)
        return stepper.execute(command)

    def _seed_globals(self, command: Any) -> None:
        """Make games that draw from the global generators repeatable, and forked ones differ."""
        if not isinstance(command, (Start, Reset)):
            return
        seeds = dict(zip(command.env_ids, command.seeds, strict=True))
        if isinstance(command, Start):
            self._built_with.update({env: seed for env, seed in seeds.items() if seed is not None})
        else:  # a first reset goes on from the constructor, which may have seeded them itself
            seeds = {e: seed for e, seed in seeds.items() if self._built_with.pop(e, None) != seed}
        if given := [seed for seed in seeds.values() if seed is not None]:
            words = np.random.SeedSequence(given).generate_state(4)
            np.random.seed(words)
            random.seed(words.tobytes())

    def _over_memory_limit(self) -> bool:
        limit_mb = self._config.recycle_above_mb
        if limit_mb is None:
            return False
        import resource  # Windows has none, and must get as far as being told so

        # Measuring the tree is slow, so it is rationed, unless this process is plainly growing.
        began, peak = time.monotonic(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if began < self._next_memory_check and peak < self._checked_peak * _NOTABLE_GROWTH:
            return False
        cpu_s = time.thread_time()
        used = tree_memory_bytes(os.getpid())
        pause_s = min((time.thread_time() - cpu_s) / _MEMORY_CHECK_SHARE, _LONGEST_MEMORY_PAUSE_S)
        self._next_memory_check, self._checked_peak = began + pause_s, peak
        return used > limit_mb * 2**20

    def _send(self, reply: Reply) -> None:
        data = (
            packets.DONE_FRAME
            if reply.ordinary
            else packets.frame(packets.Tag.REPLY, _pickle(reply))
        )
        while data:
            data = data[os.write(self._channel, data) :]

    def close(self) -> None:
        if self._stepper is not None:
            self._stepper.host.close()


def _pickle(reply: Reply) -> bytes:
    try:
        return dumps(reply)
    except Exception:
        for answers, phase in ((reply.values, Phase.CALL), (reply.specs, Phase.START)):
            for env, value in list(answers.items()):
                try:
                    dumps(value)
                except Exception as error:
                    del answers[env]
                    cause = f"a {type(value).__name__} cannot be sent from the worker: {error!r}"
                    reply.failures[env] = Failure(FailureKind.ERROR, phase, cause)
        return dumps(reply)

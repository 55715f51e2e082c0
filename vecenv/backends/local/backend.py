"""Hosts steppers in worker processes on this machine, over shared memory."""

from __future__ import annotations

import functools
import os
import pickle
import select
import sys
import time
from collections.abc import Mapping, Sequence

from vecenv.backends.cpus import usable_cpus
from vecenv.backends.local import packets
from vecenv.backends.local.handle import WorkerHandle
from vecenv.backends.local.launch import Launcher
from vecenv.backends.local.pickling import export_registrations, pickle_builders, pickle_for_worker
from vecenv.backends.local.shared_memory import map_shared
from vecenv.backends.local.worker import Boot
from vecenv.core.buffers import Buffers, Layout
from vecenv.core.env_context import ProcessInfo
from vecenv.core.messages import (
    PHASES,
    Builder,
    Command,
    Failure,
    FailureKind,
    Phase,
    Reply,
    Start,
    Step,
    StepperConfig,
    partition,
    subset,
)
from vecenv.supervisor.logs import anonymous_file
from vecenv.supervisor.tree import require_posix
from vecenv.supervisor.usage import measure

_LONGEST_TICK_S = 0.25
_FINISH_STEP_S = 1.0

_Parcel = tuple[WorkerHandle | None, tuple[int, ...], bytes]


class LocalBackend:
    """The envs of `builders` are dealt into consecutive runs, one *lane* per worker.

    A lane's worker is replaced when it dies or retires. One that has retired keeps each env until
    its episode ends, so recycling cuts no episode short.
    """

    def __init__(
        self,
        config: StepperConfig,
        builders: Mapping[int, Builder],
        workers: int,
        start_method: str,
    ) -> None:
        require_posix()
        registrations = None
        if start_method != "fork":
            builders, registrations = pickle_builders(builders), export_registrations()
        self._config = config
        self._launcher = Launcher(start_method)
        self._lane_envs = partition(sorted(builders), workers)
        self._lane_of = {env: lane for lane, envs in enumerate(self._lane_envs) for env in envs}
        spare = workers <= usable_cpus()
        self._boots = [
            Boot(config, {env: builders[env] for env in envs}, registrations, sys.argv, spare)
            for envs in self._lane_envs
        ]
        self._lanes: list[WorkerHandle | None] = [None] * workers
        self._hosts: dict[int, WorkerHandle] = {}
        self._workers: list[WorkerHandle] = []
        self._by_fd: dict[int, WorkerHandle] = {}
        self._unreported: dict[int, Failure] = {}
        self._ready: list[Reply] = []
        # An interrupt struck while a message was on its way, so part of it may be lost.
        self._desynced: set[WorkerHandle] = set()
        self._attach_frame = b""
        self._poller = select.poll()
        self._split_step = functools.lru_cache(maxsize=256)(self._split_rows)
        timeouts = [config.timeout_s(phase) for phase in (Phase.START, Phase.RESET, Phase.STEP)]
        self._tick_s = min([_LONGEST_TICK_S, *[limit / 10 for limit in timeouts if limit]])
        self._last_tick = time.monotonic()
        self._memory: int | None = anonymous_file()

    @property
    def idle(self) -> bool:
        return not self._ready and not any(worker.outstanding for worker in self._workers)

    def attach(self, layout: Layout) -> Buffers:
        assert self._memory is not None
        os.ftruncate(self._memory, layout.size_bytes)
        self._attach_frame = packets.frame(
            packets.Tag.ATTACH, pickle_for_worker(layout.game, "the game's spec")
        )
        for worker in self._workers:
            self._send(worker, self._attach_frame)
        return Buffers(layout, map_shared(self._memory, layout.size_bytes))

    def submit(self, command: Command) -> None:
        if self._desynced:
            self._replace_desynced()
        if isinstance(command, Start):
            self._place(command.env_ids)
        parcels = self._split_step(command) if isinstance(command, Step) else self._split(command)
        phase = PHASES[type(command)]
        for worker, envs, data in parcels:
            if worker is None:
                unbuilt = Failure(FailureKind.UNBUILT, phase)
                failures = {env: self._unreported.pop(env, unbuilt) for env in envs}
                self._ready.append(Reply(envs, failures))
            else:
                try:
                    worker.outstanding.append((envs, phase))
                    self._send(worker, data)
                except BaseException:
                    self._desynced.add(worker)
                    raise

    def _split(self, command: Command) -> list[_Parcel]:
        positions: dict[WorkerHandle | None, list[int]] = {}
        for position, env in enumerate(command.env_ids):
            positions.setdefault(self._hosts.get(env), []).append(position)
        parts = [(worker, subset(command, chosen)) for worker, chosen in positions.items()]
        return [(worker, part.env_ids, _encode(part)) for worker, part in parts]

    def _split_rows(self, step: Step) -> list[_Parcel]:
        """As `_split`, but quicker: under first-ready stepping, few steps are ever seen twice."""
        rows: dict[WorkerHandle | None, list[int]] = {}
        for env, row in zip(*step, strict=True):
            rows.setdefault(self._hosts.get(env), []).append(row)
        count = self._config.num_envs
        return [(worker, *packets.step_frame(tuple(own), count)) for worker, own in rows.items()]

    def _send(self, worker: WorkerHandle, data: bytes) -> None:
        worker.send(data)
        if worker.unsent:
            self._poller.modify(worker.fd, select.POLLIN | select.POLLOUT)

    def _place(self, envs: Sequence[int]) -> None:
        """Give each env to its lane's newest worker, starting one where needed."""
        for env in envs:
            lane = self._lane_of[env]
            worker = self._lanes[lane]
            self._evict(env)
            self._unreported.pop(env, None)
            if worker is None or worker.retired:
                try:
                    worker = self._launch(lane, 0 if worker is None else worker.restarts + 1)
                except OSError as error:  # out of memory, processes or descriptors: it may pass
                    cause = f"no worker could be started: {error}"
                    self._unreported[env] = Failure(FailureKind.FAULT, Phase.START, cause)
                    continue
            self._hosts[env] = worker
            worker.envs.add(env)

    def _evict(self, env: int) -> None:
        self._split_step.cache_clear()
        worker = self._hosts.pop(env, None)
        if worker is not None:
            worker.envs.discard(env)
            if worker.retired and not worker.envs and worker in self._workers:
                self._forget(worker)
                worker.release()

    def _launch(self, lane: int, restarts: int) -> WorkerHandle:
        assert self._memory is not None
        worker = WorkerHandle(self._launcher, self._boots[lane], self._memory, restarts)
        self._lanes[lane] = worker
        self._workers.append(worker)
        for fd in (worker.fd, worker.tree.fileno()):
            self._by_fd[fd] = worker
            self._poller.register(fd, select.POLLIN)
        self._send(worker, self._attach_frame)
        return worker

    def _forget(self, worker: WorkerHandle) -> None:
        worker.retired = True
        self._workers.remove(worker)
        for fd in (worker.fd, worker.tree.fileno()):
            del self._by_fd[fd]
            self._poller.unregister(fd)

    def collect(self, timeout_s: float | None) -> list[Reply]:
        if self._desynced:
            self._replace_desynced()
        wait_s = self._tick_s if timeout_s is None else min(timeout_s, self._tick_s)
        for fd, events in self._poller.poll(0 if self._ready else wait_s * 1000):
            worker = self._by_fd.get(fd)
            if worker is None:  # buried a moment ago, through its other descriptor
                continue
            try:
                if events & select.POLLOUT:
                    worker.flush()
                    if not worker.unsent:
                        self._poller.modify(fd, select.POLLIN)
                ended = fd != worker.fd and worker.tree.poll() is not None
                self._read(worker)
            except BaseException:
                self._desynced.add(worker)
                raise
            if (ended or worker.hung_up) and worker in self._workers:
                self._remove_dead_worker(worker, worker.describe_failures(None))
        if (now := time.monotonic()) - self._last_tick >= self._tick_s:
            # A long gap between ticks means that we were not looking: the job may have been
            # suspended, workers and all. It does not count against them.
            elapsed_s, self._last_tick = min(now - self._last_tick, 2 * self._tick_s), now
            for worker in list(self._workers):
                if (missed := worker.overdue(elapsed_s)) is not None:
                    self._remove_dead_worker(worker, worker.describe_failures(missed))
        replies, self._ready = self._ready, []
        return replies

    def wait(self, timeout_s: float, waker: int) -> None:
        """Sleep until `collect` may have news, or the descriptor `waker` is readable.

        Meanwhile another thread may call any method but `collect`.
        """
        self._poller.register(waker, select.POLLIN)
        self._poller.poll(0 if self._ready else min(timeout_s, self._tick_s) * 1000)

    def _read(self, worker: WorkerHandle) -> None:
        for reply in worker.receive():
            self._ready.append(reply)
            for env, failure in reply.failures.items():
                worker.retired |= failure.kind is FailureKind.RECYCLED
                if failure.kind is not FailureKind.ERROR:
                    self._evict(env)

    def _replace_desynced(self) -> None:
        cause = "its worker was replaced, because an interrupt struck while they were talking"
        failure = Failure(FailureKind.FAULT, Phase.IDLE, cause, blamed=False)
        for worker in self._desynced.intersection(self._workers):
            worker.hang_up()
            worker.tree.wait(_FINISH_STEP_S)  # it is healthy, so let it close its games
            self._remove_dead_worker(worker, dict.fromkeys(worker.envs, failure))
        self._desynced.clear()

    def _remove_dead_worker(self, worker: WorkerHandle, failures: Mapping[int, Failure]) -> None:
        self._forget(worker)
        try:
            self._unreported.update(failures)
            for env in failures:
                self._evict(env)
            for envs, _ in worker.outstanding:
                self._ready.append(Reply(envs, {env: self._unreported.pop(env) for env in envs}))
        finally:
            worker.release()

    def processes(self) -> list[ProcessInfo]:
        return [measure(info) for worker in self._workers for info in worker.processes()]

    def close(self) -> None:
        if self._memory is None:
            return
        began, timeout_s = time.monotonic(), self._config.close_timeout_s
        try:
            for worker in self._workers:
                worker.hang_up()
            for worker in self._workers:
                left_s = began + min(_FINISH_STEP_S, timeout_s / 2) - time.monotonic()
                if worker.tree.wait(left_s) is None:
                    worker.interrupt()
            for worker in self._workers:
                worker.tree.wait(began + timeout_s - time.monotonic())
        finally:
            while self._workers:
                self._workers.pop().release()
            os.close(self._memory)
            self._memory = None


def _encode(command: Command) -> bytes:
    data = pickle_for_worker(command, "an argument")
    return packets.frame(
        packets.Tag.COMMAND, pickle.dumps((command.env_ids, PHASES[type(command)], data))
    )

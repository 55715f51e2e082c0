"""Hosts steppers in worker processes on this machine, over shared memory."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.arguments import MOST_WORKERS
from vecenv.errors import Failure, FailureCode, FailureKind, LostGames, Phase
from vecenv.hosts.cpus import usable_cpus
from vecenv.hosts.local import packets
from vecenv.hosts.local.handle import WorkerHandle
from vecenv.hosts.local.handover import runners_bell
from vecenv.hosts.local.launch import Launcher
from vecenv.hosts.local.pickling import (
    export_registrations,
    pickle_arguments,
    pickle_for_worker,
    prepare_builders,
)
from vecenv.hosts.local.placement import deal_cpus
from vecenv.hosts.local.shared_memory import TABLE_AT, block_at, map_shared, shared_blocks
from vecenv.hosts.local.waiter import Waiter
from vecenv.hosts.local.worker import Boot
from vecenv.settings import Settings
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.interrupts import deliver
from vecenv.supervisor.keeper import signal_each
from vecenv.supervisor.logs import anonymous_file
from vecenv.supervisor.tree import require_posix
from vecenv.supervisor.usage import measure
from vecenv.table.blocks import BLOCKS, Blocks
from vecenv.table.kernels import runs_of
from vecenv.table.layout import Layout
from vecenv.table.table import Table, table_bytes
from vecenv.worker.commands import (
    PHASES,
    Builder,
    Call,
    Command,
    Reply,
    Reset,
    Start,
    Step,
    partition,
    subset,
)

_LONGEST_TICK_S = 0.25
_FINISH_STEP_S = 1.0
# A dead worker rings no bell, so whoever waits on one looks at the descriptors this often.
_LOOK_BUSY_S, _LOOK_IDLE_S = 0.005, 0.05

_NO_WORKER = -1
# A worker's part of a command: the reply that it gets if all goes well, and the packet for it.
_Parcel = tuple[WorkerHandle | None, Reply, bytes]


class LocalHost:
    """The rows of `builders` are dealt into consecutive runs, one *lane* per worker.

    A lane's worker is replaced when it dies or retires. One that has retired keeps each row until
    its episode ends, so recycling cuts no episode short. A row that must be rebuilt while its
    neighbours play on moves to a new lane, and so does one beside a game that needs its process.
    """

    def __init__(
        self,
        settings: Settings,
        builders: Mapping[int, Builder],
        workers: int,
        start_method: str,
        most_workers: int = MOST_WORKERS,
    ) -> None:
        require_posix()
        builders = prepare_builders(builders, for_fork=start_method == "fork")
        registrations = None if start_method == "fork" else export_registrations()
        self._settings = settings
        self._most_lanes = most_workers
        self._launcher = Launcher(start_method, workers)
        self._lane_rows = partition(sorted(builders), workers)
        self._lane_of = {row: lane for lane, rows in enumerate(self._lane_rows) for row in rows}
        self._lane_size = max(map(len, self._lane_rows))
        self._core_each = workers <= usable_cpus()
        self._boots = [
            Boot(
                settings,
                {row: builders[row] for row in rows},
                registrations,
                sys.argv,
                self._core_each,
                cpus,
            )
            for rows, cpus in zip(self._lane_rows, deal_cpus(workers), strict=True)
        ]
        self._lanes: list[WorkerHandle | None] = [None] * workers
        self._holders = np.full(settings.num_rows, _NO_WORKER)  # by row, its worker's descriptor
        self._hosts: dict[int, WorkerHandle] = {}
        self._workers: list[WorkerHandle] = []
        self._by_fd: dict[int, WorkerHandle] = {}
        self._lost = LostGames()
        self._had_neighbours: set[int] = set()
        self._starts: dict[int, Start] = {}  # by row, the latest
        self._ready: list[Reply] = []
        self._given_up: list[WorkerHandle] = []
        self._attach_packet = b""
        self._poller = select.poll()
        # The latest steps' rows and parcels, by the id of the former. Loops repeat one or two.
        self._steps: dict[int, tuple[np.ndarray, list[_Parcel]]] = {}
        timeouts = [settings.timeout_s(phase) for phase in (Phase.START, Phase.RESET, Phase.STEP)]
        self._tick_s = min([_LONGEST_TICK_S] + [limit / 10 for limit in timeouts if limit])
        self._next_tick = self._next_look = 0.0
        self._memory: int | None = anonymous_file()
        os.ftruncate(self._memory, TABLE_AT)
        self._waiter: Waiter | None = None
        self._seen = 0  # the bell's count when the workers were last read
        self._wakers: tuple[socket.socket, socket.socket] | None = None
        if self._launcher.uses_futex:
            self._waiter = Waiter(runners_bell(self._memory), usable_cpus() > 1)

    @property
    def idle(self) -> bool:
        waiting = self._ready or self._given_up
        return not waiting and not any(worker.outstanding for worker in self._workers)

    def attach(self, layout: Layout) -> tuple[Table, Blocks]:
        assert self._memory is not None
        os.ftruncate(self._memory, block_at(layout, BLOCKS))
        self._attach_packet = packets.packet(
            packets.ATTACH, pickle_for_worker(layout.game, "the game's spec")
        )
        for worker in self._workers:
            self._send(worker, self._attach_packet)
        table = Table(layout, map_shared(self._memory, table_bytes(layout), TABLE_AT, owns=True))
        return table, shared_blocks(layout, self._memory)

    def submit(self, command: Command) -> None:
        word, phase = b"", PHASES[type(command)]
        if type(command) is Step:
            word = packets.step_word(command.resets, command.all_infos, command.block)
            parcels = (self._steps.get(id(command.rows)) or self._split_step(command.rows))[1]
        else:
            if isinstance(command, Start):
                if command.apart:
                    self._move_apart(command.rows.tolist())
                self._place(command.rows.tolist())
                self._starts.update(dict.fromkeys(command.rows.tolist(), command))
            parcels = self._split(command)
        # A worker on our own CPU comes last, since waking it may put us off the CPU.
        last = []
        for worker, reply, data in parcels:
            if worker is None:
                self._ready.append(Reply(reply.rows, self._lost.report(reply.rows.tolist(), phase)))
                continue
            worker.outstanding.append((reply, phase))
            if word:
                worker.named, data = data, word if data is worker.named else data + word
            if worker.is_here():
                last.append((worker, data))
            else:
                self._send(worker, data)
        for worker, data in last:
            self._send(worker, data)

    def _positions(self, rows: np.ndarray) -> list[tuple[WorkerHandle | None, np.ndarray]]:
        """Each worker that has any of `rows`, and their places among them."""
        runs: dict[int, list[np.ndarray]] = {}
        for holder, start, stop in runs_of(self._holders, rows):
            runs.setdefault(holder, []).append(np.arange(start, stop))
        positions = [own[0] if len(own) == 1 else np.concatenate(own) for own in runs.values()]
        return [(self._hosts.get(rows.item(own[0])), own) for own in positions]

    def _split(self, command: Command) -> list[_Parcel]:
        parts = [(worker, subset(command, at)) for worker, at in self._positions(command.rows)]
        return [(worker, Reply(part.rows), _encode(part)) for worker, part in parts]

    def _split_step(self, rows: np.ndarray) -> tuple[np.ndarray, list[_Parcel]]:
        parcels = []
        for worker, places in self._positions(rows):
            own = rows[places]
            parcels.append((worker, Reply(own), packets.rows_packet(own, places, len(rows))))
        if len(self._steps) > 1:
            del self._steps[next(iter(self._steps))]
        self._steps[id(rows)] = rows, parcels
        return rows, parcels

    def _send(self, worker: WorkerHandle, data: bytes) -> None:
        if worker.given_up:
            return
        worker.send(data)
        if worker.unsent and self._waiter is None:
            self._poller.modify(worker.fd, select.POLLIN | select.POLLOUT)

    def _move_apart(self, rows: Sequence[int]) -> None:
        for row in self._had_neighbours.intersection(rows):
            worker = self._lanes[self._lane_of[row]]
            is_shared = worker is not None and worker.rows and not worker.retired
            if is_shared and len(self._lanes) < self._most_lanes:
                self._give_lane(row)

    def _give_lane(self, row: int) -> None:
        boot = self._boots[self._lane_of[row]]
        self._lane_of[row] = len(self._lanes)
        self._lanes.append(None)
        self._boots.append(boot._replace(builders={row: boot.builders[row]}, may_yield=False))

    def _spread(self, worker: WorkerHandle, reply: Reply) -> None:
        """Take the rows that were crowded out of their worker from a reply, and start them anew."""
        rows = [row for row, each in reply.failures.items() if each.code is FailureCode.CROWDED]
        if not 0 < len(rows) < len(worker.rows) or len(self._lanes) + len(rows) > self._most_lanes:
            return
        reply.rows = np.setdiff1d(reply.rows, rows)
        for row in rows:
            del reply.failures[row]
            self._evict(row)
            self._give_lane(row)
            start = self._starts[row]
            self.submit(subset(start._replace(apart=False), start.rows.searchsorted([row])))
        self._core_each &= len(self._lanes) <= usable_cpus()

    def _place(self, rows: Sequence[int]) -> None:
        """Give each row that has no worker to its lane's newest, starting one where needed."""
        for row in [row for row in rows if row not in self._hosts]:
            lane = self._lane_of[row]
            worker = self._lanes[lane]
            self._lost.pop(row, None)
            self._had_neighbours.discard(row)
            if worker is None or worker.retired:
                try:
                    worker = self._launch(lane, 0 if worker is None else worker.restarts + 1)
                except OSError as error:  # out of memory, processes or descriptors: it may pass
                    cause = f"no worker could be started: {error}"
                    self._lost[row] = Failure(FailureKind.FAULT, Phase.START, cause)
                    continue
            self._steps.clear()
            self._hosts[row], self._holders[row] = worker, worker.fd
            worker.rows.add(row)

    def _evict(self, row: int) -> None:
        self._steps.clear()
        worker, self._holders[row] = self._hosts.pop(row, None), _NO_WORKER
        if worker is not None:
            worker.rows.discard(row)
            if worker.retired and not worker.rows and worker in self._workers:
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
        self._send(worker, self._attach_packet)
        return worker

    def _forget(self, worker: WorkerHandle) -> None:
        worker.retired = True
        self._workers.remove(worker)
        for fd in (worker.fd, worker.tree.fileno()):
            del self._by_fd[fd]
            self._poller.unregister(fd)

    def collect(self, timeout_s: float | None, wanted: int) -> list[Reply]:
        wait_s = _LOOK_BUSY_S if self._given_up else self._tick_s
        wait_s = wait_s if timeout_s is None else min(timeout_s, wait_s)
        if self._waiter is None:
            self._look(0.0 if self._ready else wait_s)
        else:
            self._read_all(self._waiter)
            if wait_s and not self._ready and self._await_ring(min(wait_s, _LOOK_BUSY_S), wanted):
                self._read_all(self._waiter)
        if (now := time.monotonic()) >= self._next_look:
            self._supervise(now)
        replies, self._ready = self._ready, []
        return replies

    def _await_ring(self, timeout_s: float, wanted: int) -> bool:
        assert self._waiter is not None
        core_is_free = True
        # More workers than cores are for games that mostly wait, so those count as strangers.
        if self._core_each:
            for worker in self._workers.copy():
                if worker.outstanding and worker.is_here():
                    core_is_free = False
                    break
        rings = -(-wanted // self._lane_size)  # no reply has more rows than a lane
        return self._waiter.wait(self._seen, timeout_s, core_is_free, rings)

    def _read_all(self, waiter: Waiter) -> None:
        self._seen = waiter.bell.count()
        for worker in self._workers.copy():
            if worker.outstanding or worker.unsent:
                self._read(worker)

    def _read(self, worker: WorkerHandle) -> None:
        for reply in worker.exchange():
            if reply.failures:
                self._spread(worker, reply)
                self._note_failures(worker, reply)
            self._ready.append(reply)

    def _note_failures(self, worker: WorkerHandle, reply: Reply) -> None:
        for row, failure in reply.failures.items():
            worker.retired |= failure.kind is FailureKind.RECYCLED
            if failure.has_neighbours:
                self._had_neighbours.add(row)
            if failure.kind is not FailureKind.ERROR:
                self._evict(row)

    def _look(self, timeout_s: float) -> None:
        """Wait for the descriptors, read the workers that they name, and remove the dead."""
        for fd, events in self._poller.poll(timeout_s * 1000):
            worker = self._by_fd.get(fd)
            if worker is None:  # a waker, or removed a moment ago through its other descriptor
                continue
            ended = fd != worker.fd and worker.tree.poll() is not None
            worker.look_at_socket()
            self._read(worker)
            if worker not in self._workers:
                continue
            if ended or worker.hung_up:
                self._give_up(worker, None)
            elif events & select.POLLOUT and not worker.unsent:
                self._poller.modify(fd, select.POLLIN)

    def _supervise(self, now: float) -> None:
        self._next_look = now + _LOOK_BUSY_S
        if self._waiter is not None:
            self._look(0.0)
        if now >= self._next_tick:
            self._next_tick = now + self._tick_s
            for worker in list(self._workers):
                if (missed := worker.overdue(self._tick_s)) is not None:
                    self._give_up(worker, missed)
        if self._given_up:
            self._remove_explained()

    def allow_waking(self) -> None:
        """Call it once before `wait` and `wake`."""
        if self._waiter is None:
            self._wakers = socket.socketpair()
            self._poller.register(self._wakers[0], select.POLLIN)
            for end in self._wakers:
                end.setblocking(False)

    def wait(self, timeout_s: float) -> None:
        """Sleep until `collect` may have news, or `wake` is called.

        Meanwhile another thread may call any method but `collect`.
        """
        timeout_s = (
            0.0 if self._ready else min(timeout_s, _LOOK_BUSY_S if self._given_up else self._tick_s)
        )
        if self._waiter is not None:
            self._await_ring(min(timeout_s, _LOOK_IDLE_S if self.idle else _LOOK_BUSY_S), 1)
        elif self._wakers is not None:
            self._poller.poll(timeout_s * 1000)
            with contextlib.suppress(OSError):  # nothing was sent, or we have been closed
                self._wakers[0].recv(1)

    def wake(self) -> None:
        if self._waiter is not None:
            self._waiter.bell.ring()
        elif self._wakers is not None:
            self._wakers[1].send(b"!")

    def _give_up(self, worker: WorkerHandle, missed: str | None) -> None:
        """Nobody waits for its explanation, so many lost workers cost no more time than one."""
        self._forget(worker)
        worker.give_up(missed)
        self._given_up.append(worker)
        self._remove_explained()

    def _remove_explained(self) -> None:
        for worker in [each for each in self._given_up if each.is_explained()]:
            self._given_up.remove(worker)
            try:
                failures = worker.describe_failures()
                self._lost.update(failures)
                for row in failures:
                    self._evict(row)
                for ordinary, phase in worker.outstanding:
                    reply = worker.with_news(ordinary, phase)
                    reply.failures.update(self._lost.report(reply.rows.tolist(), phase))
                    self._ready.append(reply)
            finally:
                worker.release()

    def tag(self, rows: np.ndarray, tag: str | None) -> None:
        pass

    def processes(self) -> list[ProcessInfo]:
        return [measure(info) for worker in self._workers for info in worker.processes()]

    def survives_fork(self) -> bool:
        return False

    def close(self) -> None:
        if self._memory is None:
            return
        began, timeout_s = time.monotonic(), self._settings.close_timeout_s
        try:
            for worker in self._workers:
                worker.hang_up()
            for worker in self._workers:
                if not _await_exit(worker, began + min(_FINISH_STEP_S, timeout_s / 2)):
                    worker.interrupt()
            for worker in self._workers:
                if not _await_exit(worker, began + timeout_s - min(_FINISH_STEP_S, timeout_s / 4)):
                    signal_each(worker.programs(), signal.SIGKILL)  # a close may wait for them
            for worker in self._workers:
                _await_exit(worker, began + timeout_s)
        finally:
            self._workers += self._given_up
            self._given_up.clear()
            while self._workers:
                self._workers.pop().release()
            for end in self._wakers or ():
                end.close()
            self._boots.clear()  # they hold the caller's shared memory open
            self._starts.clear()
            os.close(self._memory)
            self._memory = None


def _await_exit(worker: WorkerHandle, until: float) -> bool:
    while worker.tree.wait(min(until - time.monotonic(), _LOOK_IDLE_S)) is None:
        if time.monotonic() >= until:
            return False
        deliver()
    return True


def _has_no_arguments(command: Command) -> bool:
    if isinstance(command, Call):
        return not any(request.args or request.kwargs for request in command.requests)
    return isinstance(command, Reset) and all(options is None for options in command.options)


def _encode(command: Any) -> bytes:
    """The rows go apart, so that a worker can answer even what it cannot unpickle."""
    bare = command._replace(rows=None)
    # Without arguments, the usual pickler will do, and is many times quicker.
    data = pickle.dumps(bare) if _has_no_arguments(command) else pickle_arguments(bare)
    envelope = command.rows.tolist(), PHASES[type(command)], data
    return packets.packet(packets.COMMAND, pickle.dumps(envelope))

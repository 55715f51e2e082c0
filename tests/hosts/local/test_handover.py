"""The shared pipe and its bells, when waiters yield, and where workers run."""

import mmap
import os
import random
import threading

import numpy as np
import pytest
from fault_games import Clock, T, step
from making import make

from vecenv.hosts.local import waiter
from vecenv.hosts.local.handover import has_futex
from vecenv.hosts.local.placement import Home, deal_cpus

needs_futex = pytest.mark.skipif(not has_futex(), reason="needs the compiled core on Linux")
needs_two_cpus = pytest.mark.skipif(not deal_cpus(2)[1], reason="needs two CPUs, and affinity")


@pytest.fixture
def ends():
    """Both ends of a pipe, each with the bell that it waits on."""
    from vecenv.hosts.local import futex

    memory = mmap.mmap(-1, futex.PIPE_BYTES)
    bells = [futex.Bell(mmap.mmap(-1, futex.BELL_BYTES)) for _ in range(2)]
    return [(futex.SharedPipe(memory, side, bells[not side]), bells[side]) for side in (0, 1)]


@needs_futex
def test_a_stream_arrives_whole_with_no_ring_lost(ends):
    (writer, writers_bell), (reader, readers_bell) = ends
    rng = random.Random(0)
    data = memoryview(rng.randbytes(8_000_000))

    def write():
        sent = 0
        while sent < len(data):
            seen = writers_bell.count()
            written = writer.write(data[sent : sent + rng.choice([1, 9, 5000, 100_000])])
            if not (written or writers_bell.sleep_until_ring(seen, 60, 1)):
                return
            sent += written

    (thread := threading.Thread(target=write)).start()
    received = bytearray()
    while len(received) < len(data):
        seen = readers_bell.count()
        received += (part := reader.read())
        assert part or readers_bell.sleep_until_ring(seen, 60, 1)
    thread.join()
    assert received == data


@needs_futex
def test_closing_one_end_rings_and_ends_both(ends):
    (one, _), (other, others_bell) = ends
    assert other.read() == b"" and not others_bell.sleep_until_ring(0, 0.001, 1)
    one.close()
    assert others_bell.count() == 1 and one.read() is None and other.read() is None


@needs_futex
def test_memory_that_is_too_small_or_read_only_is_refused():
    from vecenv.hosts.local import futex

    with pytest.raises(ValueError, match="must hold"):
        futex.Bell(mmap.mmap(-1, 8))
    with pytest.raises(BufferError):
        futex.Bell(bytes(4096))


class Bell:
    """Rings after `after_s` on a clock of its own, and notes how it was waited for."""

    def __init__(self, monkeypatch):
        self.now, self.rings, self.after_s, self.lost_s = 0.0, 0, 0.0001, 0.0
        monkeypatch.setattr(waiter, "perf_counter", lambda: self.now)
        self.waiter = waiter.Waiter(self, True)

    def count(self):
        return self.rings

    def note_cpu(self):
        pass

    def yield_until_ring(self, seen, timeout_s, other):
        self.yielded = True
        self.now += min(self.after_s, timeout_s) + self.lost_s
        self.rings += self.after_s <= timeout_s
        return self.lost_s

    def sleep_until_ring(self, seen, timeout_s, rings):
        self.now += self.after_s
        self.rings += 1
        return True

    def yields_in(self, waits, core_is_free=True):
        total = 0
        for _ in range(waits):
            self.yielded = False
            assert self.waiter.wait(self.rings, 1.0, core_is_free, 1)
            total += self.yielded
        return total


def test_a_waiter_yields_only_for_quick_rings_on_a_free_core(monkeypatch):
    bell = Bell(monkeypatch)
    assert bell.yields_in(100) == 99
    assert bell.yields_in(100, core_is_free=False) == 0
    bell.after_s = 0.01
    assert bell.yields_in(100) == 1


def test_a_waiter_gives_up_on_a_busy_machine_and_tries_again_later(monkeypatch):
    bell = Bell(monkeypatch)
    bell.lost_s = 0.004
    assert 2 <= bell.yields_in(20_000) <= 6
    bell.lost_s = 0.0
    assert bell.yields_in(20_000) > 14_000


@needs_two_cpus
def test_a_worker_that_goes_home_keeps_its_affinity(monkeypatch):
    allowed, masks, original = os.sched_getaffinity(0), [], os.sched_setaffinity
    first, second = deal_cpus(2)
    assert {*first, *second} == allowed and not {*first} & {*second}
    monkeypatch.setattr(
        os, "sched_setaffinity", lambda pid, mask: masks.append(mask) or original(pid, mask)
    )
    Home(second).go_back()
    Home([max(allowed) + 1]).go_back()
    assert masks == [{*second}, allowed, set(), allowed]
    assert not any(deal_cpus(len(allowed) + 1))


def test_both_kinds_of_hand_over_carry_large_messages_both_ways(mode):
    class Echo(Clock):
        def echo(self, value):
            return value

    value = np.arange(1_000_000)
    with make(Echo, 3, workers=2) as envs:
        envs.reset()
        assert all((each == value).all() for each in envs.call("echo", value))
        assert step(envs).obs[:, 0, T].tolist() == [1, 1, 1]

"""What is there to be shared reaches a game as the same memory, or is refused by name."""

import ctypes
import mmap
import multiprocessing
import operator
import os
import signal
from multiprocessing.shared_memory import ShareableList, SharedMemory

import multiprocess
import numpy as np
import pytest
from given_games import ROUTES, first, shown, started
from processes import until

import vecenv
from vecenv.hosts.local import attaching
from vecenv.values import plain

pytestmark = pytest.mark.slow

on_linux = pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")


@pytest.fixture
def memory():
    block = SharedMemory(create=True, size=64)
    yield block
    block.unlink()


@pytest.fixture(scope="module", params=[multiprocessing, multiprocess])
def manager(request):
    with request.param.Manager() as manager:
        yield manager


def kill_workers(envs):
    for info in envs.processes():
        os.kill(info.pid, signal.SIGKILL)


@on_linux
@pytest.mark.parametrize("settings", [{"workers": 0}, {"workers": 1}, {"start_method": "fork"}])
@pytest.mark.parametrize("route", ROUTES)
def test_games_follow_shared_memory_by_every_route(route, settings, memory):
    level = np.ndarray((2,), float, memory.buf, offset=8)[1:]
    with started(route, level, first, **settings) as envs:
        level[0] = 9
        assert shown(envs) == [9, 9]
        if route != "call":
            shown(envs, 1)
            level[0] = 5
            assert shown(envs) == [5, 5]


class Point(ctypes.Structure):
    _fields_ = [("x", ctypes.c_int), ("more", ctypes.c_int * 2)]


@on_linux
def test_every_kind_of_memory_is_shared_both_ways_and_outlives_a_worker(tmp_path, memory):
    table = np.memmap(tmp_path / "table", np.int32, "w+", offset=5000, shape=(40, 50))
    with open(tmp_path / "bytes", "w+b") as file:
        file.truncate(9000)
        mapped = mmap.mmap(file.fileno(), 100, offset=mmap.ALLOCATIONGRANULARITY)
    (tmp_path / "bytes").unlink()
    listed, raw = ShareableList([0]), multiprocessing.RawArray("i", 4)
    kinds = [
        table[7],
        table.T[3, ::-2],
        np.asarray(table)[20:, 9],
        np.lib.stride_tricks.as_strided(table[30], (2,), (8,)),
        mapped,
        memory.buf[3:],
        listed,
        raw,
        np.frombuffer(raw, np.int32)[2:],
        multiprocess.RawArray("d", 1),
        multiprocessing.RawValue(Point).more,
    ]

    def write(given):
        for place, each in enumerate(given["kinds"]):
            each[0] += place
        given["value"].value += given["block"].buf[0]
        return "done"  # so that it is no setting, and is not made again after the restart

    value, memory.buf[0] = multiprocessing.RawValue("i"), 7
    given = {"kinds": kinds, "value": value, "block": memory}
    with started("game_kwargs", given, len, 1, workers=1) as envs:
        for each in kinds:
            each[0] = 1
        envs.call("use", write)
        kill_workers(envs)
        assert envs.step([[0]]).faulted.all()
        envs.call("use", write)
    assert [each[0] for each in kinds] == [1 + 2 * place for place in range(len(kinds))]
    assert value.value == 14
    listed.shm.unlink()  # which fails if a worker's end has unlinked it


@pytest.mark.parametrize("has_proc", [True, False])
def test_a_read_only_map_is_mapped_again_and_not_copied(tmp_path, monkeypatch, has_proc):
    if not has_proc:
        monkeypatch.setattr(attaching, "shared_mappings", list)
    writer = np.memmap(tmp_path / "table", float, "w+", offset=4100, shape=100)
    reader = np.memmap(tmp_path / "table", float, "r", offset=4100)[50::2]
    with started("game_kwargs", reader, first, workers=1) as envs:
        writer[50] = 4
        assert shown(envs) == [4, 4]
        about = envs.call("use", lambda given: (given.flags.writeable, str(given.filename)))
    assert about == [(False, str(tmp_path / "table"))] * 2


def test_each_env_has_its_own_copy_of_a_private_map(tmp_path):
    np.zeros(1).tofile(tmp_path / "table")
    private = np.memmap(tmp_path / "table", float, "c")
    with started("game_kwargs", private, first, workers=0) as envs:
        envs.call("use", lambda given: given.fill(3), env_ids=0)
        assert shown(envs) == [3, 0]


def test_a_view_of_a_batch_is_copied_since_later_steps_overwrite_it():
    with started("set_attr", [5], first, workers=1, start_method="fork", copy=False) as envs:
        envs.set_attr("given", envs.step([[0], [0]]).obs[0, 0], env_ids=1)
        envs.set_attr("given", [6], env_ids=0)
        assert [shown(envs) for _ in range(9)][-1] == [6, 5]
        shown(envs, 1)
        assert shown(envs) == [6, 5]


@pytest.mark.parametrize(
    ("route", "settings"),
    [("game_kwargs", {"workers": 1}), ("reset", {"workers": 1}), ("set_attr", {"workers": 0})],
)
def test_proxies_work_with_those_that_they_hold(manager, route, settings):
    inner = manager.list([3])
    with started(route, manager.dict(a=inner), lambda given: given["a"][0], **settings) as envs:
        inner[0] = 9
        shown(envs, 1)
        assert shown(envs) == [9, 9]


def test_forked_workers_do_not_talk_over_the_callers_connection(manager):
    shared = manager.dict(level=3)
    assert shared["level"] == 3
    with started("closure", shared, len, workers=2, start_method="fork") as envs:
        sockets = envs.call("use", lambda given: os.fstat(given._tls.connection.fileno()).st_ino)
        assert len({*sockets, os.fstat(shared._tls.connection.fileno()).st_ino}) == 3


def test_a_standby_follows_a_proxy(manager):
    level = manager.list([3])
    with started("set_attr", level, first, 1, length=1, standby=1, start_method="fork") as envs:
        level[0] = 9
        assert [envs.step([[0]]).final_obs.item() for _ in range(3)] == [9] * 3


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (multiprocessing.Lock, "synchronize.Lock"),
        (multiprocess.Event, "synchronize.Event"),
        (multiprocessing.Queue, "queues.Queue"),
        (lambda: multiprocessing.Value("i"), "sharedctypes.Synchronized"),
        (lambda: multiprocessing.Pipe()[0], "connection.Connection"),
        (lambda: np.frombuffer(mmap.mmap(-1, 8)), r"ndarray of shape \(1,\) in shared memory"),
    ],
)
def test_what_cannot_be_shared_is_refused_by_name(build, name):
    for route, method in (("game_kwargs", "spawn"), ("set_attr", "fork"), ("reset", "fork")):
        with pytest.raises(vecenv.ConfigError, match=f"{name} .*Manager"):
            started(route, build(), bool, start_method=method)


def test_a_fork_inherits_values_and_queues():
    value, queue = multiprocessing.Value("i"), multiprocessing.Queue()
    read = operator.attrgetter("value")
    with started("closure", (value, queue), lambda g: read(g[0]), start_method="fork") as envs:
        value.value = 9
        assert shown(envs) == [9, 9]
        envs.call("use", lambda given: given[1].put(1))
        until(lambda: not queue.empty())


def test_a_resumed_episode_never_gets_a_copy_of_shared_memory(manager, tmp_path):
    level = manager.list([3])
    memory = np.frombuffer(multiprocessing.RawArray("d", [3]))
    for given in (level, memory):
        with started("set_attr", given, first, 1, workers=0, on_fault="resume") as envs:
            shown(envs)
            with pytest.raises(vecenv.ConfigError, match="cannot be copied"):
                envs.save_trace(tmp_path / "trace.json", 0)


def test_neither_a_server_nor_a_file_gets_a_copy_of_shared_memory(memory):
    options = {"level": np.ndarray((1,), float, memory.buf)}
    with pytest.raises(plain.Unsendable, match="in shared memory cannot be shared"):
        plain.encode(options, with_spaces=False)
    with pytest.raises(plain.Unsendable, match="in shared memory cannot be shared"):
        plain.to_stored(options)

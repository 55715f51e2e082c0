"""Hosts as Ray actors. Ray places them, ships their code, and ends them with their driver."""

from __future__ import annotations

import contextlib
import functools
import math
import pickle
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vecenv.errors import ConfigError, pip_install, require
from vecenv.hosts.local.pickling import (
    export_registrations,
    install_registrations,
    pickle_arguments,
    prepare_builders,
)
from vecenv.hosts.remote.far_side import FarSide
from vecenv.hosts.remote.host import Event, Lost, Post, ProcessList, RemoteHost
from vecenv.hosts.remote.protocol import HostRequest
from vecenv.settings import Settings
from vecenv.worker.commands import Builder, Step, partition
from vecenv.worker.snapshot import dumps

_HEARTBEAT_S = 1.0
_SILENCE_TIMEOUT_S = 30.0
# A sliver of a CPU keeps actors off nodes that offer none, and still lets those of a lost node fit
# on the nodes that are left. Whoever wants to reserve more says so in `ray_options`.
_DEFAULT_OPTIONS = {"num_cpus": 0.01, "scheduling_strategy": "SPREAD"}
# Ray must not restart an actor or repeat a call: the runner decides that, and repeats no step.
_FIXED_OPTIONS = {"max_restarts": 0, "max_task_retries": 0, "max_concurrency": 4}
_REFUSED_OPTIONS = (*_FIXED_OPTIONS, "lifetime", "name", "get_if_exists")
# As an actor exits, Ray kills its direct children. Those are the keepers, which have to outlive it
# for a moment to end what the games have started.
_VARIABLES = {"RAY_kill_child_processes_on_worker_exit": "false"}


class _ActorPlan(NamedTuple):
    actor_class: Any
    settings: Settings
    builders: Sequence[Mapping[int, Builder]]
    workers: Sequence[int]
    registrations: bytes


def ray_host(
    settings: Settings,
    builders: Mapping[int, Builder],
    workers: int | None,
    actors: int | None,
    options: Mapping[str, Any],
) -> RemoteHost:
    if refused := [name for name in _REFUSED_OPTIONS if name in options]:
        raise ConfigError(f"ray_options cannot set {refused[0]}: the runner owns its actors' lives")
    most = len(builders) if workers is None else workers
    if actors is not None and actors > most:
        raise ConfigError(f"ray_actors={actors} is more than the {most} workers or envs; lower it")
    ray = require("ray", f"run: {pip_install('ray')}")
    shipped = prepare_builders(builders, is_remote=True)
    try:
        runtime = dict(options.get("runtime_env") or {})
        runtime["env_vars"] = {**runtime.get("env_vars", {}), **_VARIABLES}
        merged = {**_DEFAULT_OPTIONS, **options, **_FIXED_OPTIONS, "runtime_env": runtime}
        actor_class = ray.remote(**merged)(HostActor)
    except (TypeError, ValueError, AssertionError) as error:
        raise ConfigError(f"Ray refuses ray_options={dict(options)}: {error}") from error
    if not ray.is_initialized():
        ray.init()
    cpus = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    nodes = max(sum(map(bool, cpus)), 1)
    actors = actors or min(nodes, most)
    if workers is None:
        reserved = options.get("num_cpus")
        within_reach = int(sum(cpus)) * min(actors, nodes) // nodes
        offered = actors * math.ceil(reserved) if reserved else within_reach
        workers = min(max(offered, actors), len(builders))
    # Envs are dealt to workers as on one machine, and then the workers to the actors.
    shares = partition(sorted(builders), workers)
    crews = partition(range(workers), actors)
    lanes = [[env for worker in crew for env in shares[worker]] for crew in crews]
    plan = _ActorPlan(
        actor_class,
        settings,
        [{env: shipped[env] for env in lane} for lane in lanes],
        list(map(len, crews)),
        export_registrations(is_remote=True),
    )
    return RemoteHost(lanes, functools.partial(RayLink, ray, plan), settings.close_timeout_s)


class HostActor:
    """Its methods run in several threads. All that they give is a pickled list of events."""

    def __init__(
        self,
        settings: Settings,
        builders: Mapping[int, Builder],
        workers: int,
        registrations: bytes,
    ) -> None:
        install_registrations(registrations)
        self._host = FarSide(settings, builders, workers)
        self._listening = threading.Lock()

    def exchange(self, order: bytes | None) -> bytes:
        """Take an order, and wait for answers unless another call already does."""
        if order is not None:
            self._host.submit(pickle.loads(order))
        answers = []
        if self._listening.acquire(blocking=False):
            try:
                answers = self._host.answers(_HEARTBEAT_S) if self._host.busy else []
            finally:
                self._listening.release()
        return dumps(answers)

    def census(self) -> bytes:
        return dumps([ProcessList(self._host.processes())])

    def close(self) -> None:
        self._host.close()


class RayLink:
    def __init__(
        self, ray: Any, plan: _ActorPlan, lane: int, is_replacement: bool, post: Post
    ) -> None:
        self._ray = ray
        self._post = post
        self._title = f"Ray actor {lane}"
        self.name = f"{self._title}, which may be waiting for resources that no node has free,"
        self.silence_timeout_s = plan.settings.start_timeout_s or math.inf
        self._exchanges: list[Any] = []
        self._placed = False
        self._closing: Any = None
        self._actor = plan.actor_class.remote(
            plan.settings, plan.builders[lane], plan.workers[lane], plan.registrations
        )

    def prepare(self, order: HostRequest) -> bytes:
        return (
            dumps(order)
            if isinstance(order.command, Step)
            else pickle_arguments(order, is_remote=True)
        )

    def send(self, prepared: bytes | None) -> None:
        self._exchanges = [done for done in self._exchanges if not done.is_set()]
        self._exchanges.append(self._invoke("exchange", prepared))

    def expect(self) -> None:
        if all(done.is_set() for done in self._exchanges):
            self.send(None)

    def tag(self, rows: list[int], tag: str | None) -> None:
        pass

    def ask_processes(self) -> None:
        self._invoke("census")

    def _invoke(self, method: str, *args: Any) -> threading.Event:
        done = threading.Event()
        if self._ray.is_initialized():
            future = getattr(self._actor, method).remote(*args).future()
            future.add_done_callback(functools.partial(self._arrived, done))
        else:
            self._post(Lost(f"{self._title} is gone: Ray has been shut down"))
        return done

    def _arrived(self, done: threading.Event, future: Any) -> None:
        """In a thread of Ray's."""
        events: list[Event]
        try:
            events = pickle.loads(future.result())
            self._placed, self.name, self.silence_timeout_s = True, self._title, _SILENCE_TIMEOUT_S
        except BaseException as error:
            events = [Lost(f"{self._title} is lost: {type(error).__name__}", str(error))]
        done.set()  # first, so that whoever wakes for an event asks for the rest
        for event in events or [None]:
            self._post(event)

    def hang_up(self) -> None:
        if self._placed and self._ray.is_initialized():
            with contextlib.suppress(Exception):  # the handle may be from a cluster that is gone
                self._closing = self._actor.close.remote()

    def close(self, timeout_s: float) -> None:
        if self._ray.is_initialized():
            with contextlib.suppress(Exception):
                if self._closing is not None:
                    self._ray.wait([self._closing], timeout=timeout_s)
                self._ray.kill(self._actor)

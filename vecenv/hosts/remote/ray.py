"""Hosts as Ray actors. Ray places them, ships their code, and ends them with their driver."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import pickle
import threading
from collections.abc import Mapping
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
from vecenv.hosts.remote.ray_placement import ANY_BUNDLE, Placement, place, start_ray
from vecenv.hosts.remote.shares import Share
from vecenv.settings import Settings
from vecenv.worker.commands import Builder, Step, partition
from vecenv.worker.snapshot import dumps

_HEARTBEAT_S = 1.0
_SILENCE_TIMEOUT_S = 30.0
# Ray must not restart an actor or repeat a call: the runner decides that, and repeats no step.
_FIXED_OPTIONS = {"max_restarts": 0, "max_task_retries": 0, "max_concurrency": 4}
_REFUSED_OPTIONS = (*_FIXED_OPTIONS, "lifetime", "name", "get_if_exists")
# As an actor exits, Ray kills its direct children. Those are the keepers, which have to outlive it
# for a moment to end what the games have started.
_VARIABLES = {"RAY_kill_child_processes_on_worker_exit": "false"}
_GPUS = "CUDA_VISIBLE_DEVICES"


class _ActorPlan(NamedTuple):
    actor_class: Any
    placement: Placement
    settings: Settings
    builders: Mapping[int, Builder]
    registrations: bytes
    gpus: str | None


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
        merged = {**options, **_FIXED_OPTIONS, "runtime_env": runtime}
        ray.remote(**merged)(HostActor)
    except (TypeError, ValueError, AssertionError) as error:
        raise ConfigError(f"Ray refuses ray_options={dict(options)}: {error}") from error
    if not ray.is_initialized():
        start_ray(ray)
    placement = place(ray, actors, most, options)
    crews = placement.crews(workers, len(builders))
    # Rows are dealt to workers as on one machine, and then the workers to the actors.
    runs = iter(partition(range(len(builders)), sum(crews)))
    shares = []
    for actor, crew in enumerate(crews):
        own = list(itertools.islice(runs, crew))
        shares.append(Share(range(own[0][0], own[-1][-1] + 1), 1, actor, crew))
    plan = _ActorPlan(
        ray.remote(**{**placement.defaults, **merged})(HostActor),
        placement,
        settings,
        shipped,
        export_registrations(is_remote=True),
        runtime["env_vars"].get(_GPUS),
    )
    return RemoteHost(shares, functools.partial(RayLink, ray, plan), settings.close_timeout_s)


class HostActor:
    """Its methods run in several threads. All that they give is a pickled list of events.

    Args:
        gpus: Those that the user has named for the games, in place of those that Ray assigns.
    """

    def __init__(
        self,
        settings: Settings,
        builders: Mapping[int, Builder],
        workers: int,
        registrations: bytes,
        gpus: str | None,
    ) -> None:
        import ray

        # To an actor without GPUs, old releases of Ray show none, and new ones show all.
        os.environ[_GPUS] = ",".join(map(str, ray.get_gpu_ids())) if gpus is None else gpus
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
        self, ray: Any, plan: _ActorPlan, share: Share, is_replacement: bool, post: Post
    ) -> None:
        self._ray = ray
        self._post, self.workers = post, share.workers
        self._title = f"Ray actor {share.place}"
        self.name = f"{self._title}, which may be waiting for resources that no node has free,"
        self.silence_timeout_s = plan.settings.start_timeout_s or math.inf
        self._exchanges: list[Any] = []
        self._placed = False
        self._closing: Any = None
        actor_class, builders = plan.actor_class, {row: plan.builders[row] for row in share.rows}
        if (group := plan.placement.group) is not None:
            # Its bundle may have gone with a node, and have nowhere else to go.
            bundle = ANY_BUNDLE if is_replacement else plan.placement.bundles[share.place]
            strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(
                group, bundle
            )
            actor_class = actor_class.options(scheduling_strategy=strategy)
        self._actor = actor_class.remote(
            plan.settings, builders, share.workers, plan.registrations, plan.gpus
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

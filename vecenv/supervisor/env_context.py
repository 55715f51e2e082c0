"""Ties the processes that game code starts to the env on whose behalf it runs.

The stepper publishes an `EnvContext` while it runs game code, and the supervisor registers with it.
That is how a broken socket in a user's client comes to count as a fault when its process has died.
"""

from __future__ import annotations

import os
import select
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class ProcessInfo:
    """One worker or one program of a game, as it was when `processes()` was called.

    Attributes:
        kind: "worker" or "game".
        pid: The process id, or `None` for a game that is not running.
        state: A worker is "starting", "running", "retiring" or "exited". A game has the value of
            its supervisor's `State`, and without a supervisor is "running" or "failed".
        restarts: How often it has been replaced.
        env_ids: The envs that it serves.
        cpu_s: The CPU time that it and its descendants have used.
        memory_bytes: The resident memory of it and its descendants.
        command: A game's program and arguments.
        ports: The ports that a game's command was given.
        log_path: The file in which its output can be read while it runs, or `None`.
        standby: Whether its game is a standby that waits for its turn.
    """

    kind: str
    pid: int | None
    state: str
    restarts: int = 0
    env_ids: tuple[int, ...] = ()
    cpu_s: float = 0.0
    memory_bytes: int = 0
    command: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    log_path: str | None = None
    standby: bool = False


class Supervised(Protocol):
    """Processes that live and die together."""

    def failure(self, wait_s: float = 0.0) -> str | None:
        """Why they are not running although they should be.

        A socket breaks a moment before its process's end is known; `wait_s` allows for that.
        """

    def describe(self) -> list[ProcessInfo]:
        """Their present state, without measuring CPU or memory."""

    def stop(self) -> None:
        """End them within a bounded time. Safe to repeat."""


@dataclass(frozen=True)
class EnvContext:
    """What the stepper offers to code that runs for one env.

    Attributes:
        register: Gives processes to the env. They are watched, and stopped when its game is closed.
        watch: Gives the descriptors that turn readable when `failure` may have news. Give an empty
            list to stop watching, and `None` if there is a failure already.
        changed: Call it when `describe()` would answer differently. Any thread may.
        time_left_s: Until the deadline of the start or reset under way; `None` without one.
        abandon: See `abandon_programs`.
        notify: See the function of this name.
        wants_state: False if the caller has turned the global state off.
        instance: The game's number among all, which without standbys is `env_id`.
        time_limit: The caller's `max_episode_steps`.
    """

    env_id: int
    register: Callable[[Supervised], None]
    watch: Callable[[Supervised, Sequence[int] | None], None]
    changed: Callable[[], None]
    time_left_s: Callable[[], float | None]
    abandon: Callable[[], None] = lambda: None
    notify: Callable[[str, str], None] = lambda topic, text: None
    wants_state: bool = True
    instance: int = 0
    has_standbys: bool = False
    time_limit: int | None = None


def poller_for(descriptors: Iterable[int]) -> Callable[[int], object]:
    """One system call for all of them. Given 0, it is true if any is readable now."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return poller.poll


# While a stepper carries out a command: the function that gives the present env's context.
provider: ContextVar[Callable[[], EnvContext] | None] = ContextVar("vecenv_scope", default=None)
# While a factory runs: a seed for each env of its worker, all of which a batched game would hold.
worker_seeds: ContextVar[Mapping[int, int] | None] = ContextVar("vecenv_seeds", default=None)
# The seed of the env whose game was built last, if its factory has been given it.
factory_seed: ContextVar[int | None] = ContextVar("factory_seed", default=None)


def current_context() -> EnvContext | None:
    """The context of the env whose game code this thread is running, if any."""
    provide = provider.get()
    return None if provide is None else provide()


def current_env_id() -> int | None:
    """Return the id of the env whose factory or game this thread is running, or else `None`."""
    context = current_context()
    return None if context is None else context.env_id


def notify(topic: str, text: str) -> None:
    """Warn the user about the present env's game. A runner says each topic once."""
    if (context := current_context()) is not None:
        context.notify(topic, text)


def abandon_programs() -> None:
    """Call it before closing a game that was built in vain, or their end would seem the cause."""
    if (context := current_context()) is not None:
        context.abandon()


def wants_state() -> bool:
    context = current_context()
    return context is None or context.wants_state


def has_standbys() -> bool:
    context = current_context()
    return context is not None and context.has_standbys


def current_instance() -> int:
    context = current_context()
    return 0 if context is None else context.instance


def time_limit() -> int | None:
    """The caller's `max_episode_steps`; `None` without one, or outside a runner."""
    context = current_context()
    return None if context is None else context.time_limit


# Otherwise each process that starts JAX takes 75% of the GPU's memory at once.
NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

_worker_pid: int | None = None
_workers_modules: set[str] = set()


def become_worker() -> None:
    global _worker_pid
    _worker_pid = os.getpid()
    _workers_modules.update(sys.modules)


def is_imported_by_games(module: str) -> bool:
    """False in a trainer's process, where that cannot be told."""
    return in_worker() and module in sys.modules and module not in _workers_modules


def in_worker() -> bool:
    """Whether this process is a worker, rather than the caller's own."""
    return os.getpid() == _worker_pid

"""Makes games fail on cue, to test a trainer: `make(..., transforms=[Inject("crash", step=5)])`."""

from __future__ import annotations

import atexit
import contextlib
import functools
import numbers
import os
import random
import shutil
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from vecenv.arguments import choice, flag, optional, positive, require_int
from vecenv.errors import ConfigError, GameFault
from vecenv.supervisor.env_context import current_env_id, current_instance, has_standbys, in_worker
from vecenv.supervisor.logs import open_log
from vecenv.transforms.protocols import ONLY_ROW, env_ids, hooked

__all__ = ["Inject"]

_KINDS = ("crash", "hang", "raise", "lose", "leak")
_PHASES = ("start", "reset", "step", "close")
_TEXTS = {"raise": "an injected error in {}", "lose": "the game was lost, by injection"}

_leaked: list[bytes] = []  # not the game's, because a real leak outlasts it


@dataclass(frozen=True)
class Inject:
    """A transform that makes a game fail whenever all the given conditions hold.

    `once` and `probability` keep count in the process that made this object. So they work only on
    its machine, and go on counting if the object is used for a second runner.

    Attributes:
        kind: How to fail. "crash" kills the worker and "hang" blocks for ever, so both need
            `workers` above 0. "raise" raises `RuntimeError`, "lose" raises `GameFault` as if the
            game's process had died, and "leak" leaks memory.
        phase: When to fail. "start" is just after the game is built, and "reset", "step" and
            "close" are just before those calls.
        step: Fail only on this step of an episode, counted from 1.
        episode: Fail only in this episode, counted from 1 since the game was built. A restart
            counts from 1 again.
        probability: The chance of failing each time that the other conditions hold.
        seed: Fixes the draws for `probability`, which differ between envs and after each restart.
        env_ids: Fail only in these envs. `None` means every env.
        once: Fail at most once in each env, however often its game is rebuilt.
        leak_mb: How much memory "leak" loses each time.

    Raises:
        ConfigError: An argument is out of range, or `step` or `episode` does not go with `phase`.
    """

    kind: str
    _: KW_ONLY
    phase: str = "step"
    step: int | None = None
    episode: int | None = None
    probability: float | None = None
    seed: int = 0
    env_ids: int | Iterable[int] | None = None
    once: bool = False
    leak_mb: float = 5.0
    _tally: _SharedCounts | None = field(init=False, repr=False, compare=False)
    takes_batched_games: ClassVar[bool] = True

    def __post_init__(self) -> None:
        choice("Inject's kind", self.kind, _KINDS)
        choice("Inject's phase", self.phase, _PHASES)
        for name, phases in (("step", ("step",)), ("episode", ("reset", "step"))):
            if (
                optional(require_int, f"Inject's {name}", getattr(self, name))
                and self.phase not in phases
            ):
                raise ConfigError(f"Inject's {name} must be None with phase={self.phase!r}")
        chance = 1 if self.probability is None else self.probability
        if isinstance(chance, bool) or not isinstance(chance, numbers.Real) or not 0 <= chance <= 1:
            raise ConfigError(f"Inject's probability must be from 0 to 1, not {chance!r}")
        require_int("Inject's seed", self.seed, least=0)
        flag("Inject's once", self.once)
        positive("Inject's leak_mb", self.leak_mb)
        if self.env_ids is not None:
            given = self.env_ids if isinstance(self.env_ids, Iterable) else [self.env_ids]
            ids = tuple(require_int("each of Inject's env_ids", env, least=0) for env in given)
            object.__setattr__(self, "env_ids", ids)
        counts = self.once or self.probability is not None
        object.__setattr__(self, "_tally", _SharedCounts() if counts else None)

    def __call__(self, game: Any) -> Any:
        return hooked(game, _Trigger(self, env_ids(game)).reach)

    def arguments_to_repeat(self, cause: str, step: int) -> dict[str, Any] | None:
        """Return the arguments of an `Inject` that makes a trace's replay fail in the same way.

        Return `None` unless `cause` is a failure that this one has injected.
        """
        if self.kind not in _TEXTS or _TEXTS[self.kind].format(self.phase) not in cause:
            return None
        return {"kind": self.kind, "phase": self.phase, "step": step or None}

    def around(self, factory: Callable[..., Any]) -> Callable[..., Any]:
        """Return a factory like `factory`, whose games fail in this way and keep their own type.

        Use it where you can give a factory but no transforms.

        Raises:
            ConfigError: `factory` is not callable.
        """
        return _FaultyFactory(self, factory)


@functools.cache
def _ledger(pid: int) -> str:
    """The path of a file that lasts as long as process `pid`, which is this one."""
    log = open_log(None)
    if log.folder:
        atexit.register(shutil.rmtree, log.folder, ignore_errors=True)
    return log.path


class _SharedCounts:
    """Counts events across processes, which may be killed at any moment."""

    def __init__(self) -> None:
        if in_worker():
            raise ConfigError(
                "an Inject that is made in a worker cannot count across its restarts, as once and "
                "probability need; make it outside the factory"
            )
        self._path = _ledger(os.getpid())
        self._name = os.urandom(8).hex().encode()
        self._append(self._name)

    def count(self, event: str) -> int:
        """Record an event, and return how often it had happened before."""
        if self._name not in self._lines():  # elsewhere, the same path may name an unrelated file
            raise ConfigError(
                "Inject's once and probability need the process that made it to be running on "
                "this machine; use step or episode instead"
            )
        line = b"%s %s" % (self._name, event.encode())
        return self._lines(self._append(line)).count(line) - 1  # two at once get different counts

    def _lines(self, end: int | None = None) -> list[bytes]:
        if os.path.isfile(self._path):
            with contextlib.suppress(OSError), open(self._path, "rb") as file:
                return file.read(end or os.fstat(file.fileno()).st_size).splitlines()
        return []

    def _append(self, line: bytes) -> int:
        """Gives where the line ends."""
        with open(self._path, "ab", buffering=0) as file:
            file.write(line + b"\n")
            return file.tell()


@dataclass
class _Progress:
    """How far one env's game has come since it was built."""

    env: int
    armed: bool
    episode: int = 0
    step: int = 0
    draws: random.Random | None = None


class _Trigger:
    """Follows the envs of one game from its start, and fires when it is time."""

    def __init__(self, inject: Inject, envs: Iterable[int]) -> None:
        self._inject = inject
        self._rows: list[_Progress] = []
        for row, env in enumerate(envs):
            self._rows.append(self._follow(env))
            self.reach("start", [row])

    def _follow(self, env: int) -> _Progress:
        inject = self._inject
        progress = _Progress(env, not isinstance(inject.env_ids, tuple) or env in inject.env_ids)
        if progress.armed and inject.kind in ("crash", "hang") and not in_worker():
            raise ConfigError(
                f"Inject({inject.kind!r}) would stop the trainer itself; pass workers above 0, "
                "or inject 'lose' or 'raise'"
            )
        if inject._tally is not None and inject.probability is not None:
            game = current_instance() if has_standbys() else env
            builds = inject._tally.count(f"built {game}")
            progress.draws = random.Random(f"{inject.seed} {game} {builds}")
        return progress

    def reach(self, phase: str, rows: Iterable[int]) -> None:
        inject = self._inject
        for row in rows:
            progress = self._rows[row]
            if phase == "step":
                progress.step += 1
            elif phase == "reset":
                progress.episode, progress.step = progress.episode + 1, 0
            if (
                (inject.step is None or inject.step == progress.step)
                and phase == inject.phase
                and progress.armed
                and self._is_due(progress)
            ):
                self._fire(phase)

    def _is_due(self, progress: _Progress) -> bool:
        inject: Any = self._inject
        if inject.episode not in (None, progress.episode):
            return False
        if progress.draws is not None and progress.draws.random() >= inject.probability:
            return False
        progress.armed = not inject.once
        return not (inject.once and inject._tally.count(f"fired {progress.env}"))

    def _fire(self, phase: str) -> None:
        kind = self._inject.kind
        if kind == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        while kind == "hang":
            time.sleep(3600)
        if kind == "raise":
            raise RuntimeError(_TEXTS[kind].format(phase))
        if kind == "lose":
            raise GameFault(_TEXTS[kind])
        _leaked.append(b"\1" * int(self._inject.leak_mb * 2**20))  # zeros would not be resident


class _FaultyFactory:
    def __init__(self, inject: Inject, factory: Callable[..., Any]) -> None:
        if not callable(factory):
            raise ConfigError(f"around() takes a function that builds an env, not {factory!r}")
        self._inject = inject
        self.__wrapped__ = factory  # so that its signature, with any seed parameter, shows through

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        env = self.__wrapped__(*args, **kwargs)
        try:
            trigger = _Trigger(self._inject, [current_env_id() or 0])
            # On the object itself: envs are recognised by their type and interface.
            for phase in filter(functools.partial(hasattr, env), ("reset", "step", "close")):
                setattr(env, phase, _with_trigger(getattr(env, phase), trigger, phase))
        except BaseException:
            if hasattr(env, "close"):
                env.close()
            raise
        return env


def _with_trigger(method: Callable[..., Any], trigger: _Trigger, phase: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def triggered(*args: Any, **kwargs: Any) -> Any:
        try:
            trigger.reach(phase, ONLY_ROW)
        except BaseException:
            if phase == "close":
                method(*args, **kwargs)
            raise
        return method(*args, **kwargs)

    return triggered

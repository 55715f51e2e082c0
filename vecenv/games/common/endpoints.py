"""Where a networked game's servers come from: launched under supervision, or already running."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from vecenv.errors import ConfigError, GameFault, MissingPackageError
from vecenv.supervisor.env_context import current_env_id, current_instance

if TYPE_CHECKING:
    from vecenv.supervisor import Supervisor

LOOPBACK = "127.0.0.1"
# Where mocks run. `python -m` imports from its folder first, and the user's could be a clone.
MOCK_FOLDER = os.sep


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_addresses(attach: str | Sequence[str], game: str) -> tuple[Address, ...]:
    """The value of an `attach` option: one `host:port`, or a list of different ones."""
    addresses = []
    for text in [attach] if isinstance(attach, str) else attach:
        host, _, port = text.strip().rpartition(":")
        if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
            raise ConfigError(f"{game}: cannot attach to {text!r}; write it as host:port")
        addresses.append(Address(host.strip("[]"), int(port)))
    if not addresses or len(set(addresses)) < len(addresses):
        raise ConfigError(
            f"{game}: attach is {attach!r}, but each server plays for one client; "
            "list one or more addresses, each once"
        )
    return tuple(addresses)


def find_program(program: str | os.PathLike[str], remedy: str) -> str:
    """The absolute path of an executable file, which is looked for here and then on PATH."""
    path = os.fspath(program)
    if not os.path.isfile(path):
        found = shutil.which(path)
        if found is None:
            raise MissingPackageError(f"cannot find the file {path}. {remedy}")
        path = found
    if not os.access(path, os.X_OK):
        raise ConfigError(f"{path} is not executable; run chmod +x on it")
    return os.path.abspath(path)


@dataclass(frozen=True)
class Attached:
    """Servers that someone else runs. Each game, standby or not, has `count` addresses."""

    everyone: tuple[Address, ...]
    count: int

    def open(self) -> Endpoints:
        env_id, game = current_env_id() or 0, current_instance()
        mine = self.everyone[game * self.count : (game + 1) * self.count]
        if len(mine) < self.count:
            raise ConfigError(
                f"attach has no address left for env {env_id}: it lists {len(self.everyone)}, and "
                f"each env and each standby needs {self.count}; add addresses, or lower num_envs"
            )
        return Endpoints(None, mine)


@dataclass(frozen=True)
class Launched:
    """Servers that each env starts for itself, with one port each."""

    supervise: Callable[[], Supervisor]

    def open(self) -> Endpoints:
        return Endpoints(self.supervise().start(), ())


class Endpoints:
    """The servers of one env."""

    def __init__(self, supervisor: Supervisor | None, attached: Sequence[Address]) -> None:
        self.supervisor = supervisor
        self._attached = attached

    @property
    def addresses(self) -> Sequence[Address]:
        if self.supervisor is None:
            return self._attached
        return [Address(LOOPBACK, port) for port in self.supervisor.ports.values()]

    @contextlib.contextmanager
    def explaining(self, on_failure: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Add what the supervisor knows to a client's `GameFault`, then call `on_failure`."""
        try:
            yield
        except BaseException as error:
            try:
                if not isinstance(error, GameFault) or self.supervisor is None:
                    raise
                if report := self.supervisor.failure(wait_s=0.2):
                    raise GameFault(f"{report}\nthe client saw: {error}") from None
                raise GameFault(f"{error}\nlast output:\n{self.supervisor.tail()}") from None
            finally:
                on_failure()

    def close(self) -> None:
        if self.supervisor is not None:
            self.supervisor.stop()

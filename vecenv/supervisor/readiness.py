"""Whether one launched command is ready."""

from __future__ import annotations

from collections.abc import Callable

from vecenv.errors import ConfigError
from vecenv.supervisor.command import Command, Listening, Prints, fill
from vecenv.supervisor.listeners import Sighting, Use, accepts
from vecenv.supervisor.tree import ProcessTree
from vecenv.supervisor.waiting import BackgroundCall, Countdown

# A probe that raises one of these has a bug, which waiting longer would not cure.
_PROBE_BUGS = (AttributeError, ConfigError, ImportError, NameError, TypeError)
# A game that serves both protocols on one port may bind UDP first, and its client needs TCP.
_TCP_FOLLOWS_S = 1.0


class Readiness:
    """Follows one command from its launch until it is ready.

    Attributes:
        port: The one on which it must listen, if any.
        lacking: What was still to happen at the last `update`, or `None` if nothing was.
    """

    def __init__(
        self,
        command: Command,
        tree: ProcessTree,
        ports: dict[str, int],
        port_name: str | None,
        check_listener: bool,
    ) -> None:
        self.port = None if port_name is None else ports[port_name]
        self.lacking: str | None = "it had not begun to run"
        self._ready, self._tree, self._ports = command.ready, tree, ports
        self._check_listener = check_listener
        self._probe = _Probe(command.ready, ports) if callable(command.ready) else None
        self._udp_alone: Countdown | None = None

    def update(self, seen: Sighting) -> None:
        if self._tree.known_pid is None or self._tree.launch_errno is not None:
            return
        ready = self._ready
        if isinstance(ready, Prints) and not self._tree.saw_text:
            self.lacking = f"it had not printed {fill(ready.text, self._ports)!r}"
        elif self._probe is not None and not self._probe.passed():
            self.lacking = self._probe.lacking
        elif isinstance(ready, Listening) and not self._listens(ready, seen):
            self.lacking = f"it was not listening on port {self.port}"
        else:
            self.lacking = None

    def _listens(self, ready: Listening, seen: Sighting) -> bool:
        if (port := self.port) is None:
            return True
        if self._check_listener:
            sockets, is_visible = seen.ours, seen.sees_ours
        else:
            sockets, is_visible = seen.ours | seen.strangers, seen.sees_strangers
        uses = {use for number, use in sockets if number == port}
        if ready.connect:
            may_be_ours = Use.LISTENS in uses or not (self._check_listener and is_visible)
            return may_be_ours and accepts(port)
        if uses == {Use.UDP}:
            self._udp_alone = self._udp_alone or Countdown(_TCP_FOLLOWS_S)
            return self._udp_alone.expired()
        return bool(uses) or (not is_visible and accepts(port))


class _Probe:
    """The user's readiness check, asked one call at a time and never waited on for long."""

    def __init__(self, function: Callable[[dict[str, int]], object], ports: dict[str, int]) -> None:
        self.lacking = "its probe had not returned"
        self._ask = lambda: bool(function(dict(ports)))
        self._call: BackgroundCall | None = None

    def passed(self) -> bool:
        call = self._call = self._call or BackgroundCall(self._ask)
        if not call.finished(0.05):
            return False
        self._call = None
        if isinstance(call.error, _PROBE_BUGS):
            raise call.error
        if call.error is None:
            self.lacking = "its probe kept saying no"
        else:
            text = " ".join(str(call.error).split())
            self.lacking = f"its probe raised {type(call.error).__name__}: {text}"
        return bool(call.result)

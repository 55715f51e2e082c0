"""What to run, and how to tell that it is ready."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from vecenv.errors import ConfigError

# Narrower than str.format, so that JSON and shell variables in an argument need no escaping.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(port(?:\d+|_\w+)?|\w+_port)\}")


def fill(template: str, ports: Mapping[str, int]) -> str:
    return _PLACEHOLDER.sub(lambda found: str(ports.get(found[1], found[0])), template)


@dataclass(frozen=True)
class Listening:
    """A command is ready once it listens on a port, over TCP or UDP.

    The supervisor sees that in the system's tables, so a game that takes one client keeps its place
    for yours. UDP alone counts after a second, in case TCP follows on the same port.

    Attributes:
        port: The name of a port placeholder, without braces. By default it is the command's first
            that no earlier command of the match has. If there is none, the command is ready as soon
            as it runs.
        connect: `True` waits until a TCP connection over loopback succeeds, and hangs up.
    """

    port: str | None = None
    _: KW_ONLY
    connect: bool = False


@dataclass(frozen=True)
class Prints:
    """A command is ready once `text` appears in its stdout or stderr.

    Attributes:
        text: The text to wait for, which may hold port placeholders. If it is empty, `ConfigError`
            is raised.
    """

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not self.text:
            raise ConfigError(f"Prints needs the text to wait for, not {self.text!r}")


@dataclass(frozen=True)
class Command:
    """How a `Supervisor` starts one process of a game.

    The placeholders `{port}`, `{port2}`, `{port_NAME}` and `{NAME_port}` stand for free ports, in
    `argv` and in the values of `env`. A name means the same port in every command of one
    supervisor. Other braces are kept.

    Attributes:
        argv: A list of the program and its arguments. No shell is involved.
        cwd: The working folder, in which a program such as `./game` is looked for.
        env: Environment variables to add to those of this process. A value of `None` removes one.
        ready: How to tell that the process is ready. Give `Listening`, `Prints`, `None` not to
            wait, or a function. The function is called with the ports by name, again and again on
            another thread, until it returns something true.
        name: The name in messages and of the log file. By default it is the program's.

    Raises:
        ConfigError: An argument has the wrong form, such as one string for `argv`.
    """

    argv: Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    cwd: str | os.PathLike[str] | None = None
    env: Mapping[str, str | None] | None = None
    ready: Listening | Prints | Callable[[Mapping[str, int]], object] | None = Listening()
    name: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.argv, str | bytes) or not isinstance(self.argv, Sequence):
            raise ConfigError(
                f"argv must be a list such as ['./game', '--port', '{{port}}'], not {self.argv!r}"
            )
        argv = tuple(_word(word, "an argument") for word in self.argv)
        if not argv or not argv[0]:
            raise ConfigError("argv names no program; put the one to run first")
        if not isinstance(self.env, Mapping | None):
            raise ConfigError(f"env must be a dict of variables, not {self.env!r}")
        env = {}
        for key, value in (self.env or {}).items():
            if not isinstance(key, str) or not key or "=" in key or "\0" in key:
                raise ConfigError(f"{key!r} cannot name an environment variable")
            env[key] = None if value is None else _word(value, f"the variable {key}")
        is_probe = callable(self.ready) and not isinstance(self.ready, type)
        if not is_probe and not isinstance(self.ready, Listening | Prints | None):
            raise ConfigError(
                f"ready must be Listening(), Prints(text), a function or None, not {self.ready!r}"
            )
        object.__setattr__(self, "argv", argv)
        object.__setattr__(self, "env", env)
        object.__setattr__(self, "cwd", None if self.cwd is None else _word(self.cwd, "cwd"))
        object.__setattr__(self, "name", str(self.name or os.path.basename(argv[0])))


def _word(value: object, what: str) -> str:
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or "\0" in value:
        raise ConfigError(f"{what} must be text without NUL, a path or a number, not {value!r}")
    return value


def port_names(*commands: Command) -> list[str]:
    """The commands' placeholders, in order of first use."""
    names: list[str] = []
    for command in commands:
        for template in (*command.argv, *(command.env or {}).values()):
            names += _PLACEHOLDER.findall(str(template))
    return list(dict.fromkeys(names))


def shared_ports(waiting: Sequence[Command], later: Sequence[Command]) -> set[str]:
    """The names of the ports over which the first commands could be waiting for the later ones."""
    their_own = {each.ready.port for each in waiting if isinstance(each.ready, Listening)}
    return {name for name in port_names(*waiting) if name not in their_own} & {*port_names(*later)}


def awaited_port(commands: Sequence[Command], index: int) -> str | None:
    """The name of the port on which that command must listen to be ready, if any."""
    command = commands[index]
    if not isinstance(command.ready, Listening):
        return None
    if command.ready.port is None:
        earlier = port_names(*commands[:index])
        return next((name for name in port_names(command) if name not in earlier), None)
    if command.ready.port not in port_names(*commands):
        raise ConfigError(
            f"{command.name} is to listen on {command.ready.port!r}, but the placeholders in argv "
            f"and env are {port_names(*commands)}; name one of those, without braces"
        )
    return command.ready.port

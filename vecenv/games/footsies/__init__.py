"""Footsies, a two-player fighting game that is played over gRPC. See docs/games/footsies.md."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vecenv.errors import ConfigError
from vecenv.games.common.endpoints import (
    MOCK_FOLDER,
    Attached,
    Launched,
    find_program,
    parse_addresses,
)
from vecenv.games.common.naming import suggest
from vecenv.games.common.options import parse_options
from vecenv.games.footsies.options import FootsiesOptions, PlayOptions
from vecenv.spec.game import Game

_BUILDS = ("rllib", "gym")
_HOW_TO_GET = (
    "vecenv does not download Footsies. Unpack the build that RLlib's Footsies example or "
    "footsies-gym uses (docs/games/footsies.md says where they are) and pass "
    "game_kwargs={'binary': 'path/to/footsies.x86_64'}; or pass {'attach': 'host:port'} for a "
    "running game; or try mock:footsies."
)


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Callable[[], Game]:
    """The factory for `footsies:<build>`."""
    build = game_id or _BUILDS[0]
    if build not in _BUILDS:
        raise ConfigError(f"unknown Footsies build {build!r}. {suggest(build, _BUILDS)}")
    options = parse_options(FootsiesOptions, kwargs, "footsies")
    name = f"footsies:{build}"
    if options.attach is not None:
        attached = Attached(parse_addresses(options.attach, "footsies"), count=1)
        return functools.partial(_build, name, options, attached)
    argv = [find_program(options.binary or "footsies.x86_64", _HOW_TO_GET)]
    if build == "gym":
        argv += ["-batchmode", "--grpc"] if options.headless else ["--grpc"]
    return _launching(name, options, [*argv, "--port", "{port}", *options.extra_args])


def resolve_mock(kwargs: Mapping[str, Any]) -> Callable[[], Game]:
    """The factory for `mock:footsies`."""
    options = parse_options(PlayOptions, kwargs, "mock:footsies")
    return _launching("mock:footsies", options, None)


def _launching(name: str, options: PlayOptions, argv: Sequence[str] | None) -> Callable[[], Game]:
    servers = Launched(functools.partial(_supervise, options, argv))
    return functools.partial(_build, name, options, servers)


def _supervise(options: PlayOptions, argv: Sequence[str] | None) -> Any:
    from vecenv.supervisor import Command, Supervisor

    cwd = None if argv else MOCK_FOLDER
    # The mock's interpreter is looked up here, since the worker may be on another machine.
    argv = argv or [sys.executable, "-m", "vecenv.servers.footsies", "--port", "{port}"]
    return Supervisor(
        Command(argv, cwd=cwd, name="footsies"),
        start_timeout_s=options.launch_timeout_s,
        log_dir=options.log_dir,
    )


def _build(name: str, options: PlayOptions, servers: Attached | Launched) -> Game:
    from vecenv.games.footsies.game import Footsies

    return Footsies(name, options, servers.open())

"""Project Malmo: Minecraft missions with a game instance for each role. See docs/games/malmo.md."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from vecenv.errors import ConfigError
from vecenv.games.common.endpoints import (
    MOCK_FOLDER,
    Attached,
    Launched,
    find_program,
    parse_addresses,
)
from vecenv.games.common.options import parse_options
from vecenv.games.malmo.commands import choose_commands
from vecenv.games.malmo.game import Malmo, MissionPlan
from vecenv.games.malmo.mission import load_mission
from vecenv.games.malmo.options import MalmoOptions, MockOptions, PlayOptions
from vecenv.spec.game import Game

MOCK_MISSION = os.path.join(os.path.dirname(__file__), "mock_mission.xml")
_HOW_TO_GET = (
    "vecenv does not download Minecraft. Build Malmo 0.37.0 with Java 8, as "
    "https://github.com/microsoft/malmo/tree/master/MalmoEnv describes, and pass "
    "game_kwargs={'binary': 'path/to/Minecraft/launchClient.sh'}; or pass "
    "{'attach': ['host:port', ...]} for running instances; or try mock:malmo."
)
_READY = "CLIENT enter state: DORMANT"


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Callable[[], Game]:
    """The factory for `malmo:path/to/mission.xml`."""
    options = parse_options(MalmoOptions, kwargs, "malmo")
    plan = _plan(f"malmo:{game_id}", game_id, options)
    if options.attach is None:
        launcher = find_program(options.binary or "launchClient.sh", _HOW_TO_GET)
        supervise = functools.partial(_supervise, plan, launcher, tuple(options.extra_args))
        return functools.partial(_build, plan, Launched(supervise))
    addresses, count = parse_addresses(options.attach, "malmo"), len(plan.commands)
    if len(addresses) % count:
        raise ConfigError(
            f"malmo: the mission has {count} roles, but attach lists {len(addresses)}; "
            "give an address for each role of env 0, then for each of env 1, and so on"
        )
    return functools.partial(_build, plan, Attached(addresses, count))


def resolve_mock(kwargs: Mapping[str, Any]) -> Callable[[], Game]:
    """The factory for `mock:malmo`."""
    options = parse_options(MockOptions, kwargs, "mock:malmo")
    plan = _plan("mock:malmo", options.mission or MOCK_MISSION, options)
    return functools.partial(_build, plan, Launched(functools.partial(_supervise, plan, None, ())))


def _plan(name: str, path: str | os.PathLike[str], options: PlayOptions) -> MissionPlan:
    mission = load_mission(path)
    return MissionPlan(name, mission, choose_commands(mission.roles, options), options)


def _supervise(plan: MissionPlan, launcher: str | None, extra_args: tuple[str, ...]) -> Any:
    from vecenv.supervisor import Command, Prints, Supervisor

    program = [launcher] if launcher else [sys.executable, "-m", "vecenv.servers.malmo"]
    commands = [
        Command(
            [*program, "-port", f"{{port{role}}}", "-env", *extra_args],
            cwd=None if launcher else MOCK_FOLDER,
            ready=Prints(_READY),
            name=f"minecraft-role{role}",
        )
        for role in range(len(plan.commands))
    ]
    return Supervisor(
        commands,
        start_timeout_s=plan.options.launch_timeout_s,
        # The launcher hands the port over in one config file, which the next launch rewrites.
        max_concurrent_starts=1 if launcher else None,
        log_dir=plan.options.log_dir,
    )


def _build(plan: MissionPlan, servers: Attached | Launched) -> Game:
    return Malmo(plan, servers.open())

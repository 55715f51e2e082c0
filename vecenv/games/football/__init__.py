"""Google Research Football: builds its envs by name."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from vecenv.errors import ConfigError, MissingPackageError, pip_install, require
from vecenv.games.common.naming import WithOptions, suggest
from vecenv.games.common.options import parse_options
from vecenv.games.football.game import FootballGame
from vecenv.games.football.options import FootballOptions
from vecenv.spec.game import Game
from vecenv.supervisor.env_context import current_env_id

_REMEDY = "build gfootball==2.10.2 with the commands in vecenv's docs/games/football.md"
_GOALKEEPER = 0


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Callable[..., Game]:
    options = parse_options(FootballOptions, kwargs, f"football:{game_id}")
    spec = importlib.util.find_spec("gfootball")
    if spec is None:
        raise MissingPackageError(f"gfootball is not installed; {_REMEDY}")
    _check_gym()
    # The engine answers an unknown scenario by ending the process.
    scenarios = [
        ".".join(file.relative_to(Path(folder, "scenarios")).with_suffix("").parts)
        for folder in spec.submodule_search_locations or ()
        for file in sorted(Path(folder, "scenarios").rglob("[!_]*.py"))
    ]
    if game_id not in scenarios:
        raise ConfigError(f"gfootball has no scenario {game_id!r}. {suggest(game_id, scenarios)}")
    return WithOptions(_build, game_id, options)


def _check_gym() -> None:
    from importlib import metadata

    try:
        version = metadata.version("gym")
    except metadata.PackageNotFoundError:
        version = None
    if version is None or version.startswith("0.26"):
        raise MissingPackageError(
            f"gfootball needs gym below 0.26, and found {version}; "
            f"run: {pip_install('gym==0.25.2')}"
        )


def _build(scenario: str, options: FootballOptions) -> Game:
    engine = require("gfootball.env", _REMEDY)
    if options.render and getattr(engine.football_env_core, "_active_rendering", False):
        raise ConfigError("the engine renders one env in a process; give each env its own worker")
    arguments = dict(vars(options))
    del arguments["dump_env_ids"], arguments["raw_in_info"]
    arguments["number_of_left_players_agent_controls"] = _left_players(engine, scenario, options)
    # `episode_number` goes last, because `FootballGame` takes the keys before it for the user's.
    config = arguments["other_config_options"] = dict(options.other_config_options)
    config["episode_number"] = config.pop("episode_number", 0)
    env_id = current_env_id() or 0
    if options.logdir is not None and (
        options.dump_env_ids is None or env_id in options.dump_env_ids
    ):
        arguments["logdir"] = os.path.join(options.logdir, f"env_{env_id}")
    else:
        arguments.update(
            logdir="", write_full_episode_dumps=False, write_goal_dumps=False, write_video=False
        )
    env = engine.create_environment(scenario, **arguments)
    return FootballGame(env, f"football:{scenario}", raw_in_info=options.raw_in_info)


def _left_players(engine: Any, scenario: str, options: FootballOptions) -> int:
    """How many left players the agents control. By default, all that they can but the keeper."""
    teams = engine.config.Config({"level": scenario}).ScenarioConfig()
    left = options.number_of_left_players_agent_controls
    if left is None:
        outfield = sum(p.controllable and int(p.role) != _GOALKEEPER for p in teams.left_team)
        left = teams.controllable_left_players if teams.control_all_players else max(1, outfield)
    for side, wanted, most in (
        ("left", left, teams.controllable_left_players),
        ("right", options.number_of_right_players_agent_controls, teams.controllable_right_players),
    ):
        if wanted > most:
            raise ConfigError(
                f"football:{scenario} has {most} {side} players to control, not {wanted}; "
                f"lower number_of_{side}_players_agent_controls"
            )
    return int(left)

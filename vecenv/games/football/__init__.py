"""Google Research Football: recognises its envs, as objects or by name."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from vecenv.errors import ConfigError, MissingPackageError, pip_install, require
from vecenv.games.common.introspection import has_methods, takes, takes_any
from vecenv.games.common.naming import WithOptions, suggest
from vecenv.games.common.options import parse_options
from vecenv.games.football.game import FootballGame, action_counts
from vecenv.games.football.observations import VECTOR_SIZE
from vecenv.games.football.options import FootballOptions
from vecenv.spec.game import Game
from vecenv.spec.wrappers import layers
from vecenv.supervisor.env_context import current_env_id

_REMEDY = "build gfootball==2.10.2 with the commands in vecenv's docs/games/football.md"
_GOALKEEPER = 0
_DEFAULT_ACTION_COUNT = 19
_VECTOR_SHAPES = ((VECTOR_SIZE,), (4 * VECTOR_SIZE,))  # plain and stacked
_MINIMAP_SIZE = (72, 96)


def adapt(env: Any) -> Game | None:
    if not has_methods(env, "reset", "step") or hasattr(env, "possible_agents"):
        return None
    counts = action_counts(env)
    if not counts or _resets_as_gymnasium(env):
        return None
    if _shows_players(getattr(env, "unwrapped", env), counts):
        return FootballGame(env)
    old_style = not takes(env.reset, "seed") and set(counts) == {_DEFAULT_ACTION_COUNT}
    return FootballGame(env) if old_style and _may_wrap_football(env, counts) else None


def _resets_as_gymnasium(env: Any) -> bool:
    """Such an env also steps to five values, so it is not played as Football whatever it wraps."""
    if takes(env.reset, "options"):
        return True
    return isinstance(env, gymnasium.Env) and (takes(env.reset, "seed") or takes_any(env.reset))


def _may_wrap_football(env: Any, counts: Sequence[int]) -> bool:
    """Whether more than its number of actions suggests that `env` is a wrapper around Football."""
    # A wrapper can hide the real game entirely, but not the import of its package.
    if "gfootball" in sys.modules or _shows_players(layers(env)[-1], counts):
        return True
    if (space := getattr(env, "observation_space", None)) is None:  # raw observations have none
        return True
    shape = tuple(getattr(space, "shape", None) or ())
    if len(counts) > 1:
        return shape[:1] == (len(counts),)
    return shape in _VECTOR_SHAPES or shape[:2] == _MINIMAP_SIZE


def _shows_players(core: Any, counts: Sequence[int]) -> bool:
    """Whether its `observation()` gives a dict for each player. Other envs have the method too."""
    if not has_methods(core, "observation"):
        return False
    try:
        return all(isinstance(seen, Mapping) for seen in core.observation())
    except Exception:  # it needs a reset first
        return min(counts) >= _DEFAULT_ACTION_COUNT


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

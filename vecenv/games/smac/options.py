"""The options of `smac:`, `smacv2:` and `smaclite:` games, under the clients' own names."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vecenv.errors import ConfigError
from vecenv.games.common.options import check_positive

# SMAClite has no time limit, so a map gets that of SMAC's map of the same name.
SMACLITE_LIMITS = {
    "10m_vs_11m": 150,
    "27m_vs_30m": 180,
    "2c_vs_64zg": 400,
    "2s3z": 120,
    "2s_vs_1sc": 300,
    "3s5z": 150,
    "3s5z_vs_3s6z": 170,
    "3s_vs_5z": 250,
    "MMM": 150,
    "MMM2": 180,
    "bane_vs_bane": 200,
    "corridor": 400,
}

_DIFFICULTIES = tuple("123456789A")
# The client wants text, but `--set difficulty=7` and a YAML file give a number.
_TEXTS = ("difficulty", "replay_prefix")

# The SMACv2 benchmark's unit types, the rare one last, and those that cannot make up a team alone.
_RACES = {
    "10gen_terran": (["marine", "marauder", "medivac"], ["medivac"]),
    "10gen_zerg": (["zergling", "hydralisk", "baneling"], ["baneling"]),
    "10gen_protoss": (["stalker", "zealot", "colossus"], []),
}


@dataclass(frozen=True)
class SmacOptions:
    """`None` leaves an option to the client."""

    step_mul: int | None = None
    move_amount: float | None = None
    difficulty: str | int | None = None
    game_version: str | None = None
    continuing_episode: bool | None = None
    obs_all_health: bool | None = None
    obs_own_health: bool | None = None
    obs_last_action: bool | None = None
    obs_pathing_grid: bool | None = None
    obs_terrain_height: bool | None = None
    obs_instead_of_state: bool | None = None
    obs_timestep_number: bool | None = None
    state_last_action: bool | None = None
    state_timestep_number: bool | None = None
    reward_sparse: bool | None = None
    reward_only_positive: bool | None = None
    reward_death_value: float | None = None
    reward_win: float | None = None
    reward_defeat: float | None = None
    reward_negative_scale: float | None = None
    reward_scale: bool | None = None
    reward_scale_rate: float | None = None
    replay_dir: str | os.PathLike[str] | None = None
    replay_prefix: str | int | None = None
    window_size_x: int | None = None
    window_size_y: int | None = None
    heuristic_ai: bool | None = None
    heuristic_rest: bool | None = None
    debug: bool | None = None

    def __post_init__(self) -> None:
        check_positive(self, "step_mul", "move_amount", "reward_scale_rate")
        if self.difficulty is not None and str(self.difficulty) not in _DIFFICULTIES:
            raise ConfigError(f"option difficulty must be 1 to 9 or 'A', not {self.difficulty!r}")

    def client_arguments(self, map_name: str) -> dict[str, Any]:
        given = {key: value for key, value in vars(self).items() if value is not None}
        texts = {key: str(given[key]) for key in _TEXTS if key in given}
        return {"map_name": map_name, **given, **texts}


@dataclass(frozen=True)
class SmacV2Options(SmacOptions):
    """Without a `capability_config`, teams and positions are drawn as in the benchmark."""

    n_units: int | None = None
    n_enemies: int | None = None
    capability_config: Mapping[str, Any] | None = None
    obs_own_pos: bool = True
    use_unit_ranges: bool = True
    obs_starcraft: bool | None = None
    conic_fov: bool | None = None
    num_fov_actions: int | None = None
    min_attack_range: float | None = None
    kill_unit_step_mul: int | None = None
    fully_observable: bool | None = None
    prob_obs_enemy: float | None = None
    action_mask: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self, "n_units", "n_enemies")

    def client_arguments(self, map_name: str) -> dict[str, Any]:
        arguments = super().client_arguments(map_name)
        if self.capability_config is None:
            config = _benchmark_config(map_name)
        else:
            config = copy.deepcopy(dict(self.capability_config))
        config["n_units"] = arguments.pop("n_units", config.get("n_units", 5))
        config["n_enemies"] = arguments.pop("n_enemies", config.get("n_enemies", config["n_units"]))
        return {**arguments, "capability_config": config}


@dataclass(frozen=True)
class SmacLiteOptions:
    """The `game_kwargs` of a SMAClite game."""

    map_file: str | os.PathLike[str] | None = None
    episode_limit: int | None = None
    use_cpp_rvo2: bool = False

    def __post_init__(self) -> None:
        check_positive(self, "episode_limit")


def _benchmark_config(map_name: str) -> dict[str, Any]:
    if map_name not in _RACES:
        raise ConfigError(
            f"smacv2:{map_name} needs a capability_config; only {', '.join(_RACES)} have a default"
        )
    unit_types, never_alone = _RACES[map_name]
    teams = {"unit_types": list(unit_types), "weights": [0.45, 0.45, 0.1], "observe": True}
    if never_alone:
        teams["exception_unit_types"] = list(never_alone)
    return {
        "team_gen": {"dist_type": "weighted_teams", **teams},
        "start_positions": {
            "dist_type": "surrounded_and_reflect",
            "p": 0.5,
            "map_x": 32,
            "map_y": 32,
        },
    }

"""`jaxmarl:` names: SMAX, also by map, and JaxMARL's MPE, Overcooked and Hanabi."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vecenv.arguments import without_configs
from vecenv.errors import ConfigError
from vecenv.games.common.naming import Factory, suggest
from vecenv.games.jax.launch import factory

MAPS = (
    *("3m", "8m", "25m", "2s3z", "3s5z", "5m_vs_6m", "10m_vs_11m", "27m_vs_30m", "3s5z_vs_3s6z"),
    *("3s_vs_5z", "6h_vs_8z", "smacv2_5_units", "smacv2_10_units", "smacv2_20_units"),
)
# JaxMARL's ids, with the names of their classes.
_CLASSES = {
    "HeuristicEnemySMAX": "HeuristicEnemySMAX",
    "SMAX": "SMAX",
    "MPE_simple_v3": "SimpleMPE",
    "MPE_simple_adversary_v3": "SimpleAdversaryMPE",
    "MPE_simple_crypto_v3": "SimpleCryptoMPE",
    "MPE_simple_push_v3": "SimplePushMPE",
    "MPE_simple_reference_v3": "SimpleReferenceMPE",
    "MPE_simple_speaker_listener_v4": "SimpleSpeakerListenerMPE",
    "MPE_simple_spread_v3": "SimpleSpreadMPE",
    "MPE_simple_tag_v3": "SimpleTagMPE",
    "MPE_simple_world_comm_v3": "SimpleWorldCommMPE",
    "MPE_simple_facmac_v1": "SimpleFacmacMPE",
    "MPE_simple_facmac_3a_v1": "SimpleFacmacMPE3a",
    "MPE_simple_facmac_6a_v1": "SimpleFacmacMPE6a",
    "MPE_simple_facmac_9a_v1": "SimpleFacmacMPE9a",
    "overcooked": "Overcooked",
    "overcooked_v2": "OvercookedV2",
    "hanabi": "Hanabi",
}
GAMES = (*MAPS, *_CLASSES)

# Why some games cannot be played, by how their ids begin.
_REFUSED = {
    ("LearnedPolicyEnemySMAX",): "it needs a Flax policy; play both teams in jaxmarl:SMAX",
    ("ant_", "halfcheetah_", "hopper_", "humanoid_", "walker2d_"): (
        "Brax resets it within a step, which loses the last observation"
    ),
    ("coin_game", "storm", "switch_riddle", "jaxnav", "JaxRobotarium_"): (
        "JaxMARL flags a time limit like any other end, and vecenv cannot tell them apart there"
    ),
}


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    name, options = f"jaxmarl:{game_id}", without_configs(dict(kwargs))
    for beginnings, reason in _REFUSED.items():
        if game_id.startswith(beginnings):
            raise ConfigError(f"{name} is not supported: {reason}")
    if game_id not in GAMES:
        raise ConfigError(f"unknown game {name!r}. {suggest(game_id, GAMES)}")
    if game_id in MAPS:
        if "scenario" in options:
            raise ConfigError(f"{name} names its map; drop the option scenario")
        game_id, options["scenario"] = "HeuristicEnemySMAX", game_id
    device = options.pop("device", None)
    return factory("jaxmarl", device, name, _CLASSES[game_id], options)

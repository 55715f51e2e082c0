"""`pgx:` names: Pgx's board and card games, and its MinAtar."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vecenv.errors import ConfigError
from vecenv.games.common.naming import Factory, suggest
from vecenv.games.jax.launch import factory

GAMES = (
    *("2048", "animal_shogi", "backgammon", "chess", "connect_four", "gardner_chess", "go_9x9"),
    *("go_19x19", "hex", "kuhn_poker", "leduc_holdem", "othello", "shogi", "sparrow_mahjong"),
    *("tic_tac_toe", "minatar-asterix", "minatar-breakout", "minatar-freeway"),
    *("minatar-seaquest", "minatar-space_invaders"),
)


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    if game_id == "bridge_bidding":
        raise ConfigError("pgx:bridge_bidding needs a table of solved deals, which Pgx lacks")
    if game_id not in GAMES:
        raise ConfigError(f"unknown game 'pgx:{game_id}'. {suggest(game_id, GAMES)}")
    if unknown := [key for key in kwargs if key != "device"]:
        raise ConfigError(f"pgx:{game_id} has no option {unknown[0]!r}; its only one is device")
    return factory("pgx", kwargs.get("device"), game_id)

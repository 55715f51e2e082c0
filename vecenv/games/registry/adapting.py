"""Gives an env the adapter of its interface, after a reset if it declares too little before one."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import Space

from vecenv.errors import ConfigError, FailureCode
from vecenv.games.common.foreign_game import ForeignGame
from vecenv.games.common.introspection import has_methods
from vecenv.games.common.probing import EarlyResetError, probing
from vecenv.games.registry.interfaces import INTERFACES, Interface, recognise
from vecenv.spec.game import Game, GameSpec, Timestep
from vecenv.spec.spaces import leaves

_REMEDY = (
    "Have the factory return a game that declares its agents and spaces in one of the ways that "
    "docs/games/overview.md lists, or a vecenv.Game"
)


def adapt(env: Any) -> Game:
    """Raises a `ConfigError` with the code `PROBE` if the env cannot be made a game."""
    interface = None
    try:
        interface = _interface_of(env)
        game = _adapted(env, interface)
        if not (interface.may_be_late and _has_placeholders(game.spec)):
            return game
        doubt = "its spaces were empty"
    except EarlyResetError:
        raise
    except ConfigError as error:
        if not has_methods(env, "reset", "step") or (interface and not interface.may_be_late):
            raise
        doubt = str(error) if interface else "it had no interface that vecenv knows"
    early = _Unknown(env)
    early.reset_early(f"since some games declare more after a reset. Until then, {doubt}")
    game = _adapted(env, interface := _interface_of(env))
    if isinstance(game, ForeignGame) and not interface.plays:
        game.take_early_reset(early)
    return game


def _has_placeholders(spec: GameSpec) -> bool:
    """Whether all observation spaces, or all action spaces, say nothing yet."""
    return any(
        all(type(leaf.space) is Space or 0 in leaf.shape for one in each for leaf in leaves(one))
        for each in (spec.observation_spaces, spec.action_spaces)
    )


def _interface_of(env: Any) -> Interface:
    with probing(f"tell which interface {_name(env)} has", _REMEDY):
        interface = recognise(env)
    if interface is None:
        libraries = ", ".join(dict.fromkeys(each.library for each in INTERFACES))
        raise ConfigError(
            f"the factory returned a {_name(env)}, which is no game that vecenv knows. Return a "
            f"vecenv.Game, or an env with the spaces and methods of one of these: {libraries}",
            code=FailureCode.PROBE,
        )
    return interface


def _adapted(env: Any, interface: Interface) -> Game:
    module, _, name = interface.adapter.partition(":")
    adapter = getattr(importlib.import_module(f"vecenv.games.{module}"), name)
    with probing(f"read {_name(env)} as a game of {interface.library}", _REMEDY):
        game: Game = adapter(env)
    return game


def _name(env: Any) -> str:
    return type(env).__name__


class _Unknown(ForeignGame):
    """An env that can be reset, but not yet played."""

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        raise NotImplementedError

    def step(self, actions: Sequence[Any]) -> Timestep:
        raise NotImplementedError

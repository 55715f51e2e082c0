"""What each env's game has declared, and the one spec that the table is laid out for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vecenv.spec.game import GameSpec
from vecenv.spec.groups import check_alike
from vecenv.spec.padding import JoinedSpec, as_joined
from vecenv.table.bounds import ActionBounds, same_bounds
from vecenv.table.layout import Layout
from vecenv.worker.commands import Built

# Makes one spec of all the envs', or refuses them.
Join = Callable[[list[GameSpec]], GameSpec]


class Specs:
    """All but `built` are set by `lay_out`.

    Attributes:
        built: What each env's latest game has answered to its `Start`.
        game: The spec of the table.
        own: Each env's own spec if they are padded to one another, and otherwise empty.
        unlike: By env, the specs whose bounds are not those of `game`.
    """

    def __init__(self, count: int) -> None:
        self.built: list[Any] = [None] * count
        self.game: Any = None
        self.own: list[GameSpec] = []

    def lay_out(self, join: Join, make_layout: Callable[[GameSpec], Layout]) -> Layout:
        specs = [built.spec for built in self.built]
        self.game = game = join(specs)
        layout = make_layout(game)
        if isinstance(game, JoinedSpec):
            self.own, specs = specs, [as_joined(spec, game) for spec in specs]
        self.bounds = ActionBounds(layout)
        for env, spec in enumerate(specs):
            self.bounds.declare(env, spec)
        self.unlike = {env: spec for env, spec in enumerate(specs) if not same_bounds(spec, game)}
        return layout

    def declare(self, env: int, built: Built) -> None:
        """Raises `ConfigError` if the game cannot take the place of the env's first one."""
        if self.game is not None:
            check_alike(env, built.spec, self.own[env] if self.own else self.game)
            self.bounds.declare(env, as_joined(built.spec, self.game) if self.own else built.spec)
        self.built[env] = built

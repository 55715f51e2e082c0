"""A particle scenario as a batched game."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from gymnasium import Space, spaces

from vecenv.arguments import require_int
from vecenv.games.built_in.game import BuiltInGame
from vecenv.games.common.drawing import Sketch
from vecenv.games.mpe.world import Body, World, Worlds
from vecenv.spec.game import BatchArrays, GameSpec

_PICTURE_SIDE = 400


class ParticleGame(BuiltInGame):
    _live_settings: ClassVar = {"max_cycles": require_int}
    _instances: Worlds

    def __init__(self, name: str, world: World, max_cycles: int, continuous: bool) -> None:
        self.max_cycles = max_cycles
        self._world, self._continuous = world, continuous
        agents = world.bodies[: world.agents]
        widths = [len(world.terms(agent)) for agent in range(world.agents)]
        boxes = {width: _floats(width) for width in widths}
        self.spec = GameSpec(
            [agent.name for agent in agents],
            [boxes[width] for width in widths],
            [self._action_space(agent) for agent in range(world.agents)],
            _floats(sum(widths)),
            max_cycles,
            name=name,
            truncates_itself=True,
        )

    def _action_space(self, agent: int) -> Space[Any]:
        if self._continuous:
            return spaces.Box(0, 1, (self._world.shares(agent),))
        return spaces.Discrete(self._world.choices(agent))

    def attach(self, out: BatchArrays) -> None:
        self._instances = Worlds(self._world, self._continuous, out)

    def step(self, rows: np.ndarray, actions: Any) -> None:
        arrays = list(actions.values()) if isinstance(actions, dict) else [actions]
        if self._continuous:
            arrays = [array.clip(0, 1) for array in arrays]
        self._play(rows, arrays, self.max_cycles)

    def render(self, row: int) -> np.ndarray:
        """From above, zoomed out as far as it takes to show all. Goals have a ring."""
        world, half = self._world, _PICTURE_SIDE / 2
        self._instances.select(row)
        places = self._instances.rows.array[row, world.places_at : world.speeds_at].reshape(-1, 2)
        scale = half / (max(1.0, np.abs(places).max()) + 0.2)
        centres = [(half + scale * x, half - scale * y) for x, y in places.tolist()]
        sketch = Sketch(_PICTURE_SIDE, _PICTURE_SIDE, (250, 250, 250))
        for centre, body in sorted(zip(centres, world.bodies, strict=True), key=_largest_first):
            sketch.disc(centre, scale * body.size, body.colour)
        for goal in world.marked():
            radius = scale * world.bodies[goal].size
            sketch.disc(centres[goal], radius + 6, (235, 175, 40), hole=radius + 3)
        return sketch.pixels


def _floats(width: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (width,), np.float32)


def _largest_first(placed: tuple[Any, Body]) -> float:
    return -placed[1].size

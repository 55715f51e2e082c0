# cython: cdivision=True
"""The physics that all particle games share, and the loop that plays a batch of their worlds.

A world is one row of numbers; `World` says what stands where. The arithmetic keeps mpe2's order of
operations, because collisions amplify a difference in the last bit until it shows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.games.built_in.instances import Instances
from vecenv.games.built_in.luck import Luck
from vecenv.games.mpe.maths import exp, log1p, sqrt
from vecenv.table.field import Field

_MOVES = 5  # stay, left, right, down, up
ZERO, ONE = 0, 2  # places in a row, which always begins with 0, 0, 1

_STEP_S, _KEPT_SPEED = 0.1, 0.75
_STIFFNESS, _SOFTNESS = 100.0, 0.001
_OUT_OF_REACH = 0.06  # across a wider gap, the contact force is below 1e-27


class Body(NamedTuple):
    """An agent or a landmark. `spread` bounds the place where an episode puts it."""

    name: str
    size: float = 0.05
    colour: tuple[int, int, int] = (70, 70, 70)
    collides: bool = False
    moves: bool = False
    speaks: bool = False
    thrust: float = 5.0
    top_speed: float = np.inf
    spread: float = 1.0


# One number of an observation: (row[first] - row[second]) * row[third].
Term = tuple[int, int, int]


class World:
    """Subclasses are the scenarios: they override `terms`, `score`, and perhaps more.

    Args:
        words: The length of a message.
        notes: How many further numbers the scenario keeps in a row, from `notes_at` on.

    Attributes:
        row: The world that is being played.
        placed: The bodies in the order in which an episode places them. The last place counts.
    """

    row: Any

    def __init__(
        self, agents: Sequence[Body], landmarks: Sequence[Body], words: int = 0, notes: int = 0
    ) -> None:
        self.bodies = bodies = [*agents, *landmarks]
        self.agents, self.count, self.words = len(agents), len(bodies), words
        self.placed = list(range(self.count))
        self.places_at = 3
        self.speeds_at = self.places_at + 2 * self.count
        self.messages_at = self.speeds_at + 2 * self.agents
        self.notes_at = self.messages_at + words * self.agents
        self.width = self.notes_at + notes
        traits = [(b.size, b.thrust, b.top_speed, b.moves, b.speaks) for b in bodies]
        self._traits = Field(np.array(traits, float).T.copy())
        self.sizes, self._thrusts = self._traits.doubles_at(0), self._traits.doubles_at(1)
        self._top_speeds, self._moves = self._traits.doubles_at(2), self._traits.doubles_at(3)
        self._speaks = self._traits.doubles_at(4)
        solid = [index for index, body in enumerate(bodies) if body.collides]
        pairs = [(a, b) for a in solid for b in solid if a < b and a < self.agents]
        self._pair_field, self._pair_count = Field(np.array([pairs or [(0, 0)]])), len(pairs)
        self._force_field = Field(np.zeros((1, 2 * self.count)))
        self._forces = self._force_field.doubles_at(0)
        self._rounded = Field(np.zeros((1, 2), np.float32))

    # What a scenario supplies.

    def terms(self, agent: int) -> list[Term]:
        """The agent's observation."""
        raise NotImplementedError

    def score(self, rewards: Any) -> None:
        """Write each agent's reward for the world as it is."""
        raise NotImplementedError

    def choose_goals(self, luck: Luck) -> None:
        """At a reset, before the bodies are placed."""

    def take_notes(self) -> None:
        """After a reset or a step, before it is observed and scored."""

    def marked(self) -> list[int]:
        """The bodies that are someone's goal, for a picture."""
        return []

    def shares(self, agent: int) -> int:
        """The length of the agent's continuous action."""
        return _MOVES * self.bodies[agent].moves + self.words * self.bodies[agent].speaks

    def choices(self, agent: int) -> int:
        """The number of the agent's discrete actions."""
        body = self.bodies[agent]
        return (_MOVES if body.moves else 1) * (self.words if body.speaks else 1)

    def distance_squared(self, a: int, b: int) -> float:
        row, at = self.row, self.places_at
        x, y = row[at + 2 * a] - row[at + 2 * b], row[at + 2 * a + 1] - row[at + 2 * b + 1]
        return x * x + y * y

    def distance(self, a: int, b: int) -> float:
        return sqrt(self.distance_squared(a, b))

    def touch(self, a: int, b: int) -> bool:
        contact, squared = self.sizes[a] + self.sizes[b], self.distance_squared(a, b)
        return squared < 2 * contact * contact and sqrt(squared) < contact  # few need the root

    def nearest(self, body: int, first: int, stop: int) -> float:
        """The distance to the nearest of the bodies in a range."""
        least = self.distance_squared(body, first)
        for other in range(first + 1, stop):
            least = min(least, self.distance_squared(body, other))
        return sqrt(least)

    # The physics.

    def _choose(self, agent: int, action: int) -> None:
        """Take a discrete action: a move, a word, or a move plus five times a word."""
        move = 0
        if self._moves[agent]:
            move, action = action % _MOVES, action // _MOVES
        self._forces[2 * agent] = ((move == 2) - (move == 1)) * self._thrusts[agent]
        self._forces[2 * agent + 1] = ((move == 4) - (move == 3)) * self._thrusts[agent]
        if self._speaks[agent]:
            for word in range(self.words):
                self.row[self.messages_at + agent * self.words + word] = word == action

    def _steer(self, agent: int, action: Any, at: int) -> None:
        """Take a continuous action, which starts at `at`: a share for each move, then a message."""
        push = self._rounded.floats_at(0)  # mpe2 subtracts in float32
        push[0] = push[1] = 0
        if self._moves[agent]:
            push[0], push[1] = action[at + 2] - action[at + 1], action[at + 4] - action[at + 3]
            at += _MOVES
        self._forces[2 * agent] = push[0] * self._thrusts[agent]
        self._forces[2 * agent + 1] = push[1] * self._thrusts[agent]
        if self._speaks[agent]:
            for word in range(self.words):
                self.row[self.messages_at + agent * self.words + word] = action[at + word]

    def _collide(self) -> None:
        row, at, forces = self.row, self.places_at, self._forces
        pairs = self._pair_field.longs_at(0)
        for pair in range(self._pair_count):
            a, b = pairs[2 * pair], pairs[2 * pair + 1]
            contact, squared = self.sizes[a] + self.sizes[b], self.distance_squared(a, b)
            # Bodies at the very same place have no direction to part in; mpe2 gives NaN.
            if squared > (contact + _OUT_OF_REACH) * (contact + _OUT_OF_REACH) or squared == 0:
                continue
            apart = sqrt(squared)
            overlap = -(apart - contact) / _SOFTNESS
            depth = (max(overlap, 0.0) + log1p(exp(-abs(overlap)))) * _SOFTNESS
            for axis in range(2):
                push = (
                    _STIFFNESS * (row[at + 2 * a + axis] - row[at + 2 * b + axis]) / apart * depth
                )
                forces[2 * a + axis] += push
                if b < self.agents:
                    forces[2 * b + axis] -= push

    def _move(self) -> None:
        row = self.row
        for agent in range(self.agents):
            if not self._moves[agent]:
                continue
            place, speed = self.places_at + 2 * agent, self.speeds_at + 2 * agent
            row[place] += row[speed] * _STEP_S
            row[place + 1] += row[speed + 1] * _STEP_S
            x = row[speed] * _KEPT_SPEED + self._forces[2 * agent] * _STEP_S
            y = row[speed + 1] * _KEPT_SPEED + self._forces[2 * agent + 1] * _STEP_S
            top = self._top_speeds[agent]
            if x * x + y * y > 0.99 * top * top and (length := sqrt(x * x + y * y)) > top:
                x, y = x / length * top, y / length * top
            row[speed], row[speed + 1] = x, y


def _paired(terms: list[Term]) -> tuple[list[Any], list[Any]]:
    """The terms that can be worked out along with the next, as x is with y; and the others.

    Each has its place appended.
    """
    pairs: list[Any] = []
    singles: list[Any] = []
    place = 0
    while place < len(terms):
        first, second, third = terms[place]
        partner = first + (first != ZERO), second + (second != ZERO), third
        is_pair = terms[place + 1 : place + 2] == [partner]
        (pairs if is_pair else singles).append((first, second, third, place))
        place += 2 if is_pair else 1
    return pairs, singles


class _Group:
    """Agents with equal spaces: their observations, and the length of a continuous action."""

    def __init__(
        self, indices: Sequence[int], obs: np.ndarray, state_at: Sequence[int], action_width: int
    ) -> None:
        self.size, self.obs_width = obs.shape[1:]
        self.obs = Field(obs)
        self._table = Field(np.array([indices, [state_at[agent] for agent in indices]], np.int64))
        self.indices, self.state_at = self._table.longs_at(0), self._table.longs_at(1)
        self.action_width = action_width


class Worlds(Instances):
    """The rows of one scenario. Continuous actions must be float32, and within [0, 1]."""

    def __init__(self, world: World, continuous: bool, out: Any) -> None:
        Instances.__init__(self, out)
        self.world = world
        self.rows = Field(np.zeros((len(out.rewards), world.width)))
        self.rows.array[:, ONE] = 1
        terms = [world.terms(agent) for agent in range(world.agents)]
        pairs, singles = _paired([term for own in terms for term in own])
        self._terms = Field(np.array([pairs + singles], np.int64))
        self._pair_count, self._term_count = len(pairs), len(pairs) + len(singles)
        self._state = Field(out.state)
        starts = np.cumsum([0, *map(len, terms)]).tolist()
        self._groups = [
            _Group(group.indices, group.obs, starts, world.shares(group.indices[0]) * continuous)
            for group in out.groups.values()
        ]
        self._obs_is_state = len(self._groups) == 1
        self._placed = Field(np.array([world.placed], np.int64))
        self._spreads = Field(np.array([[world.bodies[body].spread for body in world.placed]]))

    def select(self, row: int) -> None:
        self.world.row = self.rows.doubles_at(row)

    def begin(self, row: int, luck: Luck, is_fresh: bool) -> None:
        world, placed, spreads = self.world, self._placed.longs_at(0), self._spreads.doubles_at(0)
        world.row = self.rows.doubles_at(row)
        for place in range(world.speeds_at, world.width):
            world.row[place] = 0
        world.choose_goals(luck)
        for draw in range(2 * len(world.placed)):
            spread, body = spreads[draw // 2], placed[draw // 2]
            world.row[world.places_at + 2 * body + draw % 2] = -spread + 2 * spread * luck.uniform()
        self._observe(row)

    def step(self, rows: np.ndarray, actions: list[np.ndarray], limit: int) -> None:
        for place in range(len(self._groups)):
            group = self._groups[place]
            own = (group.action_width,) if group.action_width else ()
            if actions[place].shape != (len(rows), group.size, *own):
                raise ValueError("the actions have the wrong shape")
        Instances.step(self, rows, actions, limit)

    def play(self, row: int, position: int, at_limit: bool) -> None:
        world = self.world
        world.row = self.rows.doubles_at(row)
        for place in range(len(self._groups)):
            group, actions = self._groups[place], self.actions[place]
            for member in range(group.size):
                agent = group.indices[member]
                if group.action_width:
                    world._steer(agent, actions.floats_at(position), member * group.action_width)
                else:
                    world._choose(agent, actions.integer(position, member))
        world._collide()
        world._move()
        self._observe(row)
        world.score(self.rewards.doubles_at(row))
        self.flag(row, False, at_limit)

    def _observe(self, row: int) -> None:
        """The state is all observations end to end."""
        self.world.take_notes()
        numbers, terms, state = self.world.row, self._terms.longs_at(0), self._state.floats_at(row)
        for at in range(self._pair_count):
            first, second, third = terms[4 * at], terms[4 * at + 1], terms[4 * at + 2]
            x = (numbers[first] - numbers[second]) * numbers[third]
            y = (numbers[first + 1] - numbers[second + 1]) * numbers[third]
            place = terms[4 * at + 3]
            state[place], state[place + 1] = x, y
        for at in range(self._pair_count, self._term_count):
            first, second, third = terms[4 * at], terms[4 * at + 1], terms[4 * at + 2]
            state[terms[4 * at + 3]] = (numbers[first] - numbers[second]) * numbers[third]
        if self._obs_is_state:
            self._groups[0].obs.copy_row(row, self._state, row)
            return
        for group in self._groups:
            obs, width = group.obs.floats_at(row), group.obs_width
            for member in range(group.size):
                start = group.state_at[member]
                for place in range(width):
                    obs[member * width + place] = state[start + place]

# cython: cdivision=True
"""The nine particle games: who is in each, what they see, and what they earn."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from vecenv.games.built_in.luck import Luck
from vecenv.games.mpe.maths import exp
from vecenv.games.mpe.world import ONE, ZERO, Body, Term, World

_RED, _GREEN, _BLUE = (205, 80, 80), (80, 190, 90), (80, 100, 215)
_PRIMARIES = (_RED, _GREEN, _BLUE)


def _team(stem: str, count: int, **traits: Any) -> list[Body]:
    return [Body(f"{stem}_{index}", **traits) for index in range(count)]


# The parts of observations. `seen_at` is the place of a number that is 0 for what is hidden.


def _numbers(at: int, count: int, seen_at: int = ONE) -> list[Term]:
    return [(at + index, ZERO, seen_at) for index in range(count)]


def _speed(world: World, agent: int, seen_at: int = ONE) -> list[Term]:
    return _numbers(world.speeds_at + 2 * agent, 2, seen_at)


def _speed_and_place(world: World, agent: int) -> list[Term]:
    return _speed(world, agent) + _numbers(world.places_at + 2 * agent, 2)


def _message(world: World, agent: int) -> list[Term]:
    return _numbers(world.messages_at + world.words * agent, world.words)


def _way_to(world: World, agent: int, place_at: int, seen_at: int = ONE) -> list[Term]:
    return [(place_at + axis, world.places_at + 2 * agent + axis, seen_at) for axis in range(2)]


def _ways_to(world: World, agent: int, bodies: Iterable[int]) -> list[Term]:
    terms = []
    for body in bodies:
        terms += _way_to(world, agent, world.places_at + 2 * body)
    return terms


def _others(world: World, agent: int) -> list[int]:
    return [other for other in range(world.agents) if other != agent]


def _landmarks(world: World, agent: int) -> list[Term]:
    return _ways_to(world, agent, range(world.agents, world.count))


def _surroundings(world: World, agent: int) -> list[Term]:
    return _landmarks(world, agent) + _ways_to(world, agent, _others(world, agent))


def _draw_landmark(world: World, luck: Luck) -> int:
    return luck.below(world.count - world.agents)


def _note_colour(world: World, at: int, width: int, bright: int, high: float, low: float) -> None:
    """A colour with one bright channel."""
    for channel in range(width):
        world.row[world.notes_at + at + channel] = high if channel == bright else low


def _goal(world: World, note: int) -> int:
    """The body whose number among the landmarks is in that note."""
    return world.agents + int(world.row[world.notes_at + note])


def _note_place(world: World, at: int, body: int) -> None:
    for axis in range(2):
        world.row[world.notes_at + at + axis] = world.row[world.places_at + 2 * body + axis]


def _straying(world: World, agent: int) -> float:
    """What it costs prey to be near the edge of the map, or beyond it."""
    cost = 0.0
    for axis in range(2):
        out = abs(world.row[world.places_at + 2 * agent + axis])
        if out >= 0.9:
            cost += (out - 0.9) * 10 if out < 1 else min(exp(min(2 * out - 2, 3.0)), 10.0)
    return cost


def _touches(world: World, body: int, first: int, stop: int) -> int:
    """How many other bodies of a range it touches."""
    count = 0
    for other in range(first, stop):
        count += other != body and world.touch(body, other)
    return count


class Simple(World):
    """One agent makes for one landmark."""

    def __init__(self) -> None:
        World.__init__(self, _team("agent", 1, moves=True, colour=_BLUE), _team("landmark", 1))

    def terms(self, agent: int) -> list[Term]:
        return _speed(self, agent) + _landmarks(self, agent)

    def score(self, rewards: Any) -> None:
        rewards[0] = -self.distance_squared(0, 1)


class Spread(World):
    """Agents cover as many landmarks, without colliding."""

    def __init__(self, agents: int, local_ratio: float) -> None:
        team = _team("agent", agents, size=0.15, collides=True, moves=True, colour=_BLUE)
        World.__init__(self, team, _team("landmark", agents))
        self._local_ratio = local_ratio

    def terms(self, agent: int) -> list[Term]:
        silence = [(ZERO, ZERO, ONE)] * 2 * (self.agents - 1)  # the others' messages
        return _speed_and_place(self, agent) + _surroundings(self, agent) + silence

    def score(self, rewards: Any) -> None:
        shared = 0.0
        for landmark in range(self.agents, self.count):
            shared -= self.nearest(landmark, 0, self.agents)
        for agent in range(self.agents):
            own = -_touches(self, agent, 0, self.agents)
            rewards[agent] = shared * (1 - self._local_ratio) + own * self._local_ratio


class Adversary(World):
    """A team makes for a landmark, without showing an adversary which.

    Notes: the goal (1), and its place (2).
    """

    def __init__(self, agents: int) -> None:
        both = _team("adversary", 1, size=0.15, moves=True, colour=_RED)
        both += _team("agent", agents, size=0.15, moves=True, colour=_BLUE)
        World.__init__(self, both, _team("landmark", agents, size=0.08), notes=3)

    def terms(self, agent: int) -> list[Term]:
        goal = _way_to(self, agent, self.notes_at + 1) if agent else []
        return goal + _surroundings(self, agent)

    def choose_goals(self, luck: Luck) -> None:
        self.row[self.notes_at] = _draw_landmark(self, luck)

    def take_notes(self) -> None:
        _note_place(self, 1, _goal(self, 0))

    def marked(self) -> list[int]:
        return [_goal(self, 0)]

    def score(self, rewards: Any) -> None:
        goal = _goal(self, 0)
        theirs, ours = self.distance(0, goal), self.nearest(goal, 1, self.agents)
        rewards[0] = -theirs
        for agent in range(1, self.agents):
            rewards[agent] = theirs - ours


class Push(World):
    """An adversary keeps an agent from a landmark.

    Notes: the goal (1), its place (2), the agent's colour (3), and the landmarks' colours (6).
    """

    def __init__(self) -> None:
        both = _team("adversary", 1, collides=True, moves=True, colour=_RED)
        both += _team("agent", 1, collides=True, moves=True, colour=_BLUE)
        World.__init__(self, both, _team("landmark", 2), notes=12)

    def terms(self, agent: int) -> list[Term]:
        if agent == 0:
            return _speed(self, agent) + _surroundings(self, agent)
        at = self.notes_at
        own = _speed(self, agent) + _way_to(self, agent, at + 1) + _numbers(at + 3, 3)
        return own + _landmarks(self, agent) + _numbers(at + 6, 6) + _ways_to(self, agent, [0])

    def choose_goals(self, luck: Luck) -> None:
        self.row[self.notes_at] = goal = _draw_landmark(self, luck)
        _note_colour(self, 3, 3, goal + 1, 0.75, 0.25)
        for landmark in range(2):
            _note_colour(self, 6 + 3 * landmark, 3, landmark + 1, 0.9, 0.1)

    def take_notes(self) -> None:
        _note_place(self, 1, _goal(self, 0))

    def marked(self) -> list[int]:
        return [_goal(self, 0)]

    def score(self, rewards: Any) -> None:
        goal = _goal(self, 0)
        rewards[1] = -self.distance(1, goal)
        rewards[0] = -rewards[1] - self.distance(0, goal)


class Crypto(World):
    """Alice tells Bob a secret, under a key that Eve lacks.

    Notes: the secret (4), and the key (4).
    """

    def __init__(self) -> None:
        names = (("eve_0", _RED), ("bob_0", _GREEN), ("alice_0", _BLUE))
        agents = [Body(name, colour=colour, speaks=True) for name, colour in names]
        World.__init__(self, agents, _team("landmark", 2), words=4, notes=8)

    def terms(self, agent: int) -> list[Term]:
        secret, key = _numbers(self.notes_at, 4), _numbers(self.notes_at + 4, 4)
        return (_message(self, 2), key + _message(self, 2), secret + key)[agent]

    def choose_goals(self, luck: Luck) -> None:
        for note in range(2):
            _note_colour(self, 4 * note, 4, _draw_landmark(self, luck), 1.0, 0.0)

    def _error(self, agent: int) -> float:
        """Silence is no error."""
        error, spoke = 0.0, False
        for word in range(4):
            said = self.row[self.messages_at + 4 * agent + word]
            miss = said - self.row[self.notes_at + word]
            error, spoke = error + miss * miss, spoke or said != 0
        return error if spoke else 0.0

    def score(self, rewards: Any) -> None:
        rewards[0] = -self._error(0)
        rewards[1] = rewards[2] = self._error(0) - self._error(1)


def _coloured_landmarks(size: float) -> list[Body]:
    return [Body(f"landmark_{index}", size, colour) for index, colour in enumerate(_PRIMARIES)]


class Reference(World):
    """Each of two agents knows where the other should go, and must say so.

    Notes: for each agent, the other's goal (1) and its colour (3).
    """

    def __init__(self, local_ratio: float) -> None:
        team = _team("agent", 2, moves=True, speaks=True)
        World.__init__(self, team, _coloured_landmarks(0.05), words=10, notes=8)
        self._local_ratio = local_ratio

    def terms(self, agent: int) -> list[Term]:
        colour = _numbers(self.notes_at + 4 * agent + 1, 3)
        return _speed(self, agent) + _landmarks(self, agent) + colour + _message(self, 1 - agent)

    def choose_goals(self, luck: Luck) -> None:
        for agent in range(2):
            self.row[self.notes_at + 4 * agent] = goal = _draw_landmark(self, luck)
            _note_colour(self, 4 * agent + 1, 3, goal, 0.75, 0.25)

    def marked(self) -> list[int]:
        return [_goal(self, 0), _goal(self, 4)]

    def score(self, rewards: Any) -> None:
        for agent in range(2):
            rewards[agent] = -self.distance(1 - agent, _goal(self, 4 * agent))
        shared = (rewards[0] + rewards[1]) / 2
        for agent in range(2):
            rewards[agent] = shared * (1 - self._local_ratio) + rewards[agent] * self._local_ratio


class SpeakerListener(World):
    """A speaker who cannot move tells a listener where to go.

    Notes: the goal (1), and its colour (3).
    """

    def __init__(self) -> None:
        agents = [Body("speaker_0", 0.075, speaks=True), Body("listener_0", 0.075, moves=True)]
        World.__init__(self, agents, _coloured_landmarks(0.04), words=3, notes=4)

    def terms(self, agent: int) -> list[Term]:
        if agent == 0:
            return _numbers(self.notes_at + 1, 3)
        return _speed(self, agent) + _landmarks(self, agent) + _message(self, 0)

    def choose_goals(self, luck: Luck) -> None:
        self.row[self.notes_at] = goal = _draw_landmark(self, luck)
        _note_colour(self, 1, 3, goal, 0.65, 0.15)

    def marked(self) -> list[int]:
        return [_goal(self, 0)]

    def score(self, rewards: Any) -> None:
        rewards[0] = rewards[1] = -self.distance_squared(1, _goal(self, 0))


def _hunters(stem: str, count: int, speaks: bool = False) -> list[Body]:
    traits = {"collides": True, "moves": True, "thrust": 3.0, "top_speed": 1.0}
    return _team(stem, count, size=0.075, colour=_RED, speaks=speaks, **traits)


def _prey(count: int, size: float) -> list[Body]:
    traits = {"collides": True, "moves": True, "thrust": 4.0, "top_speed": 1.3}
    return _team("agent", count, size=size, colour=_GREEN, **traits)


def _obstacles(count: int) -> list[Body]:
    return _team("obstacle", count, size=0.2, collides=True, spread=0.9)


class Tag(World):
    """Slow hunters chase quick prey among obstacles."""

    def __init__(self, prey: int, hunters: int, obstacles: int) -> None:
        agents = _hunters("adversary", hunters) + _prey(prey, 0.05)
        World.__init__(self, agents, _obstacles(obstacles))
        self._hunters = hunters

    def terms(self, agent: int) -> list[Term]:
        terms = _speed_and_place(self, agent) + _surroundings(self, agent)
        for other in _others(self, agent):
            terms += _speed(self, other) if other >= self._hunters else []
        return terms

    def score(self, rewards: Any) -> None:
        catches = 0
        for agent in range(self._hunters, self.agents):
            caught = _touches(self, agent, 0, self._hunters)
            rewards[agent] = -10 * caught - _straying(self, agent)
            catches += caught
        for agent in range(self._hunters):
            rewards[agent] = 10 * catches


class WorldComm(World):
    """Tag with food, forests to hide in, and a lead hunter who sees all and can speak.

    Notes: for each agent and forest, 1 if it is inside and else -1; then for each pair of agents,
    1 if the first sees the second and else 0.
    """

    def __init__(self, prey: int, hunters: int, obstacles: int, food: int, forests: int) -> None:
        agents = _hunters("leadadversary", 1, speaks=True) + _hunters("adversary", hunters - 1)
        agents += _prey(prey, 0.045)
        landmarks = _obstacles(obstacles) + _team("food", food, size=0.03, colour=_BLUE, spread=0.9)
        landmarks += _team("forest", forests, size=0.3, colour=(170, 220, 170), spread=0.9)
        World.__init__(
            self, agents, landmarks, words=4, notes=len(agents) * (forests + len(agents))
        )
        self._hunters, self._forests = hunters, forests
        self._first_food, self._first_forest = self.agents + obstacles, self.count - forests
        self._sight_at = self.notes_at + self.agents * forests
        self.placed += range(self._first_food, self.count)  # mpe2 places these twice

    def terms(self, agent: int) -> list[Term]:
        ways, speeds = [], []
        for other in _others(self, agent):
            seen_at = self._sight_at + agent * self.agents + other
            ways += _way_to(self, agent, self.places_at + 2 * other, seen_at)
            speeds += _speed(self, other, seen_at) if other >= self._hunters else []
        forests = _numbers(self.notes_at + agent * self._forests, self._forests)
        rest = speeds + forests + _message(self, 0) if agent < self._hunters else forests + speeds
        return _speed_and_place(self, agent) + _landmarks(self, agent) + ways + rest

    def take_notes(self) -> None:
        for agent in range(self.agents):
            for forest in range(self._forests):
                inside = self.touch(agent, self._first_forest + forest)
                self.row[self.notes_at + agent * self._forests + forest] = 2 * inside - 1
        for agent in range(self.agents):
            for other in range(agent):
                sees = self._in_sight(agent, other)
                self.row[self._sight_at + agent * self.agents + other] = sees
                self.row[self._sight_at + other * self.agents + agent] = sees | (other == 0)

    def _in_sight(self, agent: int, other: int) -> bool:
        """They share a forest, or are both in the open. Branches here would be mispredicted."""
        together, hidden = False, False
        for forest in range(self._forests):
            first = self.row[self.notes_at + agent * self._forests + forest] > 0
            second = self.row[self.notes_at + other * self._forests + forest] > 0
            together |= first & second
            hidden |= first | second
        return together | (not hidden)

    def score(self, rewards: Any) -> None:
        catches, food, forests = 0, self._first_food, self._first_forest
        for agent in range(self._hunters, self.agents):
            caught, eaten = (
                _touches(self, agent, 0, self._hunters),
                _touches(self, agent, food, forests),
            )
            hunger = 0.05 * self.nearest(agent, food, forests)
            rewards[agent] = -5 * caught - 2 * _straying(self, agent) + 2 * eaten - hunger
            catches += caught
        for agent in range(self._hunters):
            rewards[agent] = 5 * catches - 0.1 * self.nearest(agent, self._hunters, self.agents)

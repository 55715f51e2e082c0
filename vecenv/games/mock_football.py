"""`mock:football`: three attackers against a defender and a keeper, with gfootball's interface."""

from __future__ import annotations

import random
from collections.abc import Sequence
from math import hypot, sqrt
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.errors import ActionError, ConfigError, NotSteppingError
from vecenv.games.football import observations
from vecenv.games.football.drawing import draw

__all__ = ["Football", "scripted_policy"]

_N_ACTIONS = 19
_IDLE, _LEFT, _TOP_LEFT, _TOP, _TOP_RIGHT, _RIGHT, _BOTTOM_RIGHT, _BOTTOM, _BOTTOM_LEFT = range(9)
_PASSES = (9, 10, 11)
_SHOT, _SPRINT, _RELEASE_DIRECTION, _RELEASE_SPRINT, _SLIDE, _DRIBBLE, _RELEASE_DRIBBLE = range(
    12, 19
)
_D = sqrt(0.5)
_HEADINGS = ((0, 0), (-1, 0), (-_D, -_D), (0, -1), (_D, -_D), (1, 0), (_D, _D), (0, 1), (-_D, _D))
_DURATION = 100
_REACH = 0.02


class _Body:
    """A player or the ball. `heading`, `sprinting` and `dribbling` are the sticky actions."""

    __slots__ = ("dribbling", "dx", "dy", "heading", "sprinting", "x", "y")

    def __init__(self, x: float, y: float) -> None:
        self.x, self.y = x, y
        self.dx = self.dy = 0.0
        self.heading = _IDLE
        self.sprinting = self.dribbling = False

    def distance(self, other: _Body) -> float:
        return hypot(other.x - self.x, other.y - self.y)

    def aim(self, x: float, y: float, speed: float) -> None:
        share = speed / max(speed, hypot(x - self.x, y - self.y))
        self.dx, self.dy = (x - self.x) * share, (y - self.y) * share

    def run(self) -> None:
        self.x = min(1.02, max(-1.02, self.x + self.dx))
        self.y = min(0.44, max(-0.44, self.y + self.dy))


class Football:
    """The mock `mock:football`, in which three attackers play against a defender and a goalkeeper.

    It follows gfootball's `academy_3_vs_1_with_keeper` and has gfootball's interface, except that
    `reset` also takes a seed. An episode ends with a goal, a lost ball or a ball out of play, or
    after 100 steps. The three passes are alike, and sliding does nothing.

    Args:
        number_of_left_players_agent_controls: The number of agents A, from 1 to 3. The other
            attackers stand still.
        representation: "simple115v2" gives observations as an (A, 115) array, or (115,) for one
            agent. "raw" gives what `observation` does.
        rewards: "scoring" gives 1 for a goal. "scoring,checkpoints" also rewards carrying the ball
            towards the goal.
        seed: Seeds the starting places, shots and tackles.

    Raises:
        ConfigError: An option has none of these values.
    """

    def __init__(
        self,
        *,
        number_of_left_players_agent_controls: int = 3,
        representation: str = "simple115v2",
        rewards: str = "scoring",
        seed: int | None = None,
    ) -> None:
        players = number_of_left_players_agent_controls
        for option, value, choices in (
            ("number_of_left_players_agent_controls", players, (1, 2, 3)),
            ("representation", representation, ("simple115v2", "raw")),
            ("rewards", rewards, ("scoring", "scoring,checkpoints")),
        ):
            if value not in choices:
                raise ConfigError(f"mock:football: {option} is one of {choices}, not {value!r}")
        self._players = int(players)
        self._raw = representation == "raw"
        self._shaped = rewards != "scoring"
        self._view: list[dict[str, Any]] | None = None
        several = players > 1
        self.action_space: spaces.Space[Any] = (
            spaces.MultiDiscrete([_N_ACTIONS] * players) if several else spaces.Discrete(_N_ACTIONS)
        )
        shape = (players, observations.VECTOR_SIZE) if several else (observations.VECTOR_SIZE,)
        self.observation_space = None if self._raw else spaces.Box(-np.inf, np.inf, shape)
        # gfootball can be observed before its first reset. That must not use up the seed's stream.
        self._random = random.Random(0)
        self._line_up()
        self._random = random.Random(None if seed is None else int(seed))
        self._over = True

    @property
    def unwrapped(self) -> Football:
        """The game itself, since it has no wrappers."""
        return self

    def reset(self, *, seed: int | None = None) -> Any:
        """Begin an episode and return its first observations. A `seed` seeds the game anew."""
        if seed is not None:
            self._random = random.Random(int(seed))
        self._line_up()
        self._over = False
        return self._represent()

    def step(self, action: Any) -> tuple[Any, Any, bool, dict[str, Any]]:
        """Play one step, with an action from 0 to 18 for each agent.

        Returns:
            The observations, the rewards as an (A,) array or as one number for one agent, whether
            the episode is over (also by its time limit), and an info whose `score_reward` is 1 for
            a goal.

        Raises:
            ActionError: The number of actions is wrong, or one is out of range.
            NotSteppingError: No episode is under way. Call `reset` first, and after each episode.
        """
        actions = self._checked(action)
        for player, chosen in zip(self._left[1:], actions, strict=False):
            self._obey(player, chosen)
        self._defend()
        for player in (*self._left[1:], *self._right):
            player.run()
        goal = self._move_ball()
        self._steps_left -= 1
        self._score += goal
        out = abs(self._ball.x) > 1 or abs(self._ball.y) > observations.PITCH_HALF_WIDTH
        self._over = out or self._owner in self._right or self._steps_left == 0
        rewards = np.full(self._players, goal, np.float32)
        if self._shaped:
            rewards += self._checkpoints(goal)
        reward = rewards if self._players > 1 else rewards[0]
        return self._represent(), reward, self._over, {"score_reward": goal}

    def observation(self) -> list[dict[str, Any]]:
        """Return gfootball's raw observation, a dict, for each agent.

        The dicts share their arrays with each other, and with other calls on the same step, so do
        not change them.
        """
        if self._view is None:
            ball, owner = self._ball, self._owner
            side = -1 if owner is None else int(owner in self._right)
            bodies = np.array([(p.x, p.y, p.dx, p.dy) for p in (*self._left, *self._right)])
            shared = {
                "left_team": bodies[:4, :2],
                "left_team_direction": bodies[:4, 2:],
                "right_team": bodies[4:, :2],
                "right_team_direction": bodies[4:, 2:],
                "ball": np.array([ball.x, ball.y, 0.0]),
                "ball_direction": np.array([ball.dx, ball.dy, 0.0]),
                "ball_owned_team": side,
                "ball_owned_player": (self._left, self._right)[side].index(owner) if owner else -1,
                "game_mode": 0,
                "score": [self._score, 0],
                "steps_left": self._steps_left,
            }
            self._view = [
                {**shared, "active": i, "sticky_actions": _sticky_actions(self._left[i])}
                for i in range(1, self._players + 1)
            ]
        return self._view

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """Return a (192, 432, 3) uint8 picture of the pitch from above, whatever the `mode`."""
        return draw(self.observation()[0])

    def close(self) -> None:
        """End the episode that is under way. There is nothing to release."""
        self._over = True

    def _line_up(self) -> None:
        def near(x: float, y: float) -> _Body:
            jitter = self._random.uniform
            return _Body(x + jitter(-0.02, 0.02), y + jitter(-0.02, 0.02))

        self._left = [_Body(-1.0, 0.0), near(0.5, 0.0), near(0.62, 0.18), near(0.62, -0.18)]
        self._right = [_Body(0.99, 0.0), near(0.78, 0.0)]
        self._owner: _Body | None = self._left[1]
        self._kicker: _Body | None = None
        self._ball = _Body(self._left[1].x, self._left[1].y)
        self._steps_left = _DURATION
        self._score = 0
        self._collected = [0] * self._players

    def _represent(self) -> Any:
        self._view = None
        if self._raw:
            return self.observation()
        rows = observations.vectors(self.observation())
        return rows if self._players > 1 else rows[0]

    def _checked(self, action: Any) -> Sequence[int]:
        if self._over:
            raise NotSteppingError("no episode is under way; call reset() first")
        actions: list[int] = np.ravel(action).tolist()
        if len(actions) != self._players or not all(a in range(_N_ACTIONS) for a in actions):
            raise ActionError(f"give {self._players} actions from 0 to 18, not {actions}")
        return [int(chosen) for chosen in actions]

    def _obey(self, player: _Body, action: int) -> None:
        if _LEFT <= action <= _BOTTOM_LEFT:
            player.heading = action
        elif action == _RELEASE_DIRECTION:
            player.heading = _IDLE
        elif action in (_SPRINT, _RELEASE_SPRINT):
            player.sprinting = action == _SPRINT
        elif action in (_DRIBBLE, _RELEASE_DRIBBLE):
            player.dribbling = action == _DRIBBLE
        elif player is self._owner and (action == _SHOT or action in _PASSES):
            self._kick(player, action)
        speed = (0.016 if player.sprinting else 0.011) * (0.7 if player.dribbling else 1.0)
        x, y = _HEADINGS[player.heading]
        player.dx, player.dy = x * speed, y * speed

    def _kick(self, player: _Body, action: int) -> None:
        self._owner, self._kicker = None, player
        if action == _SHOT:
            # For the corner that the keeper leaves open, less surely from afar.
            corner = -0.033 if self._right[0].y > 0 else 0.033
            spread = 0.6 * ((1 - player.x) ** 2 + player.y**2)
            self._ball.aim(1.0, corner + self._random.gauss(0, spread), 0.06)
            return
        x, y = _HEADINGS[player.heading or _RIGHT]
        mate = max(
            (mate for mate in self._left[1:] if mate is not player),
            key=lambda m: ((m.x - player.x) * x + (m.y - player.y) * y) / (m.distance(player) or 1),
        )
        steps = mate.distance(player) / 0.04
        self._ball.aim(mate.x + mate.dx * steps, mate.y + mate.dy * steps, 0.045)

    def _defend(self) -> None:
        keeper, defender = self._right
        keeper.aim(0.99, min(0.03, max(-0.03, self._ball.y)), 0.002)
        defender.aim(self._ball.x, self._ball.y, 0.008)

    def _move_ball(self) -> int:
        """Returns 1 for a goal."""
        ball, owner = self._ball, self._owner
        if owner is not None:
            ball.x, ball.y, ball.dx, ball.dy = owner.x, owner.y, owner.dx, owner.dy
            for opponent in self._right:
                chance = 0.2 if owner.dribbling else 0.4
                if opponent.distance(ball) < _REACH and self._random.random() < chance:
                    self._owner = opponent
            return int(
                self._owner is owner and ball.x > 1 and abs(ball.y) < observations.GOAL_HALF_WIDTH
            )
        slow = hypot(ball.dx, ball.dy) < 0.01
        takers = [p for p in (*self._right, *self._left) if slow or p is not self._kicker]
        for _ in range(3):  # in short hops, so that it cannot jump over a player
            ball.x += ball.dx / 3
            ball.y += ball.dy / 3
            if ball.x > 1:
                return int(abs(ball.y) < observations.GOAL_HALF_WIDTH)
            for player in takers:
                if player.distance(ball) < _REACH:
                    self._owner = player
                    return 0
        ball.dx *= 0.95
        ball.dy *= 0.95
        return 0

    def _checkpoints(self, goal: int) -> list[float]:
        """0.1 for each of ten rings around the goal that a player first enters with the ball."""
        distance = hypot(1 - self._ball.x, self._ball.y)
        rings = min(10, max(0, int((0.99 - distance) * 9 / 0.8) + 1))
        gains = []
        for i, had in enumerate(self._collected):
            has = 10 if goal else max(had, rings if self._left[i + 1] is self._owner else 0)
            self._collected[i] = has
            gains.append(0.1 * (has - had))
        return gains


def _sticky_actions(player: _Body) -> np.ndarray:
    held = bytearray(10)
    if player.heading:
        held[player.heading - 1] = 1
    held[8], held[9] = player.sprinting, player.dribbling
    return np.frombuffer(held, np.uint8)


def scripted_policy(batch: Any) -> np.ndarray:
    """Return (E, A) actions for a batch of `mock:football`, from its 115-number observations.

    Each agent sprints at the goal, goes round the defender, and shoots from close by.
    """
    obs = np.asarray(batch.obs)
    me = obs[..., 97:108].argmax(-1)[..., None]
    x, y, dx, dy = (np.take_along_axis(obs, 2 * me + i, -1)[..., 0] for i in (0, 1, 22, 23))
    ahead, beside = obs[..., 46] - x, obs[..., 47] - y
    speed = np.hypot(dx, dy)
    blocked = (ahead > 0) & (ahead < 0.14) & (np.abs(beside) < 0.07)
    return np.select(
        [
            (np.hypot(obs[..., 88] - x, obs[..., 89] - y) < _REACH) & (x > 0.85),
            (speed > 0) & (speed < 0.012),
            blocked,
            (ahead < 0) & (np.abs(y) > 0.04),
        ],
        [
            _SHOT,
            _SPRINT,
            np.where(beside > 0, _TOP_RIGHT, _BOTTOM_RIGHT),
            np.where(y > 0, _TOP_RIGHT, _BOTTOM_RIGHT),
        ],
        _RIGHT,
    )

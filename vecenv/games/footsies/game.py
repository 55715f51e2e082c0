"""One Footsies match as a `Game`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.games.common.deadline import Deadline
from vecenv.games.common.endpoints import Endpoints
from vecenv.games.common.options import refuse_reset_options
from vecenv.games.footsies.client import Client
from vecenv.games.footsies.controls import ACTIONS, Controller
from vecenv.games.footsies.drawing import draw
from vecenv.games.footsies.encoder import SIZE, Encoder
from vecenv.games.footsies.options import PlayOptions
from vecenv.spec.game import Game, GameSpec, Timestep
from vecenv.supervisor.env_context import time_limit

GUARD_REWARD = 0.3


class Footsies(Game):
    """Plays both fighters on one server. Closing it closes `endpoints`."""

    def __init__(self, name: str, options: PlayOptions, endpoints: Endpoints) -> None:
        vector = spaces.Box(-np.inf, np.inf, (SIZE,), np.float32)
        self.spec = GameSpec(
            agents=("p1", "p2"),
            observation_space=vector,
            action_space=spaces.Discrete(len(ACTIONS)),
            state_space=vector,
            max_episode_steps=options.max_t or max(1000, time_limit() or 0),
            family="duel",
            name=name,
        )
        self._options = options
        self._endpoints = endpoints
        self._state: Any = None
        self._client = Client(endpoints.addresses[0], options.call_timeout_s)
        # An attached game is meant to be up already, so a wrong address should not take minutes.
        limit = "call_timeout_s" if endpoints.supervisor is None else "launch_timeout_s"
        with endpoints.explaining(on_failure=self.close):
            self._client.start(Deadline(getattr(options, limit), limit))

    @property
    def game_state(self) -> dict[str, Any] | None:
        """The server's latest state, with the service's own field names."""
        return None if self._state is None else _plain(self._state)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        """The game has no randomness, so `seed` is unused."""
        refuse_reset_options(self.spec.name, options)
        skip = self._options.frame_skip
        self._controllers = [
            Controller(faces_right=side, frame_skip=skip) for side in (True, False)
        ]
        self._encoder = Encoder(int(self._options.observation_delay // skip))
        with self._endpoints.explaining():
            self._state = self._client.reset()
        obs, state = self._encoder.encode(self._state)
        return Timestep(obs=obs, state=state)

    def step(self, actions: Sequence[Any]) -> Timestep:
        bits = [pad.press(action) for pad, action in zip(self._controllers, actions, strict=True)]
        before = self._state
        with self._endpoints.explaining():
            self._state = self._client.step(bits[0], bits[1], self._options.frame_skip)
        p1, p2 = self._state.player1, self._state.player2
        result = int(p2.is_dead) - int(p1.is_dead)
        reward = float(result)
        if self._options.reward_guard_break:
            dealt = max(0, before.player2.guard_health - p2.guard_health)
            taken = max(0, before.player1.guard_health - p1.guard_health)
            reward += GUARD_REWARD * (dealt - taken)
        obs, state = self._encoder.encode(self._state)
        return Timestep(
            obs=obs,
            state=state,
            rewards=(reward, 0.0 - reward),
            terminated=p1.is_dead or p2.is_dead,
            # On every step, so that an episode cut short is a draw whatever the guard rewards were.
            info={"duel_result": result},
        )

    def render(self) -> Any:
        return None if self._state is None else draw(self._state)

    def close(self) -> None:
        self._client.close()
        self._endpoints.close()


def _plain(value: Any) -> Any:
    """A message as dicts and lists, since its class belongs to no module and cannot be pickled."""
    if hasattr(value, "DESCRIPTOR"):
        return {field.name: _plain(getattr(value, field.name)) for field in value.DESCRIPTOR.fields}
    return value if isinstance(value, int | float) else list(value)

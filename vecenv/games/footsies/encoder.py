"""Game states as 81 floats a player: the distance, oneself, and the opponent a moment ago."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from vecenv.errors import GameError
from vecenv.games.footsies.moves import MAX_GUARD, Move

PLAYER_SIZE = 40
SIZE = 1 + 2 * PLAYER_SIZE

_GUARDS = {
    guard: [guard == other for other in range(MAX_GUARD + 1)] for guard in range(MAX_GUARD + 1)
}
_MOVES = {move.value: [move is other for other in Move] for move in Move}


class Encoder:
    """Encodes the states of one episode, in order.

    Until `delay_steps` have passed, the opponent is shown as at the start.
    """

    def __init__(self, delay_steps: int) -> None:
        self._history: deque[np.ndarray] = deque(maxlen=delay_steps + 1)

    def encode(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        """The two observations (2, 81), and the first player's without the delay (81,)."""
        players = np.array([_player(state.player1), _player(state.player2)], np.float32)
        self._history.append(players)
        obs = np.empty((2, SIZE), np.float32)
        obs[:, 0] = abs(state.player1.player_position_x - state.player2.player_position_x) / 8
        obs[:, 1:-PLAYER_SIZE] = players
        obs[:, -PLAYER_SIZE:] = self._history[0][::-1]
        return obs, np.concatenate([obs[0, :-PLAYER_SIZE], players[1]])


def _player(player: Any) -> list[float]:
    if player.guard_health not in _GUARDS or player.current_action_id not in _MOVES:
        raise GameError(
            f"Footsies reported move {player.current_action_id} with guard {player.guard_health}, "
            f"but the encoding has the moves {list(_MOVES)} and guards {list(_GUARDS)}; "
            "use one of the builds in docs/games/footsies.md"
        )
    frame, length = player.current_action_frame, player.current_action_frame_count
    return [
        player.player_position_x / 4,
        player.velocity_x / 5,
        player.is_dead,
        player.vital_health,
        *_GUARDS[player.guard_health],
        *_MOVES[player.current_action_id],
        frame / 25,
        length / 25,
        (length - frame) / 25,
        player.is_action_end,
        player.is_always_cancelable,
        player.current_action_hit_count,
        player.current_hit_stun_frame / 10,
        player.is_in_hit_stun,
        player.sprite_shake_position,
        player.max_sprite_shake_frame / 10,
        player.is_face_right,
        player.current_frame_advantage / 10,
        player.would_next_forward_input_dash,
        player.would_next_backward_input_dash,
        min(player.special_attack_progress, 1.0),
    ]

"""A sketch of a game state. The service sends no pictures."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.games.footsies.moves import MAX_GUARD, Move

_WIDTH, _HEIGHT, _FLOOR = 320, 160, 140
_PIXELS_PER_UNIT = 30
_PLAYERS = ((80, 150, 240), (240, 110, 80))
_WHITE, _GOLD, _DIM = (240, 240, 240), (250, 210, 70), (64, 68, 82)
# A limb's height above the floor, its full length and its colour.
_LIMBS = {
    Move.ATTACK: (8, 42, None),
    Move.MOVING_ATTACK: (26, 32, None),
    Move.SPECIAL: (34, 46, _GOLD),
    Move.MOVING_SPECIAL: (50, 28, _GOLD),
}
_GUARDING = (Move.GUARD, Move.GUARD_STAND, Move.GUARD_CROUCH, Move.GUARD_PROXIMITY)


def draw(state: Any) -> np.ndarray:
    """An RGB picture with both fighters, and above each its guard points and charge."""
    picture = np.full((_HEIGHT, _WIDTH, 3), (28, 30, 40), np.uint8)
    picture[_FLOOR:] = _DIM
    for side, player in enumerate((state.player1, state.player2)):
        _draw_fighter(picture, player, _PLAYERS[side])
        gauges = picture[:, ::-1] if side else picture
        for point in range(MAX_GUARD):
            colour = _PLAYERS[side] if point < player.guard_health else _DIM
            gauges[10:20, 10 + 22 * point : 28 + 22 * point] = colour
        gauges[24:28, 10:72] = _DIM
        gauges[24:28, 10 : 10 + round(62 * min(player.special_attack_progress, 1))] = _GOLD
    return picture


def _draw_fighter(picture: np.ndarray, player: Any, colour: tuple[int, int, int]) -> None:
    centre = _WIDTH / 2 + player.player_position_x * _PIXELS_PER_UNIT + player.sprite_shake_position
    facing = 1 if player.is_face_right else -1
    move = player.current_action_id

    def box(back: float, front: float, low: int, high: int, fill: tuple[int, int, int]) -> None:
        left, right = sorted(max(0, round(centre + facing * edge)) for edge in (back, front))
        picture[_FLOOR - high : _FLOOR - low, left:right] = fill

    if player.is_dead:
        box(-30, 12, 0, 12, colour)
        box(-44, -32, 0, 12, colour)
        return
    body = _WHITE if move in (Move.DAMAGE, Move.GUARD_BREAK) else colour
    box(-9, -2, 0, 22, body)
    box(2, 9, 0, 22, body)
    box(-9, 9, 22, 52, body)
    box(-6, 7, 54, 67, colour)
    box(2, 5, 60, 63, _WHITE)
    if move in _GUARDING:
        box(11, 15, 14, 62, _WHITE)
    elif move in _LIMBS:
        height, length, fill = _LIMBS[move]
        progress = player.current_action_frame / max(1, player.current_action_frame_count)
        box(0, length * min(1, 5 * progress, 2 - 2 * progress), height, height + 7, fill or colour)

"""The mock's fighting game. It has Footsies' moves and rules, with frame data of its own.

Holding back guards. Any attack that connects takes a guard point, and with none left a guard
breaks. Only a special that lands unguarded kills. A special comes from holding attack for 60
frames and letting go, or from pressing attack again after an ordinary attack has connected.
"""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from vecenv.games.footsies.moves import ATTACK, CHARGE_FRAMES, LEFT, MAX_GUARD, RIGHT, Move

_FRAME_S = 1 / 60
_WALL_X = 4.6
_BODY_WIDTH = 0.7
_DASH_WINDOW = 8
_STUN_FRAMES = 8
_FIGHT, _KNOCK_OUT = 2, 3


class _Data(NamedTuple):
    frames: int
    speed: float = 0.0  # units a second, forward
    active: range = range(0)
    reach: float = 0.0  # between the fighters' centres
    guarded_as: Move = Move.GUARD


_MOVES = {
    Move.STAND: _Data(24),
    Move.FORWARD: _Data(24, 2.2),
    Move.BACKWARD: _Data(24, -1.8),
    Move.DASH_FORWARD: _Data(14, 4.5),
    Move.DASH_BACKWARD: _Data(18, -3.0),
    Move.ATTACK: _Data(22, 0.0, range(5, 8), 1.7, Move.GUARD_CROUCH),
    Move.MOVING_ATTACK: _Data(20, 0.0, range(4, 7), 1.35, Move.GUARD_STAND),
    Move.SPECIAL: _Data(44, 1.5, range(11, 16), 1.85),
    Move.MOVING_SPECIAL: _Data(54, 0.5, range(3, 9), 1.25),
    Move.DAMAGE: _Data(17, -1.0),
    Move.GUARD: _Data(15, -1.5),
    Move.GUARD_STAND: _Data(13, -1.5),
    Move.GUARD_CROUCH: _Data(13, -1.5),
    Move.GUARD_BREAK: _Data(36, -0.5),
    Move.GUARD_PROXIMITY: _Data(1),
    Move.DEAD: _Data(1),
    Move.WIN: _Data(1),
}
_FREE = (Move.STAND, Move.FORWARD, Move.BACKWARD, Move.GUARD_PROXIMITY)
_GUARDS = (Move.GUARD, Move.GUARD_STAND, Move.GUARD_CROUCH)
_SPECIALS = (Move.SPECIAL, Move.MOVING_SPECIAL)


class _Fighter:
    def __init__(self, facing: int) -> None:
        self.facing = facing
        self.forward, self.back = (RIGHT, LEFT) if facing > 0 else (LEFT, RIGHT)
        self.x = -2.0 * facing
        self.guard = MAX_GUARD
        self.inputs = deque([0] * _DASH_WINDOW, maxlen=_DASH_WINDOW)  # newest first
        self.charge = 0
        self.stun = 0
        self.begin(Move.STAND)

    def begin(self, move: Move) -> None:
        self.move, self.frame, self.hits = move, 0, 0
        self.follow_up: Move | None = None

    @property
    def velocity(self) -> float:
        return 0.0 if self.stun else _MOVES[self.move].speed * self.facing

    @property
    def busy_frames(self) -> int:
        return 0 if self.move in _FREE else self.stun + _MOVES[self.move].frames - self.frame

    def would_dash(self, direction: int) -> bool:
        """Whether pressing `direction` now would be the second of two quick taps."""
        return not self.inputs[0] & direction and any(bits & direction for bits in self.inputs)

    def threatens(self, other: _Fighter) -> bool:
        data = _MOVES[self.move]
        return self.frame < data.active.stop and abs(self.x - other.x) <= data.reach

    def strikes(self, other: _Fighter) -> bool:
        return self.frame in _MOVES[self.move].active and not self.hits and self.threatens(other)

    def advance(self, bits: int, threatened: bool) -> None:
        if bits & LEFT and bits & RIGHT:
            bits &= ATTACK
        wanted = self._wanted(bits, threatened)
        if self.hits and self.move not in _SPECIALS and _MOVES[wanted].active:
            self.follow_up = Move.SPECIAL
        self.inputs.appendleft(bits)
        self.charge = self.charge + 1 if bits & ATTACK else 0
        if self.stun:
            self.stun -= 1
            return
        self.frame += 1
        if self.follow_up is not None:
            self.begin(self.follow_up)
        elif self.frame >= _MOVES[self.move].frames or (self.move in _FREE and wanted != self.move):
            self.begin(wanted)
        self.x += self.velocity * _FRAME_S

    def _wanted(self, bits: int, threatened: bool) -> Move:
        moving = bits & (LEFT | RIGHT)
        if not bits & ATTACK and self.charge >= CHARGE_FRAMES:
            return Move.MOVING_SPECIAL if moving else Move.SPECIAL
        if bits & ATTACK and not self.charge:
            return Move.MOVING_ATTACK if moving else Move.ATTACK
        if bits & self.forward:
            return Move.DASH_FORWARD if self.would_dash(self.forward) else Move.FORWARD
        if bits & self.back and threatened:
            return Move.GUARD_PROXIMITY
        if bits & self.back:
            return Move.DASH_BACKWARD if self.would_dash(self.back) else Move.BACKWARD
        return Move.STAND

    def suffer(self, attack: Move) -> None:
        if self.move in (Move.BACKWARD, Move.GUARD_PROXIMITY, *_GUARDS):
            self.begin(_MOVES[attack].guarded_as if self.guard else Move.GUARD_BREAK)
        else:
            self.begin(Move.DEAD if attack in _SPECIALS else Move.DAMAGE)
        self.guard = max(0, self.guard - 1)

    def describe(self, other: _Fighter) -> dict[str, Any]:
        frames = _MOVES[self.move].frames
        shaking = bool(self.stun) and not self.hits
        return {
            "player_position_x": self.x,
            "velocity_x": self.velocity,
            "is_face_right": self.facing > 0,
            "is_dead": self.move is Move.DEAD,
            "vital_health": int(self.move is not Move.DEAD),
            "guard_health": self.guard,
            "current_action_id": self.move.value,
            "current_action_frame": self.frame,
            "current_action_frame_count": frames,
            "current_action_hit_count": self.hits,
            "is_action_end": self.frame >= frames - 1,
            "is_always_cancelable": self.move in _FREE,
            "current_hit_stun_frame": self.stun,
            "is_in_hit_stun": self.stun > 0,
            "sprite_shake_position": (-1) ** self.stun * (self.stun // 3) if shaking else 0,
            "max_sprite_shake_frame": _STUN_FRAMES,
            "input_buffer": list(self.inputs),
            "current_frame_advantage": other.busy_frames - self.busy_frames,
            "would_next_forward_input_dash": self.would_dash(self.forward),
            "would_next_backward_input_dash": self.would_dash(self.back),
            "special_attack_progress": self.charge / CHARGE_FRAMES,
        }


class Fight:
    """One round. Nothing in it is random, and it favours neither side."""

    def __init__(self) -> None:
        self._p1, self._p2 = _Fighter(1), _Fighter(-1)
        self._frames = 0
        self.over = False

    def advance(self, p1_bits: int, p2_bits: int) -> None:
        """Play one frame."""
        p1, p2 = self._p1, self._p2
        self._frames += 1
        threats = p2.threatens(p1), p1.threatens(p2)
        p1.advance(p1_bits, threats[0])
        p2.advance(p2_bits, threats[1])
        if (overlap := _BODY_WIDTH - (p2.x - p1.x)) > 0:
            p1.x, p2.x = p1.x - overlap / 2, p2.x + overlap / 2
        p1.x = min(max(p1.x, -_WALL_X), _WALL_X - _BODY_WIDTH)
        p2.x = max(min(p2.x, _WALL_X), _BODY_WIDTH - _WALL_X)

        # All blows are found before any lands, so that two on one frame trade.
        blows = [(a, a.move, b) for a, b in ((p1, p2), (p2, p1)) if a.strikes(b)]
        for attacker, _, _ in blows:
            attacker.hits += 1
        for attacker, attack, victim in blows:
            attacker.stun = victim.stun = _STUN_FRAMES
            victim.suffer(attack)
        self.over = Move.DEAD in (p1.move, p2.move)
        for fighter in (p1, p2):
            if self.over and fighter.move is not Move.DEAD:
                fighter.begin(Move.WIN)

    def describe(self) -> dict[str, Any]:
        """The fields of a `GameState`."""
        return {
            "player1": self._p1.describe(self._p2),
            "player2": self._p2.describe(self._p1),
            "round_state": _KNOCK_OUT if self.over else _FIGHT,
            "frame_count": self._frames,
        }

"""The game's gRPC service, which has no package name."""

from __future__ import annotations

from vecenv.core.protobuf import Field, Method, Schema

SERVICE = "FootsiesGameService"

SCHEMA = Schema(
    "footsies_service.proto",
    messages={
        "Empty": [],
        "BoolValue": [Field(1, "value", "bool")],
        "StepInput": [
            Field(1, "p1_action", "int64"),
            Field(2, "p2_action", "int64"),
            Field(3, "nFrames", "int64"),
        ],
        "PlayerState": [
            Field(1, "player_position_x", "float"),
            Field(2, "is_dead", "bool"),
            Field(3, "vital_health", "int64"),
            Field(4, "guard_health", "int64"),
            Field(5, "current_action_id", "int64"),
            Field(6, "current_action_frame", "int64"),
            Field(7, "current_action_frame_count", "int64"),
            Field(8, "is_action_end", "bool"),
            Field(9, "is_always_cancelable", "bool"),
            Field(10, "current_action_hit_count", "int64"),
            Field(11, "current_hit_stun_frame", "int64"),
            Field(12, "is_in_hit_stun", "bool"),
            Field(13, "sprite_shake_position", "int64"),
            Field(14, "max_sprite_shake_frame", "int64"),
            Field(15, "velocity_x", "float"),
            Field(16, "is_face_right", "bool"),
            Field(17, "input_buffer", "int64", repeated=True),
            Field(18, "current_frame_advantage", "int64"),
            Field(19, "would_next_forward_input_dash", "bool"),
            Field(20, "would_next_backward_input_dash", "bool"),
            Field(21, "special_attack_progress", "float"),
        ],
        "GameState": [
            Field(1, "player1", "PlayerState"),
            Field(2, "player2", "PlayerState"),
            Field(3, "round_state", "int64"),
            Field(4, "frame_count", "int64"),
        ],
        "EncodedGameState": [
            Field(1, "player1_encoding", "float", repeated=True),
            Field(2, "player2_encoding", "float", repeated=True),
        ],
    },
    services={
        SERVICE: [
            Method("StartGame", "Empty", "Empty"),
            Method("ResetGame", "Empty", "Empty"),
            Method("IsReady", "Empty", "BoolValue"),
            Method("StepNFrames", "StepInput", "GameState"),
            Method("GetState", "Empty", "GameState"),
            Method("GetEncodedState", "Empty", "EncodedGameState"),
        ]
    },
)

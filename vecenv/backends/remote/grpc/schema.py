"""The messages of vecenv/vecenv_v1.proto, which documents them. A test keeps the two equal."""

from __future__ import annotations

from vecenv.core.protobuf import Field, Method, Schema

SERVICE = "vecenv.v1.Runner"


def _fields(*declarations: str) -> list[Field]:
    """Numbered in order, so add only at the end. Each is "[repeated|oneof] type name"."""
    fields = []
    for number, declaration in enumerate(declarations, 1):
        *label, kind, name = declaration.split()
        oneof = "kind" if label == ["oneof"] else None
        fields.append(Field(number, name, kind, repeated=label == ["repeated"], oneof=oneof))
    return fields


_ENVS = "repeated uint32 env_ids"

SCHEMA = Schema(
    "vecenv_v1.proto",
    package="vecenv.v1",
    messages={
        "Request": _fields(
            "oneof Open open",
            "oneof Start start",
            "oneof Reset reset",
            "oneof Step step",
            "oneof Call call",
            "oneof Empty census",
            "oneof Empty close",
            "Pace pace",
        ),
        "Response": _fields(
            "oneof Opened opened",
            "oneof Answer answer",
            "oneof Value census",
            "oneof Empty heartbeat",
        ),
        "Empty": [],
        "Value": _fields("string json", "repeated bytes blobs"),
        "Open": _fields(
            "string game",
            "uint32 num_envs",
            "Value game_kwargs",
            "uint32 workers",
            "Value settings",
            "double heartbeat_s",
        ),
        "Opened": _fields("string version", "uint64 max_request_bytes", "uint64 max_json_bytes"),
        "Start": _fields(_ENVS, "repeated uint64 seeds", "Value attributes"),
        "Reset": _fields(
            _ENVS, "repeated uint64 seeds", "repeated uint32 unseeded", "Value options"
        ),
        "Step": _fields(_ENVS, "repeated bytes actions"),
        "Call": _fields(_ENVS, "Value requests"),
        "Layout": _fields(
            "repeated Column view", "repeated Column results", "repeated Column actions"
        ),
        "Column": _fields("string name", "string dtype", "repeated uint64 shape"),
        "Answer": _fields(
            _ENVS,
            "repeated Failure failures",
            "repeated Spec specs",
            "Layout layout",
            "repeated uint32 shown",
            "repeated bytes view",
            "repeated bytes results",
            "repeated bytes final",
            "repeated Episode episodes",
            "Value infos",
            "Value reset_infos",
            "Value values",
        ),
        "Spec": _fields(_ENVS, "Value spec"),
        "Episode": _fields(
            "uint32 env_id",
            "uint64 length",
            "repeated double returns",
            "string outcome",
            "repeated string figure_names",
            "repeated double figures",
        ),
        "Failure": _fields(
            "uint32 env_id",
            "string kind",
            "string phase",
            "string cause",
            "string detail",
            "bool blamed",
        ),
        "StatusRequest": [],
        "StatusReply": _fields("string json"),
    },
    enums={"Pace": ["WHOLE", "SOON", "AT_ONCE"]},
    services={
        "Runner": [
            Method("Play", "Request", "Response", streams_requests=True, streams_replies=True),
            Method("Status", "StatusRequest", "StatusReply"),
        ]
    },
)

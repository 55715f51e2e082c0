"""The game's gRPC service, as footsies_service.proto describes it."""

from __future__ import annotations

from pathlib import Path

from vecenv.values.protobuf import Schema

SERVICE = "FootsiesGameService"
SCHEMA = Schema(Path(__file__).with_name("footsies_service.binpb"))

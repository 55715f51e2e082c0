"""The messages and the service of vecenv/vecenv_v1.proto, which documents them."""

from __future__ import annotations

from pathlib import Path

from vecenv.values.protobuf import Schema

SERVICE = "vecenv.v1.Runner"
SCHEMA = Schema(Path(__file__).parents[3] / "vecenv_v1.binpb")

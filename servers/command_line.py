"""What the mock games' command lines share."""

from __future__ import annotations

import argparse


def parse_port(parser: argparse.ArgumentParser, *flags: str) -> int:
    """Add the option for the port to `parser`, read the command line, and return the port."""
    parser.add_argument(*flags, dest="port", type=int, default=0)
    port: int = parser.parse_args().port
    if not 0 <= port < 65536:
        parser.error(f"a port is from 0 to 65535, not {port}")
    return port

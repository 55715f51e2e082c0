"""The largest runner. These lie far above real use, and turn a slip into a prompt error."""

from __future__ import annotations

from typing import Any

from vecenv.core.arguments import require_int
from vecenv.core.errors import ConfigError
from vecenv.core.failures import FailureCode

MOST_ENVS = 1 << 20
MOST_WORKERS = 4096
MOST_BATCH_BYTES = 64 << 30
MOST_TAGS, LONGEST_TAG = 1000, 100


def count_within(name: str, value: Any, most: int, least: int = 1) -> int:
    if (count := require_int(name, value, least)) > most:
        raise ConfigError(f"{name}={count} is past vecenv's limit of {most:,}; lower it")
    return count


def is_tag(value: Any) -> bool:
    """Tags are shown in terminals, and become labels of metrics."""
    return isinstance(value, str) and 0 < len(value) <= LONGEST_TAG and value.isprintable()


def check_batch_size(num_envs: int, size_bytes: int) -> None:
    if size_bytes > MOST_BATCH_BYTES:
        raise ConfigError(
            f"one batch of {num_envs} envs would take {size_bytes / 2**30:,.0f} GiB, past vecenv's "
            f"limit of {MOST_BATCH_BYTES >> 30}; use fewer envs, or check the sizes of the spaces "
            "(a Discrete action has a mask with a flag for each value)",
            code=FailureCode.TOO_LARGE,
        )


def check_servers_limit(num_envs: int, size_bytes: int, most_bytes: float) -> None:
    if size_bytes > most_bytes:
        raise ConfigError(
            f"a batch of these {num_envs} envs takes {size_bytes / 2**20:.1f} MB, and the "
            f"server allows {most_bytes / 2**20:g} (--max-batch-mb); use fewer envs",
            code=FailureCode.TOO_LARGE,
        )

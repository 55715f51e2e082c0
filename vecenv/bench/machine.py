"""The hardware that a figure was measured on."""

from __future__ import annotations

import contextlib
import platform
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from vecenv.hosts.cpus import usable_cpus


def describe_machine(device: str | None = None) -> dict[str, Any]:
    machine = {
        "processor": _processor(),
        "cpus": usable_cpus(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
        "python": platform.python_version(),
    }
    if device is not None and device.startswith("cuda"):
        machine["gpu"] = sys.modules["torch"].cuda.get_device_name(device)
    return machine


def machine_in_words(machine: Mapping[str, Any]) -> str:
    words = "{cpus} CPUs of {processor}, {memory_gb} GB, {system}, Python {python}"
    return (words + ", {gpu}" * ("gpu" in machine)).format_map(machine)


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()

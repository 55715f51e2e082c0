"""All that is particular to CUDA: pinned memory, and waiting for a stream.

A copy between pinned memory and a GPU runs when its stream gets to it, long after the call.
"""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

logger = logging.getLogger("vecenv")


def copies_later(device: Any) -> bool:
    return bool(device.type == "cuda")


def pin(memory: np.ndarray, device: Any) -> Callable[[], None]:
    """Let the GPU read these pages directly. Gives what undoes it, to call before they go."""
    torch, address = sys.modules["torch"], memory.ctypes.data
    with torch.cuda.device(device):
        code = int(torch.cuda.cudart().cudaHostRegister(address, memory.nbytes, 0))
    if code:
        with contextlib.suppress(RuntimeError):  # the next kernel reports the error, and clears it
            torch.ones(1, device=device)
        logger.warning("CUDA would not pin memory (error %d), so copies to it are slower", code)

    def unpin() -> None:
        with contextlib.suppress(RuntimeError), torch.cuda.device(device):  # it may have failed
            torch.cuda.synchronize()
            torch.cuda.cudart().cudaHostUnregister(address)

    return (lambda: None) if code else unpin


def staging(size: int, device: Any) -> Any:
    """Bytes to copy to `device` from. torch itself keeps pinned ones until that is done."""
    torch = sys.modules["torch"]
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")


def mark(device: Any) -> Callable[[], None]:
    """Gives a function that waits for all that the device's current stream has been given."""
    event = sys.modules["torch"].cuda.current_stream(device).record_event()
    wait: Callable[[], None] = event.synchronize
    return wait

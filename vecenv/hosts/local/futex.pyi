"""Hand-over between two processes through shared memory, on Linux. Only ever compiled.

Every `memory` is a writable buffer, aligned to 64 bytes, that starts as zeros.
"""

from typing import Any

BELL_BYTES: int
PIPE_BYTES: int

def current_cpu() -> int: ...

class Bell:
    """A counter that any process may raise, and that one thread can wait on."""

    def __init__(self, memory: Any) -> None: ...
    def count(self) -> int:
        """Read it before looking for news, and pass it as `seen` if there is none."""
    def ring(self) -> None:
        """A system call only if the waiter is asleep."""
    def note_cpu(self) -> None:
        """For the waiter to say where it runs."""
    def waiter_is_here(self) -> bool:
        """Whether that is where the calling thread runs."""
    def yield_until_ring(self, seen: int, timeout_s: float, other: Bell | None) -> float:
        """Stay awake until it rings, the waiter of `other` comes here, or the core is taken.

        Gives for how long a stranger had the core: usually 0.
        """
    def sleep_until_ring(self, seen: int, timeout_s: float, rings: int) -> bool:
        """Sleep through fewer than `rings`, unless one comes from this CPU, which is then free.

        A signal ends the wait, and its handler runs. True if it has rung at all.
        """

class SharedPipe:
    """One end of a byte stream in both directions. It never waits.

    The two ends have the same `memory` and unlike `side`, 0 or 1. Each rings the other's bell when
    it has written, has made room that the other waits for, or has closed.
    """

    def __init__(self, memory: Any, side: int, their_bell: Bell) -> None: ...
    def write(self, data: bytes | bytearray | memoryview, wakes: bool = True) -> int:
        """Gives how many bytes there was room for. The reader is woken if asked, or if it must."""
    def read(self) -> bytes | None:
        """All that has come, which may be nothing. `None` once either end has closed."""
    def close(self) -> None: ...

"""Makes writes fail part of the way through, as on a full disk."""

import contextlib
import resource


@contextlib.contextmanager
def files_limited_to(size_bytes):
    """Python ignores SIGXFSZ, so a write past the limit raises `OSError`."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)

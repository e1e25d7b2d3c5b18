"""Gives freed memory back to the system.

glibc has a heap for each of many threads, and each keeps the most that it ever held. In a service, whose
clips are decoded by whichever thread is free, that adds up for days.
"""

import ctypes
import math
import time

EVERY = 2.0
"""Seconds. It takes a few milliseconds."""

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_trimmed_at = -math.inf


def trim_heap() -> None:
    """Does nothing without glibc, or if it was done a moment ago. Blocking."""
    global _trimmed_at
    if _malloc_trim and time.monotonic() - _trimmed_at >= EVERY:
        _trimmed_at = time.monotonic()
        _malloc_trim(0)

"""Gives freed memory back to the system.

Left alone, glibc returns only the end of a heap. asyncio takes 256 KiB for each read from a socket, and
when no hole in the heap is that large, the heap grows. In a service, the holes add up.
"""

import ctypes
import math
import time

EVERY = 0.5
"""Seconds. It takes a few milliseconds."""

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_trimmed_at = -math.inf


def trim_heap() -> None:
    """Does nothing without glibc, or if it was done a moment ago. Blocking."""
    global _trimmed_at
    if _malloc_trim and time.monotonic() - _trimmed_at >= EVERY:
        _trimmed_at = time.monotonic()
        _malloc_trim(0)

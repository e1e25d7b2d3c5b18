"""Standard output and error that never block, for commands that hold a server.

A reader may stop reading, as ``| less`` or a stalled ssh does. The text then waits in memory.
"""

import io
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TextIO

from ...serve.blocking import GRACE, Worker

MOST_WAITING = 8 * 2**20
"""Bytes. Past that the oldest are dropped, since the results come last."""


class _Destination(io.RawIOBase):
    """A terminal, pipe or file. Each write is handed to a thread."""

    def __init__(self, number: int) -> None:
        self._number, self.writer = number, Worker("output")
        self._waiting, self._size, self._lock = deque[bytes](), 0, threading.Lock()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._number

    def isatty(self) -> bool:
        return os.isatty(self._number)

    def close(self) -> None:
        """Both streams may share it, and the descriptor is not ours."""

    def write(self, data: object, /) -> int:
        text = bytes(data)  # pyright: ignore[reportArgumentType]  (3.11 has no name for a buffer)
        with self._lock:
            while self._waiting and self._size + len(text) > MOST_WAITING:
                self._size -= len(self._waiting.popleft())
            if not self._waiting:
                self.writer.submit(self._write)
            self._waiting.append(text)
            self._size += len(text)
        return len(text)

    def _write(self) -> None:
        with self._lock:
            left, self._size = memoryview(b"".join(self._waiting)), 0
            self._waiting.clear()
        with suppress(OSError):  # a reader that has gone must not end the run, nor change its exit status
            while left:
                select.select([], [self._number], [])  # a parent may have made it non-blocking
                left = left[os.write(self._number, left) :]


class Output:
    """Set ``wait_until``, on ``time.monotonic``, to wait for the reader at the end for more than a moment."""

    wait_until = 0.0


@contextmanager
def queued_output() -> Generator[Output]:
    """Replaces ``sys.stdout`` and ``sys.stderr``. What is still unread when the wait ends is lost."""
    output, destinations = Output(), dict[tuple[int, int], _Destination]()

    def queued(stream: TextIO) -> TextIO:
        try:
            file = os.fstat(number := stream.fileno())
        except OSError:  # it is in memory
            return stream
        # One thread for each destination, which keeps the order where both streams go to one.
        if (place := (file.st_dev, file.st_ino)) not in destinations:
            destinations[place] = _Destination(number)
        queue = io.BufferedWriter(destinations[place])
        text = io.TextIOWrapper(queue, stream.encoding, stream.errors, line_buffering=True)
        streams.callback(text.flush)
        return text

    try:
        with ExitStack() as streams:
            streams.enter_context(redirect_stdout(queued(sys.stdout)))
            streams.enter_context(redirect_stderr(queued(sys.stderr)))
            yield output
    finally:
        give_up = max(output.wait_until, time.monotonic() + GRACE)
        for destination in destinations.values():
            destination.writer.finish(max(0.0, give_up - time.monotonic()))

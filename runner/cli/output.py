"""Standard output and error that never block, for commands that hold a server.

A reader may stop reading, as ``| less`` or a stalled ssh does. The text then waits in memory.
"""

import io
import os
import select
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from typing import TextIO

from ...serve.blocking import GRACE, Worker

MOST_WAITING = 8 * 2**20
"""Bytes of standard error. Further progress and notices are dropped; the run's log has the notices."""


class _Queue(io.RawIOBase):
    """Hands each write to a thread."""

    def __init__(self, number: int, writer: Worker, most: int) -> None:
        self._number, self._writer, self._most = number, writer, most
        self._taken = self._written = 0

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._number

    def isatty(self) -> bool:
        return os.isatty(self._number)

    def write(self, data: object, /) -> int:
        text = bytes(data)  # pyright: ignore[reportArgumentType]  (3.11 has no name for a buffer)
        if self._taken - self._written < self._most:
            self._taken += len(text)
            self._writer.submit(partial(self._write, text))
        return len(text)

    def _write(self, text: bytes) -> None:
        left = memoryview(text)
        with suppress(OSError):  # a reader that has gone must not end the run, nor change its exit status
            while left:
                select.select([], [self._number], [])  # a parent may have made it non-blocking
                left = left[os.write(self._number, left) :]
        self._written += len(text)


class Output:
    """Set ``wait_until``, on ``time.monotonic``, to wait for the reader at the end for more than a moment."""

    wait_until = 0.0


@contextmanager
def queued_output() -> Generator[Output]:
    """Replaces ``sys.stdout`` and ``sys.stderr``. What is still unread when the wait ends is lost."""
    output, writers = Output(), dict[tuple[int, int], Worker]()

    def queued(stream: TextIO, most: int) -> TextIO:
        try:
            file = os.fstat(number := stream.fileno())
        except OSError:  # it is in memory
            return stream
        # One thread for each destination, which keeps the order where both streams go to one.
        if (place := (file.st_dev, file.st_ino)) not in writers:
            writers[place] = Worker("output")
        queue = io.BufferedWriter(_Queue(number, writers[place], most))
        text = io.TextIOWrapper(queue, stream.encoding, stream.errors, line_buffering=True)
        streams.callback(text.flush)
        return text

    try:
        with ExitStack() as streams:
            streams.enter_context(redirect_stdout(queued(sys.stdout, sys.maxsize)))
            streams.enter_context(redirect_stderr(queued(sys.stderr, MOST_WAITING)))
            yield output
    finally:
        give_up = max(output.wait_until, time.monotonic() + GRACE)
        for writer in writers.values():
            writer.finish(max(0.0, give_up - time.monotonic()))

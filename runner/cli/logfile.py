"""Sends the runner's log to its run folder."""

import logging
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ...serve.blocking import Worker


class _Appender(logging.Handler):
    """Lines are few, so the file is opened for each. A log that cannot be written stops nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self.writer = path, Worker("log")
        self.formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        self.formatter.converter = time.gmtime

    def emit(self, record: logging.LogRecord) -> None:
        self.writer.submit(partial(self._append, self.format(record)))

    def _append(self, line: str) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(line + "\n")


@contextmanager
def logging_to(path: Path) -> Generator[None]:
    """Leaving it is blocking."""
    logger, handler = logging.getLogger("cliphive"), _Appender(path)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.writer.finish()

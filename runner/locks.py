"""File locks, which the kernel lets go of however their holder dies."""

import errno
import fcntl
import time
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..actors.recorder import storage_errors


def _try_lock(file: IO[bytes], mode: int) -> bool | None:
    """``None`` on a file system that has no locks, as some cluster ones do."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


@contextmanager
def locking(path: Path, patience: float) -> Generator[bool]:
    """Hold the lock if it comes free within that many seconds, and say whether it did. Blocking."""
    with storage_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    with file:
        give_up = time.monotonic() + patience
        while (held := _try_lock(file, fcntl.LOCK_EX)) is False and time.monotonic() < give_up:
            time.sleep(0.02)
        yield held is not False


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _try_lock(file, fcntl.LOCK_SH) is False
    except OSError:
        return False

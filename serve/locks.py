"""File locks, which the kernel lets go of however their holder dies.

Some clusters' file systems have none. There a file beside the locked one names its live holder.
"""

import errno
import fcntl
import os
import socket
import threading
import time
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from .files import storage_errors

_REFRESH = 5.0
_STALE = {True: 600.0, False: 45.0}
"""Seconds, by whether the holder is on this machine. Here it is seen to be alive, and may be suspended."""


def _try_lock(file: IO[bytes], mode: int) -> bool | None:
    """``None`` on a file system that has no locks."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


@contextmanager
def locking(path: Path, patience: float) -> Generator[bool]:
    """Hold the lock if it comes free within that many seconds, and say whether it did. Blocking."""
    with ExitStack() as stack:
        with storage_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            file, give_up = stack.enter_context(path.open("ab")), time.monotonic() + patience
            while True:
                if (held := _try_lock(file, fcntl.LOCK_EX)) is None:
                    held = _claim(holder_file(path), stack)
                if held or time.monotonic() >= give_up:
                    break
                time.sleep(0.02)
        yield held


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            free = _try_lock(file, fcntl.LOCK_SH)
    except OSError:
        return False
    return _has_holder(holder_file(path)) if free is None else not free


def holder_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.holder")


def _has_holder(mark: Path) -> bool:
    try:
        age, (machine, _, pid) = time.time() - mark.stat().st_mtime, mark.read_text().partition(" ")
        if here := machine == socket.gethostname() and pid.isdigit():
            with suppress(PermissionError):  # another user's
                os.kill(int(pid), 0)
    except OSError:
        return False
    return age < _STALE[here]


def _claim(mark: Path, stack: ExitStack) -> bool:
    """Become the holder until the stack closes, unless there is a live one."""
    if mark.exists() and not _has_holder(mark):
        mark.unlink(missing_ok=True)
    me, done = f"{socket.gethostname()} {os.getpid()}", threading.Event()
    try:
        with mark.open("x") as file:
            file.write(me)
        time.sleep(0.05)  # a rival that found the last holder dead too may yet remove this file
        if mark.read_text() != me:
            return False
    except (FileExistsError, FileNotFoundError):
        return False

    def refresh() -> None:
        while not done.wait(_REFRESH):
            with suppress(OSError):
                os.utime(mark)

    threading.Thread(target=refresh, daemon=True).start()
    stack.callback(mark.unlink, missing_ok=True)
    stack.callback(done.set)
    return True

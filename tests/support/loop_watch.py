"""Notes each system call that could hold an event loop while a disk or a pipe is stuck.

It sees every call into C on the thread that runs the loop, so nothing has to be stuck for it to tell.
Importing and reading our own installation do not count: with that disk stuck, no program runs. Nor do
log handlers, which are the host program's; the command line's own is tested on a stuck file.
"""

import fcntl
import io
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import sniffio

from .paths import ROOT

_SOURCE = tuple(str(ROOT / package) + os.sep for package in ("runner", "actors", "serve", "contracts"))
_NAMES = (
    "open read write pread pwrite fsync stat lstat fstat listdir scandir mkdir rmdir unlink remove "
    "rename replace utime readlink access truncate ftruncate chmod"
)
_FUNCTIONS = {open, fcntl.flock, time.sleep, sqlite3.connect, subprocess._fork_exec}
_FUNCTIONS |= {getattr(os, name) for name in _NAMES.split()}
_FILE_METHODS = {"read", "readline", "readinto", "write", "flush", "truncate", "close", "__exit__"}
_EXEMPT = ("importlib", "linecache", "psutil", "logging/__init__")


def _may_block(function):
    owner = getattr(function, "__self__", None)
    if isinstance(owner, sqlite3.Connection):
        return True
    if isinstance(owner, io.IOBase | tempfile._TemporaryFileWrapper):
        return function.__name__ in _FILE_METHODS and _is_a_real_file(owner)
    return function in _FUNCTIONS


def _is_a_real_file(file):
    try:
        return file.fileno() >= 0 and os.get_blocking(file.fileno())
    except (OSError, ValueError):
        return False


def _ours(frame):
    """The innermost frame of our source, unless the call is exempt or not made for a task of ours."""
    found = None
    while frame is not None:
        file = frame.f_code.co_filename
        if any(name in file for name in _EXEMPT):
            return None
        if found is None and file.startswith(_SOURCE):
            found = frame
        if frame.f_code.co_name in ("unrolled_run", "_run_once"):  # trio's loop, or asyncio's
            return found
        frame = frame.f_back
    return None


def _in_a_task():
    try:
        return bool(sniffio.current_async_library())
    except sniffio.AsyncLibraryNotFoundError:
        return False


@contextmanager
def watching_the_loop():
    """Gives a set that fills with a line for each such call. Run the loop inside, on this thread."""
    found = set()

    def watch(frame, event, function):
        if event == "c_call" and _may_block(function) and _in_a_task() and (ours := _ours(frame)):
            file = Path(ours.f_code.co_filename).relative_to(ROOT)
            callers = " < ".join(each.name for each in traceback.extract_stack(ours, 5)[::-1])
            found.add(f"{file}: {callers} calls {function.__name__}")

    sys.setprofile(watch)
    try:
        yield found
    finally:
        sys.setprofile(None)

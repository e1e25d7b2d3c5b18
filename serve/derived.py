"""Results that are slow to compute, kept in the user's cache folder. All of this is blocking.

Processes share the folder without locks: an entry appears by rename and carries a checksum. Whatever goes
wrong here is only a miss, and so is an entry that other code than this wrote.
"""

import hashlib
import os
import stat
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from ..contracts.base import digest
from ..contracts.errors import StorageError
from .cache_folder import cache_folder, evict
from .files import write_atomically

T = TypeVar("T")

MAX_BYTES = 256 * 2**20
"""Past this, the entries that were written first go."""
_TICK = 0.02
_COARSE_TICK = 2.0
"""On a file system that keeps whole seconds, such as Lustre or FAT."""


def stamp(status: os.stat_result) -> str:
    """It changes whenever the file is written, replaced or copied. Take it before the file is read."""
    age = time.time() - status.st_ctime
    if status.st_ctime_ns % 10**9 == 0 and age < _COARSE_TICK:
        return os.urandom(8).hex()  # too long to wait out, so nothing that is kept of it will match
    if 0 <= age < _TICK:
        time.sleep(_TICK)  # another write so soon would get the same time
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def stamps(paths: Iterable[Path]) -> str:
    """One for all the paths. What is no file, such as a pipe or a broken link, counts only by its name."""
    found = hashlib.sha256()
    for path in paths:
        found.update(os.fsencode(f"{path}\0"))
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                found.update(stamp(status).encode())
    return found.hexdigest()


class Derived(Generic[T]):
    """The one entry of this name about ``path``. ``inputs`` are all that its value depends on."""

    def __init__(self, name: str, path: Path, kind: type[T], *inputs: object) -> None:
        about = digest(os.fsencode(path.absolute()))
        self._file = cache_folder() / "derived" / f"{about}.{name}"
        self._kind, self._inputs = kind, digest(inputs)

    def get(self) -> T | None:
        with suppress(OSError, msgspec.MsgspecError, ValueError):
            data = memoryview(self._file.read_bytes())
            if bytes(data[:32]) == self._checksum(data[32:]):
                return msgspec.json.decode(data[32:], type=self._kind)
        return None

    def put(self, value: T) -> None:
        with suppress(OSError, StorageError, ValueError):  # the last, for a name that is not UTF-8
            body, folder = msgspec.json.encode(value), self._file.parent
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._file, self._checksum(body) + body)
            evict(folder, r"[0-9a-f]{32}\.\S+", MAX_BYTES)

    def _checksum(self, body: bytes | memoryview) -> bytes:
        return digest(_code(), self._inputs, zlib.crc32(body)).encode()


@cache
def _code() -> str:
    """Names the installed source, which changes more often than its version does."""
    root = Path(__file__).parents[1]
    folders = (root / package for package in ("contracts", "serve", "actors", "runner"))
    files = (path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".toml"))
    return digest(sorted((status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)))

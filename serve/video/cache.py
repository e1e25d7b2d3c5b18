"""Decoded media on disk, so that the next variant or model decodes nothing.

Processes share the folder without locks: an entry appears by rename and carries a checksum, and its
modification time says when it was last used. Whatever goes wrong here is only a miss.
"""

import os
import threading
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from ...contracts.errors import StorageError
from ...contracts.media import Media, MediaSpec
from ..cache_folder import evict
from ..files import write_atomically
from .frames import decode

_Entry = tuple[tuple[float, ...], tuple[bytes, ...]]
_NAME = r"[0-9a-f]{32}\.frames"

_EDITION = b"3"
"""Entries of another edition are misses. It changes when a fault in decoding is put right."""

_prefetching: dict[str, threading.Event] = {}
"""By key, the media that this process is decoding ahead of need."""


class MediaCache:
    """Keeps about ``max_bytes`` in ``folder``, dropping the least recently used. With no folder, nothing."""

    def __init__(self, folder: Path | None, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._room = 0
        """Bytes that may be written before the folder is measured again."""

    def get(self, spec: MediaSpec) -> Media:
        """The spec's media, from disk or freshly decoded. Raises ``UnreadableClip``."""
        if done := _prefetching.pop(spec.key, None):  # taken, so that a stuck one holds up no second try
            done.wait()
        return self._read_or_decode(spec)

    def prefetch(self, spec: MediaSpec) -> Media:
        """Like ``get``. A ``get`` that comes meanwhile waits for it, rather than decode the same again."""
        done = _prefetching[spec.key] = threading.Event()
        try:
            return self._read_or_decode(spec)
        finally:
            _prefetching.pop(spec.key, None)
            done.set()

    def _read_or_decode(self, spec: MediaSpec) -> Media:
        if self._folder is None or spec.file_fps is not None:
            return decode(spec)
        path = self._folder / f"{spec.key}.frames"
        if (entry := _read(path)) is not None:
            return Media(spec=spec, times=entry[0], jpegs=entry[1])
        media = decode(spec)
        body = msgspec.msgpack.encode((media.times, media.jpegs))
        if len(body) + 4 <= self._max_bytes:
            with suppress(OSError, StorageError):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_atomically(path, _checksum(path, body) + body)
                self._account(path, len(body) + 4)
        return media

    def _account(self, newest: Path, size: int) -> None:
        with self._lock:
            self._room -= size
            if self._room < 0:
                # Listing a large folder is slow, so clear a tenth at a time. That tenth also bounds
                # what this process can add without seeing what others have written.
                tenth = self._max_bytes // 10
                left = evict(newest.parent, _NAME, self._max_bytes - tenth, newest.stat().st_mtime)
                self._room = min(self._max_bytes - left, tenth)


def _checksum(path: Path, body: bytes | memoryview) -> bytes:
    return zlib.crc32(body, zlib.crc32(_EDITION + path.name.encode())).to_bytes(4)


def _read(path: Path) -> _Entry | None:
    with suppress(OSError, msgspec.DecodeError):
        data = memoryview(path.read_bytes())
        if bytes(data[:4]) == _checksum(path, data[4:]):
            with suppress(OSError):  # a read-only cache still serves
                os.utime(path)
            return msgspec.msgpack.decode(data[4:], type=_Entry)
    return None

"""The only writer of one process's records.

A record is handed to the kernel at once, with no ``await`` in between, so neither cancellation nor
``kill -9`` can lose a reply that has arrived. Waiting for the disk is then shared: one ``fsync``
covers every record written before it began.
"""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec

from ..contracts.errors import CLOSED, RunStopped
from ..contracts.events import Event
from ..contracts.media import Jolt
from ..contracts.records import CallRecord, Record
from ..serve.files import storage_errors, write_atomically
from .journal import ReplyIndex, whole_length

Listener = Callable[[Record], object]


class Recorder:
    """Tells its listeners of each record and stores nothing. A runner with no ``out`` needs no more."""

    def __init__(self, listener: Listener | None = None) -> None:
        self.listeners = [] if listener is None else [listener]

    def append(self, record: Record) -> None:
        """Write without waiting for the disk."""
        for listener in self.listeners:
            listener(record)

    async def flush(self) -> None:
        """Wait until all that was appended is on disk."""

    def event(self, event: Event, clip: str | None = None) -> None:
        self.note(event.record(clip))

    def note(self, record: Record) -> None:
        """Append a record that nothing depends on, so that a full disk cannot get in the way of clean-up."""
        with suppress(RunStopped):
            self.append(record)

    @property
    def path(self) -> Path | None:
        """Its record file."""
        return None

    def recall(self, clip: str, key: str) -> CallRecord | None:
        """The reply already paid for under this key, if there is one."""
        return None

    def recall_jolt(self, sha256: str, camera: int) -> Jolt | None:
        return None

    def claim(self, clip: str, sha256: str) -> str:
        """An id for this content that no other content has in the journal."""
        return clip

    def store_frames(self, jpegs: Sequence[bytes]) -> tuple[str, ...]:
        """Keep frames by content hash and return their file names. Blocking."""
        return tuple(hashlib.sha256(jpeg).hexdigest()[:32] + ".jpg" for jpeg in jpegs)


class FileRecorder(Recorder):
    """Appends to ``path``, which the caller has locked. Without an ``index`` it replays nothing."""

    def __init__(self, path: Path, media: Path, index: ReplyIndex | None, listener: Listener | None) -> None:
        super().__init__(listener)
        self._path = path
        self._media = media
        self._index = index
        self._thread = anyio.CapacityLimiter(1)
        self._flushing: anyio.Event | None = None
        with storage_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab", buffering=0)
            self._length = self._flushed = whole_length(path)
            self._file.truncate(self._length)  # a torn line would swallow the next record
        with suppress(OSError):  # some file systems cannot
            _sync_folder(path.parent)

    @property
    def path(self) -> Path:
        return self._path

    def close(self) -> None:
        self._file.close()

    def append(self, record: Record) -> None:
        if self._file.closed:
            raise RunStopped(CLOSED)
        line = _encode(record) + b"\n"
        with storage_errors(self._path):
            try:
                written = 0
                while written < len(line):
                    written += self._file.write(line[written:])
            except OSError:
                self._file.truncate(self._length)
                raise
        start, self._length = self._length, self._length + len(line)
        if self._index is not None:
            self._index.add(record, self._path, start, self._length)
        super().append(record)

    async def flush(self) -> None:
        target = self._length
        while self._flushed < target and not self._file.closed:
            if self._flushing is not None:
                await self._flushing.wait()
                continue
            self._flushing, length = anyio.Event(), self._length
            try:
                with storage_errors(self._path):
                    await anyio.to_thread.run_sync(
                        os.fsync, self._file.fileno(), limiter=self._thread, abandon_on_cancel=True
                    )
                self._flushed = length
            finally:
                self._flushing.set()
                self._flushing = None

    def recall(self, clip: str, key: str) -> CallRecord | None:
        return None if self._index is None else self._index.find(clip, key)

    def recall_jolt(self, sha256: str, camera: int) -> Jolt | None:
        return None if self._index is None else self._index.find_jolt(sha256, camera)

    def claim(self, clip: str, sha256: str) -> str:
        return clip if self._index is None else self._index.claim(clip, sha256)

    def store_frames(self, jpegs: Sequence[bytes]) -> tuple[str, ...]:
        names = super().store_frames(jpegs)
        for name, jpeg in zip(names, jpegs, strict=True):
            if not (self._media / name).exists():
                write_atomically(self._media / name, jpeg)
        return names


def _encode(record: Record) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # a file name that is not UTF-8, quoted in an error
        return json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")


def _sync_folder(folder: Path) -> None:
    """Until its folder is on disk, a new file may not survive a power cut."""
    number = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(number)
    finally:
        os.close(number)

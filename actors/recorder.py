"""The only writer of one process's records.

A record goes to a writer thread at once, with no ``await`` in between, so no cancellation can lose a reply
that has arrived, and a stuck disk holds up no event loop. Waiting for the disk is then shared: one
``fsync`` covers every record appended before it began.
"""

import hashlib
import json
import math
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec

from ..contracts.errors import CLOSED, RunStopped, StorageError
from ..contracts.events import Event
from ..contracts.records import Record
from ..serve.blocking import Worker, in_thread
from ..serve.files import storage_errors, sync_to_disk, write_atomically
from .index import ReplyIndex
from .journal import whole_length

T = TypeVar("T")
Listener = Callable[[Record], object]

CHECK_EVERY = 1.0
_MOST_THREADS = 16
"""On a stuck disk, each caller that gives up would leave one more."""


class Recorder:
    """Tells its listeners of each record and stores nothing. A runner with no ``out`` needs no more."""

    def __init__(self, listener: Listener | None = None) -> None:
        self.listeners = [] if listener is None else [listener]
        self.has_failed = False
        """Its disk or folder has raised an error, and no flush has worked since."""

    def append(self, record: Record) -> None:
        """Write without waiting for the disk."""
        for listener in self.listeners:
            listener(record)

    async def flush(self) -> None:
        """Wait until all that was appended is on disk. Raises ``StorageError``."""

    async def check(self, trust: float = CHECK_EVERY) -> None:
        """Raises ``StorageError`` if a reply could not be kept. A flush within ``trust`` seconds will do."""

    def event(self, event: Event, clip: str | None = None) -> None:
        self.note(event.record(clip))

    def note(self, record: Record) -> None:
        """Append a record that nothing depends on, even if the recorder may be closed."""
        with suppress(RunStopped):
            self.append(record)

    async def recall(self, clip: str, key: str) -> Record | None:
        """The reply already paid for under this key, or another record that ``ReplyIndex`` finds."""
        return None

    async def reload(self) -> None:
        """Recall what other processes have recorded in the folder, too. No clip may be under way."""

    async def claim(self, clip: str, sha256: str) -> str:
        """An id for this content that no other content has in the journal."""
        return clip

    @asynccontextmanager
    async def turn(self, clip: str) -> AsyncGenerator[None]:
        """Wait until no other process works on this clip, and recall from then on what it has bought."""
        yield

    def store_frames(self, jpegs: Sequence[bytes]) -> tuple[str, ...]:
        """Keep frames by content hash and return their file names. Blocking."""
        return tuple(hashlib.sha256(jpeg).hexdigest()[:32] + ".jpg" for jpeg in jpegs)


class FileRecorder(Recorder):
    """Appends to ``path``, which the caller has locked. Opening and closing it are blocking.

    Without an ``index`` it replays nothing. A disk that takes over ``patience`` seconds counts as stuck.
    """

    def __init__(
        self,
        path: Path,
        index: ReplyIndex | None = None,
        listener: Listener | None = None,
        patience: float = math.inf,
    ) -> None:
        super().__init__(listener)
        self.path, self._run, self._index, self.patience = path, path.parent.parent, index, patience
        self._unwritten = deque[bytes]()
        self._appended = self._flushed = 0
        self._writing = threading.Lock()
        self._threads: set[int] = set()
        self._flushing: anyio.Event | None = None
        self._failure: StorageError | None = None
        self._checked_at = -math.inf
        self._is_closed = False
        with storage_errors(path):
            path.parent.mkdir(exist_ok=True)
            self._file = path.open("ab", buffering=0)
            self._length = whole_length(path)
            self._file.truncate(self._length)  # a torn line would swallow the next record
        with suppress(OSError):  # some file systems cannot
            sync_to_disk(path.parent)
        self._writer = Worker("recorder")

    def close(self) -> None:
        self._is_closed = True
        self._writer.finish()
        with suppress(StorageError, OSError), self._file:
            self._sync(self._flushed < self._appended)

    def append(self, record: Record) -> None:
        if self._is_closed:
            raise RunStopped(CLOSED)
        self._unwritten.append(_encode(record) + b"\n")
        self._appended += 1
        if len(self._unwritten) == 1:  # otherwise the writer is yet to come to those before it
            self._writer.submit(self._try_to_write)
        if self._index is not None:
            self._index.expect(record)
        super().append(record)

    async def flush(self) -> None:
        target = self._appended
        while self._flushed < target and not self._is_closed:
            await self._flush_once()

    async def check(self, trust: float = CHECK_EVERY) -> None:
        since = anyio.current_time() - trust
        while self._checked_at <= since and not self._is_closed:
            await self._flush_once()

    async def recall(self, clip: str, key: str) -> Record | None:
        if (index := self._index) is None or not index.may_hold(key):
            return None
        return await self.in_step(lambda: index.find(clip, key, self.path))

    async def in_step(self, read: Callable[[], T]) -> T:
        """Do blocking work on the folder, once all that was appended is in the file."""

        def after_writing() -> T:
            self._write()
            return read()

        return await self._on_disk(after_writing)

    async def reload(self) -> None:
        if (index := self._index) is not None:
            await self._on_disk(lambda: index.load(self._run))

    async def claim(self, clip: str, sha256: str) -> str:
        index = self._index
        return clip if index is None else await self._on_disk(lambda: index.claim(clip, sha256))

    def store_frames(self, jpegs: Sequence[bytes]) -> tuple[str, ...]:
        self._sync(False)  # or a folder that was deleted would be made again
        names = super().store_frames(jpegs)
        for name, jpeg in zip(names, jpegs, strict=True):
            with storage_errors(path := self._run / "media" / name):
                if not path.exists():
                    write_atomically(path, jpeg)
        return names

    async def _flush_once(self) -> None:
        """Make a flush, or share the outcome of the one that is under way."""
        if self._flushing is not None:
            await self._flushing.wait()
        else:
            self._flushing, self._failure, appended = anyio.Event(), None, self._appended
            try:
                await self._on_disk(lambda: self._sync(self._flushed < appended))
                self._flushed, self._checked_at, self.has_failed = appended, anyio.current_time(), False
            except StorageError as error:
                self._failure, self._checked_at = error, -math.inf
            finally:
                self._flushing.set()
                self._flushing = None
        if self._failure is not None:
            raise StorageError(str(self._failure)) from self._failure.__cause__

    async def _on_disk(self, work: Callable[[], T]) -> T:
        try:
            return await self._with_patience(work)
        except StorageError:
            self.has_failed = True
            raise

    async def _with_patience(self, work: Callable[[], T]) -> T:
        def counted() -> T:
            self._threads.add(thread := threading.get_ident())
            try:
                return work()
            finally:
                self._threads.remove(thread)

        while True:
            with anyio.move_on_after(self.patience) as scope:
                while len(self._threads) >= _MOST_THREADS:  # noqa: ASYNC110 (no task is left to tell us)
                    await anyio.sleep(0.1)
                return await in_thread(counted)
            if anyio.current_time() < scope.deadline + 1:  # if later, the whole process was paused
                break
        raise StorageError(
            f"The disk that holds {self._run} has not answered for {self.patience:g} s. Once it is back, run "
            "the same command to resume; if it is only slow, raise --stall."
        )

    def _try_to_write(self) -> None:
        with suppress(StorageError):  # the records wait, and the next flush tries again
            while self._unwritten and not self._file.closed:
                self._write()

    def _write(self) -> None:
        with self._writing, storage_errors(self.path):
            if not (count := len(self._unwritten)) or self._file.closed:
                return
            lines = [self._unwritten.popleft() for _ in range(count)]
            data, written = b"".join(lines), 0
            try:
                while written < len(data):
                    written += self._file.write(data[written:])
            except OSError:
                written = data.rfind(b"\n", 0, written) + 1
                self._unwritten.appendleft(data[written:])
                self._file.truncate(self._length + written)
                raise
            finally:
                self._length += written

    def _sync(self, to_disk: bool) -> None:
        """Write what waits, and see that the file is still the one that a resume would read."""
        self._write()
        length = self._length
        with storage_errors(self.path), suppress(FileNotFoundError, NotADirectoryError):
            if self._file.closed:
                return
            if to_disk:
                os.fsync(self._file.fileno())
            ours = os.fstat(self._file.fileno())
            if os.path.samestat(ours, self.path.stat()) and ours.st_size >= length:
                return
        raise StorageError(
            f"{self.path} was deleted, moved or replaced during the run, so no more replies are bought. "
            "Put the folder back if you can, then run the same command."
        )


@contextmanager
def recording_to(path: Path) -> Generator[Recorder]:
    """For records that come after the runner's own recorder is closed. Blocking."""
    with closing(FileRecorder(path)) as recorder:
        yield recorder


def _encode(record: Record) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # a file name that is not UTF-8, quoted in an error
        return json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")

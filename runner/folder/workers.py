"""What the worker processes of a service share through one ``out``: clip ids, replies and dollars."""

import threading
from collections import deque
from collections.abc import AsyncGenerator, Generator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import anyio

from ...actors.index import ReplyIndex
from ...actors.journal import read_records, record_files, whole_length, whole_lines
from ...actors.recorder import FileRecorder, Listener
from ...contracts.base import digest
from ...contracts.errors import SetupError, StorageError
from ...serve.blocking import entering
from ...serve.files import storage_errors
from ...serve.locks import locking
from .locks import SHARER, in_turn, share_clips
from .money import Money
from .outline import outline_of
from .read import runs_in

CLAIMS = ".clip-ids"
"""A line for each id that a worker has given to a video. Its lock also guards the files in ``UNDER_WAY``."""
UNDER_WAY = ".under-way"
_POLL = 0.2


class WorkerRecorder(FileRecorder):
    """One of several in a folder. It waits up to ``clip_seconds`` for another that has the same clip."""

    def __init__(
        self, path: Path, index: ReplyIndex, listener: Listener, patience: float, clip_seconds: float
    ) -> None:
        super().__init__(path, index, listener, patience)
        self._replies, self._clip_seconds = index, clip_seconds
        self._claims, self._claims_read = self._run / CLAIMS, 0

    async def claim(self, clip: str, sha256: str) -> str:
        return await self._on_disk(lambda: self._claim(clip, sha256))

    def _claim(self, clip: str, sha256: str) -> str:
        self._sync(False)  # or a folder that was deleted would be made again
        with in_turn(self._claims), storage_errors(self._claims), self._claims.open("r+b") as file:
            file.seek(self._claims_read)
            for line in whole_lines(file):
                owner, _, name = line.decode(errors="replace").removesuffix("\n").partition(" ")
                self._replies.claim(name, owner)
                self._claims_read += len(line)
            self._catch_up()
            if not self._replies.is_claimed(clip):
                file.truncate(file.seek(self._claims_read))  # a torn line
                file.write(f"{sha256} {clip}\n".encode(errors="replace"))
            return self._replies.claim(clip, sha256)

    @asynccontextmanager
    async def turn(self, clip: str) -> AsyncGenerator[None]:
        give_up = anyio.current_time() + self._clip_seconds
        while True:
            async with entering(self._holding(clip)) as held:
                if held or anyio.current_time() >= give_up:
                    yield
                    return
            await anyio.sleep(_POLL)

    @contextmanager
    def _holding(self, clip: str) -> Generator[bool]:
        path = self._run / UNDER_WAY / digest(clip)[:32]
        with ExitStack() as lock:
            with in_turn(self._claims):
                held = lock.enter_context(locking(path, 0.0))
            try:
                self._catch_up()
                yield held
            finally:
                if held and path.exists():
                    with in_turn(self._claims), storage_errors(path):
                        path.unlink(missing_ok=True)

    def _catch_up(self) -> None:
        try:
            self._replies.load(self._run, but=self.path)
        except SetupError as error:  # it was sound when the work began
            raise StorageError(str(error)) from error


class OthersDollars:
    """Follows what the other workers under ``out`` spend, in every folder."""

    def __init__(self, out: Path, recorder: FileRecorder) -> None:
        self._out, self._recorder = out, recorder
        self._files: dict[Path, tuple[int, Money]] = {}
        """How many bytes of each are counted, and what they hold."""
        self._one_at_a_time, self._reading, self._untold = anyio.Lock(), threading.Lock(), deque[float]()

    def begin(self) -> Money:
        """All that has been spent so far. Blocking."""
        earlier = Money()
        for path in self._paths():
            outline = outline_of(path)
            self._files[path] = outline.length, outline.money
            earlier.merge(outline.money)
        return earlier

    async def move_to(self, recorder: FileRecorder) -> None:
        """This worker records there from now on, and has not yet begun to."""
        async with self._one_at_a_time:
            length = await self._recorder.in_step(partial(whole_length, self._recorder.path))
            await recorder.in_step(self._read)
            self._files[self._recorder.path] = length, Money()
            self._recorder = recorder

    async def news(self) -> float:
        """Dollars since the last call. This worker's own records are written first, for the others to see."""
        async with self._one_at_a_time:
            await self._recorder.in_step(self._read)
            return sum(self._untold.popleft() for _ in range(len(self._untold)))

    def _paths(self) -> list[Path]:
        """A sharer's dollars are in its owner's file too."""
        files = (path for run in runs_in(self._out) for path in record_files(run))
        return [path for path in files if not path.name.startswith(SHARER)]

    def _read(self) -> None:
        with self._reading:
            own = self._recorder.path
            # Not the file of a warm server's credits, which whoever takes that server counts at once.
            for path in (path for path in self._paths() if path != own and share_clips(path, own)):
                length, money = self._files.get(path) or (0, Money())
                before = money.under_cap
                try:
                    for _, end, record in read_records(path, length):
                        money.add(record)
                        length = end
                except SetupError as error:
                    raise StorageError(str(error)) from error
                finally:
                    money.forget_payments()
                    self._files[path] = length, money
                    self._untold.append(money.under_cap - before)

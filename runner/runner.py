"""``open_runner``: the one way in, for the command line and for a service alike."""

import dataclasses
import hashlib
import math
import os
import tempfile
import unicodedata
from collections.abc import AsyncGenerator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import final

import anyio
import msgspec
from anyio.streams.memory import MemoryObjectReceiveStream

from ..actors.clip import Strategy
from ..actors.groups import open_nursery
from ..actors.limiter import Statistics as LimiterStatistics
from ..actors.recorder import Listener, storage_errors
from ..contracts.answers import ClipResult
from ..contracts.base import Value
from ..contracts.engine import Engine
from ..contracts.errors import QueueFull
from ..contracts.hosts import Host
from ..contracts.media import ClipInfo
from ..contracts.records import EventRecord, Record
from .canary import CanaryReport, run_canary
from .experiment import Experiment
from .folder import Assignment
from .hosting import choose_host
from .session import Session, run_session
from .setup import open_setup
from .tally import Totals

ClipSource = str | os.PathLike[str] | bytes | bytearray | memoryview | ClipInfo


class Statistics(Value, frozen=True):
    """A snapshot of a runner. Totals count from when it opened."""

    server_up: bool
    restarts: int
    clips_active: int
    """Taken in and not yet done, at most ``Experiment.queue``."""
    callers_waiting: int
    clips_finished: int
    clips_failed: int
    calls: int
    failed_attempts: int
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    usd: float
    limiter: LimiterStatistics


@final
class Runner:
    """Analyzes clips for any number of tasks, under one limiter. ``open_runner`` makes one."""

    def __init__(self, session: Session, totals: Totals) -> None:
        self.session = session
        """The running tree, for the command line; not part of the stable interface."""
        self._totals = totals
        self._queue = anyio.CapacityLimiter(session.experiment.queue)

    async def analyze(
        self,
        clip: ClipSource,
        *,
        clip_id: str | None = None,
        wait: bool = True,
        on_record: Listener | None = None,
    ) -> ClipResult:
        """Ask all questions about one video, given as a path or as bytes.

        Args:
            clip_id: Its name in records. By default the file's name, or the hash of the bytes.
            wait: With the queue full, wait for room. If false, raise ``QueueFull`` instead.
            on_record: Called with each of this clip's records as it is written. It must not block.

        Returns:
            The result. If a call or the engine failed for good, its ``outcome`` is ``failed``.

        Raises:
            UnreadableClip: The file holds no video.
            RunStopped: The server is lost or refuses the key, say. The runner recovers when that ends.

        Cancelling abandons this clip's calls and no other's. What was recorded is not paid for again.
        """
        async with self._taken_in(clip, clip_id, wait) as info:
            return await self.session.run_clip(info, on_record)

    @asynccontextmanager
    async def stream(
        self, clip: ClipSource, *, clip_id: str | None = None, wait: bool = True
    ) -> AsyncGenerator[MemoryObjectReceiveStream[Record]]:
        """Like ``analyze``, but gives the clip's records as they happen, ending with a ``ClipRecord``.

        Leaving the block early cancels the clip. Errors are raised from the ``async with``.
        """
        # Unbounded, so that a slow reader holds no room on the server; one clip has few records.
        send, receive = anyio.create_memory_object_stream[Record](math.inf)

        async def analyze(info: ClipInfo) -> None:
            await self.session.run_clip(info, send.send_nowait)
            send.close()

        with send, receive:
            async with self._taken_in(clip, clip_id, wait) as info, open_nursery() as nursery:
                nursery.start_soon(analyze, info)
                yield receive
                nursery.cancel_scope.cancel()

    async def canary(self, clip: ClipSource, *, on_record: Listener | None = None) -> CanaryReport:
        """Take one clip through the real path and check the set-up. A failed check is in the report."""
        async with self._taken_in(clip, None, True) as info:
            return await run_canary(self.session, info, on_record)

    def statistics(self) -> Statistics:
        server, queue = self.session.line.server, self._queue.statistics()
        return Statistics(
            server_up=server.gate.is_open,
            clips_active=queue.borrowed_tokens,
            callers_waiting=queue.tasks_waiting,
            usd=server.spend.spent,
            limiter=server.limiter.statistics(),
            **dataclasses.asdict(self._totals),
        )

    @asynccontextmanager
    async def _taken_in(self, clip: ClipSource, clip_id: str | None, wait: bool) -> AsyncGenerator[ClipInfo]:
        ticket = object()
        try:
            self._queue.acquire_on_behalf_of_nowait(ticket)
        except anyio.WouldBlock:
            if not wait:
                raise QueueFull(
                    f"The runner has {self._queue.total_tokens} clips already. Try later, or raise `queue`."
                ) from None
            await self._queue.acquire_on_behalf_of(ticket)
        with ExitStack() as stack:
            stack.callback(self._queue.release_on_behalf_of, ticket)
            yield clip if isinstance(clip, ClipInfo) else await self._probe(clip, clip_id, stack)

    async def _probe(
        self,
        clip: str | os.PathLike[str] | bytes | bytearray | memoryview,
        clip_id: str | None,
        stack: ExitStack,
    ) -> ClipInfo:
        from ..serve.video import probe

        line = self.session.line
        if isinstance(clip, bytes | bytearray | memoryview):
            with storage_errors(Path(tempfile.gettempdir())):
                file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="cliphive-clip-"))  # noqa: SIM115
                path = Path(file.name)

                def spool() -> str:
                    file.write(clip)
                    file.flush()
                    return hashlib.sha256(clip).hexdigest()[:16]

                name = await anyio.to_thread.run_sync(spool)
        else:
            path = Path(clip).absolute()
            name = self._name_of(path)
        info = await line.decoder.run(str(path), partial(probe, path, clip_id or name))
        info = msgspec.structs.replace(info, id=line.recorder.claim(info.id, info.sha256))
        line.recorder.append(EventRecord(name="clip_added", clip=info.id, data=msgspec.structs.asdict(info)))
        return info

    def _name_of(self, path: Path) -> str:
        root = self.session.experiment.clips
        inside = root is not None and Path(root) in path.parents
        name = path.relative_to(root or "").with_suffix("").as_posix() if inside else path.stem
        return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


@asynccontextmanager
async def open_runner(
    experiment: Experiment,
    *,
    host: Host | None = None,
    engine: Engine | None = None,
    strategy: Strategy | None = None,
    on_record: Listener | None = None,
    assignment: Assignment | None = None,
) -> AsyncGenerator[Runner]:
    """Start the experiment's server, wait until it is ready, and end it when the block is left.

    Works on trio and asyncio. Clean-up finishes however often the block is cancelled.

    Args:
        host: Your own place to run the model, instead of the one that the experiment names.
        engine: Your own rule engine, likewise.
        strategy: Your own way to question a clip, likewise.
        on_record: Called with every record as it is written. It must not block.
        assignment: The clips of a batch, for the command line; not part of the stable interface.

    Raises:
        SetupError: The experiment cannot work as given.
        ServerLost: The server did not get ready.
        NotEnded: The server could not be confirmed ended.
    """
    assignment = assignment or Assignment()
    totals = Totals()

    def listen(record: Record) -> None:
        totals.add(record)
        if on_record is not None:
            on_record(record)

    def new_host(spent: float) -> Host:
        return host or choose_host(experiment, spent=spent)

    async with (
        open_setup(experiment, assignment.ids, engine=engine, strategy=strategy) as setup,
        open_nursery() as tree,
    ):
        yield Runner(await tree.start(run_session, setup, new_host, assignment, listen), totals)
        tree.cancel_scope.cancel()

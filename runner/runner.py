"""The ``Runner``, for the library and the command line alike."""

import copy
import dataclasses
import inspect
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, cast, final

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from ..actors.calls import RunContext
from ..actors.clip_actor import clip_actor
from ..actors.recorder import Listener
from ..actors.tasks import UNWIND_SECONDS, CallerTask
from ..contracts.base import Value
from ..contracts.errors import Draining, SetupError
from ..contracts.media import ClipInfo
from ..contracts.records import Record
from ..contracts.result import ClipResult
from .canary.run import CanaryReport, run_canary
from .core import Core
from .intake import ClipSource, Job

T = TypeVar("T")
_Use = Callable[[RunContext, ClipInfo, Listener], Awaitable[T]]


@final
class Statistics(Value, frozen=True):
    """A snapshot of a runner. From ``clips_finished`` on, the fields are totals since it opened."""

    server_up: bool
    """At least one is."""
    servers: int
    servers_up: int
    clips_active: int
    """Taken in and not yet done, at most ``Experiment.queue``."""
    callers_waiting: int
    """For room in that queue."""
    calls_waiting: int
    """For room on a server."""
    sequences_in_flight: int
    sequence_limit: int

    clips_finished: int
    clips_failed: int
    calls: int
    """Samples that the server gave; replayed and borrowed ones do not count."""
    failed_attempts: int
    restarts: int
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    usd: float
    """NaN when someone else's server has answered calls and stated no cost. An owner's is for all."""


@final
class Runner:
    """Analyzes clips for any number of tasks on one event loop. Only ``open_runner`` makes one."""

    def __init__(self, core: Core) -> None:
        self._core = core

    @property
    def folder(self) -> Path | None:
        """The run folder that it records in, once it has been ready."""
        return self._core.folder

    @property
    def ready(self) -> bool:
        """Whether a clip would be served now, as far as the servers, the cap, the disk and a drain go."""
        core = self._core
        is_open = core.has_begun and not (
            core.is_closed or core.intake.is_closed or core.context.recorder.has_failed
        )
        return is_open and core.pool.takes_calls and core.pool.cap_error is None

    async def wait_ready(self) -> None:
        """Wait until it is ``ready``, however long that takes. Raises if it never can be."""
        await self._core.wait_begun()
        while not self.ready:
            self._core.check_open()
            if cap_error := self._core.pool.cap_error:
                raise copy.copy(cap_error)
            await self._core.pool.wait_change()

    async def analyze(
        self,
        clip: ClipSource,
        *,
        clip_id: str | None = None,
        priority: int = 0,
        wait: bool = True,
        on_record: Listener | None = None,
    ) -> ClipResult:
        """Ask all questions about one video, given as a path or as bytes.

        Args:
            clip_id: Its name in records. By default the file's name, or the hash of the bytes.
            priority: A higher one goes ahead of waiting clips, those of sharing runners too.
            wait: With the queue full, wait for room. If false, raise ``QueueFull`` instead.
            on_record: Called with each of this clip's records as it is written. It must not block.
                If it raises, the clip is cancelled and the error is raised from here.

        Returns:
            The result. If a call or the engine failed for good, its ``outcome`` is ``failed``.

        Raises:
            UnreadableClip: The file holds no video.
            RunStopped: No clip can go on now, as the server is lost, say, or the runner is closed.

        Cancelling abandons this clip's calls and no other's. What was recorded is not paid for again.
        """
        return await self._run_for_caller(self._run_clip, Job(clip, clip_id, priority, wait), on_record)

    @asynccontextmanager
    async def stream(
        self, clip: ClipSource, *, clip_id: str | None = None, priority: int = 0, wait: bool = True
    ) -> AsyncGenerator[AsyncIterator[Record]]:
        """Like ``analyze``, but gives the clip's records as they happen, ending with a ``ClipRecord``.

        Entering waits until the clip is taken in, and raises if it is refused. A later error is raised
        by the iterator. Leaving cancels the clip. The block holds no nursery, so a generator may yield
        inside it.
        """
        with self._core.serving_caller():
            await self._core.check_begun()
        # Unbounded, so that a slow reader holds no room on the server; one clip has few records.
        send, receive = anyio.create_memory_object_stream[Record](math.inf)
        task, taken_in = CallerTask[ClipResult](), anyio.Event()

        def listen(record: Record) -> None:
            with suppress(anyio.ClosedResourceError):  # cancelled twice, the reader did not wait for the end
                send.send_nowait(record)
            taken_in.set()

        async def work() -> ClipResult:
            try:
                return await self._take(task, self._run_clip, Job(clip, clip_id, priority, wait), listen)
            finally:
                send.close()
                taken_in.set()

        with receive, send:
            async with task.running(self._core.nursery, work):
                await taken_in.wait()
                if not receive.statistics().current_buffer_used:
                    await task.result()
                yield _Records(receive, task)

    async def canary(self, clip: ClipSource, *, on_record: Listener | None = None) -> CanaryReport:
        """Take one clip through the real path and check the set-up. A failed check is in the report."""
        return await self._run_for_caller(self._run_canary, Job(clip), on_record)

    async def drain(self, seconds: float) -> bool:
        """Take no more clips, wait that long at most for those taken in, and say whether all ended in time.

        Callers get ``Draining`` if they come later, if they still wait for the queue, or if their clip
        is cancelled at the limit. An owner's drain covers its sharers.
        """
        if not (isinstance(cast("object", seconds), int | float) and seconds >= 0):
            raise SetupError(f"drain takes a number of seconds, such as 30, and not {seconds!r}.")
        cores = (self._core, *self._core.sharers)
        for core in cores:
            core.refuse_clips()
        with anyio.move_on_after(seconds):
            for task in [task for core in cores for task in core.intake.taken_in]:
                await task.wait()
        late = [task for core in cores for task in core.intake.taken_in]
        for task in late:
            task.fail(
                Draining(f"This clip did not finish in the runner's last {seconds:g} s. Send it again.")
            )
        with anyio.move_on_after(UNWIND_SECONDS):
            for task in late:
                await task.wait()
        return not late

    def statistics(self) -> Statistics:
        core = self._core
        pool, queue = core.pool, core.intake.queue
        limiter = pool.limiter.statistics() if pool.servers else None
        spend = pool.spend if core.owner is None else core.context.own_spend if core.has_begun else None
        totals = dataclasses.replace(core.totals, restarts=(core.owner or core).totals.restarts)
        return Statistics(
            server_up=pool.servers_up > 0,
            servers=pool.size,
            servers_up=pool.servers_up,
            clips_active=queue.borrowed_tokens,
            callers_waiting=queue.tasks_waiting,
            calls_waiting=limiter.waiting_calls if limiter else 0,
            sequences_in_flight=limiter.in_flight if limiter else 0,
            sequence_limit=limiter.sequence_limit if limiter else 0,
            usd=0.0 if spend is None else spend.spent if spend.is_known else math.nan,
            **{
                name: total
                for name, total in dataclasses.asdict(totals).items()
                if name in Statistics.__struct_fields__
            },
        )

    async def _run_clip(self, context: RunContext, clip: ClipInfo, listener: Listener) -> ClipResult:
        return await clip_actor(context, self._core.plan, clip, listener)

    async def _run_canary(self, context: RunContext, clip: ClipInfo, listener: Listener) -> CanaryReport:
        return await run_canary(context, self._core.plan, context.condition, clip, listener)

    async def _run_for_caller(self, use: _Use[T], job: Job, on_record: Listener | None) -> T:
        with self._core.serving_caller():
            await self._core.check_begun()
        task = CallerTask[T]()
        listener = _guarded(on_record, task.fail)
        async with task.running(self._core.nursery, partial(self._take, task, use, job, listener)):
            return await task.result()

    async def _take(self, task: CallerTask[T], use: _Use[T], job: Job, listener: Listener) -> T:
        context = self._core.context.at(job.priority)
        with self._core.serving_caller():
            async with self._core.intake.taking(context, task, job, listener) as info:
                return await use(context, info, listener)


def core_of(runner: Runner) -> Core:
    return runner._core  # pyright: ignore[reportPrivateUsage]


class _Records:
    """Not a generator, which a reader who stops early would leave unfinished."""

    def __init__(self, receive: MemoryObjectReceiveStream[Record], task: CallerTask[ClipResult]) -> None:
        self._receive, self._task = receive, task

    def __aiter__(self) -> "_Records":
        return self

    async def __anext__(self) -> Record:
        with suppress(anyio.EndOfStream):
            return await self._receive.receive()
        await self._task.result()
        raise StopAsyncIteration


def _guarded(listener: Listener | None, on_error: Callable[[Exception], None]) -> Listener:
    """A listener is called in the middle of recording a reply, which its errors must not interrupt."""
    check_listener(listener)

    def listen(record: Record) -> None:
        try:
            if listener is not None:
                listener(record)
        except Exception as error:
            on_error(error)

    return listen


def check_listener(listener: Listener | None) -> None:
    if listener is not None and (inspect.iscoroutinefunction(listener) or not callable(listener)):
        raise SetupError("on_record must be a plain function. To await each record, use runner.stream().")

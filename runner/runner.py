"""The ``Runner``, for the library and the command line alike."""

import dataclasses
import inspect
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar, final

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream

from ..actors.calls import RunContext
from ..actors.clip_actor import clip_actor
from ..actors.method.plan import Plan
from ..actors.recorder import Listener
from ..actors.tasks import CallerTask
from ..contracts.base import Value
from ..contracts.errors import SetupError
from ..contracts.media import ClipInfo
from ..contracts.records import Record
from ..contracts.result import ClipResult
from .canary.run import CanaryReport, run_canary
from .experiment import Experiment
from .folder.totals import Totals
from .intake import ClipSource, Intake

T = TypeVar("T")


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
    """NaN when someone else's server has answered calls and stated no cost."""


@final
class Runner:
    """Analyzes clips for any number of tasks on one event loop. Only ``open_runner`` makes one."""

    def __init__(
        self, experiment: Experiment, plan: Plan, condition: str, context: RunContext, nursery: TaskGroup
    ) -> None:
        self.plan, self.condition, self.context = plan, condition, context
        self._nursery, self._totals = nursery, Totals()
        self._intake = Intake(experiment, context)
        self._run_clip = partial(clip_actor, context, plan)
        context.recorder.listeners.insert(0, self._totals.add)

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
                If it raises, the clip is cancelled and the error is raised from here.

        Returns:
            The result. If a call or the engine failed for good, its ``outcome`` is ``failed``.

        Raises:
            UnreadableClip: The file holds no video.
            RunStopped: No clip can go on now, as the server is lost, say, or the runner is closed.

        Cancelling abandons this clip's calls and no other's. What was recorded is not paid for again.
        """
        return await self._run_for_caller(self._run_clip, clip, clip_id, wait, on_record)

    @asynccontextmanager
    async def stream(
        self, clip: ClipSource, *, clip_id: str | None = None, wait: bool = True
    ) -> AsyncGenerator[AsyncIterator[Record]]:
        """Like ``analyze``, but gives the clip's records as they happen, ending with a ``ClipRecord``.

        Entering waits until the clip is taken in, and raises if it is refused. A later error is raised
        by the iterator. Leaving cancels the clip. The block holds no nursery, so a generator may yield
        inside it.
        """
        # Unbounded, so that a slow reader holds no room on the server; one clip has few records.
        send, receive = anyio.create_memory_object_stream[Record](math.inf)
        task, taken_in = CallerTask[ClipResult](), anyio.Event()

        def listen(record: Record) -> None:
            with suppress(anyio.ClosedResourceError):  # cancelled twice, the reader did not wait for the end
                send.send_nowait(record)
            taken_in.set()

        async def work() -> ClipResult:
            try:
                return await self._take(self._run_clip, clip, clip_id, wait, listen)
            finally:
                send.close()
                taken_in.set()

        with receive, send:
            async with task.running(self._nursery, work):
                await taken_in.wait()
                if not receive.statistics().current_buffer_used:
                    await task.result()
                yield _Records(receive, task)

    async def canary(self, clip: ClipSource, *, on_record: Listener | None = None) -> CanaryReport:
        """Take one clip through the real path and check the set-up. A failed check is in the report."""
        check = partial(run_canary, self.context, self.plan, self.condition)
        return await self._run_for_caller(check, clip, None, True, on_record)

    def statistics(self) -> Statistics:
        pool, queue = self.context.pool, self._intake.queue.statistics()
        limiter = pool.limiter.statistics()
        return Statistics(
            server_up=pool.servers_up > 0,
            servers=pool.size,
            servers_up=pool.servers_up,
            clips_active=queue.borrowed_tokens,
            callers_waiting=queue.tasks_waiting,
            calls_waiting=limiter.waiting_calls,
            sequences_in_flight=limiter.in_flight,
            sequence_limit=limiter.sequence_limit,
            usd=pool.spend.spent if pool.spend.is_known else math.nan,
            **{
                name: total
                for name, total in dataclasses.asdict(self._totals).items()
                if name in Statistics.__struct_fields__
            },
        )

    async def _run_for_caller(
        self,
        use: Callable[[ClipInfo, Listener], Awaitable[T]],
        clip: ClipSource,
        clip_id: str | None,
        wait: bool,
        on_record: Listener | None,
    ) -> T:
        task = CallerTask[T]()
        listener = _guarded(on_record, task.fail)
        async with task.running(self._nursery, partial(self._take, use, clip, clip_id, wait, listener)):
            return await task.result()

    async def _take(
        self,
        use: Callable[[ClipInfo, Listener], Awaitable[T]],
        clip: ClipSource,
        clip_id: str | None,
        wait: bool,
        listener: Listener,
    ) -> T:
        async with self._intake.taking(clip, clip_id, wait, listener) as info:
            return await use(info, listener)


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

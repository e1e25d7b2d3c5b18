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
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream

from ..actors.calls import RunContext
from ..actors.clip_actor import clip_actor
from ..actors.method.plan import Plan
from ..actors.pool import Pool
from ..actors.recorder import Listener
from ..actors.tasks import UNWIND_SECONDS, CallerTask
from ..contracts.base import Value
from ..contracts.errors import CLOSED, CliphiveError, Draining, RunStopped, ServerNotReady, SetupError
from ..contracts.media import ClipInfo
from ..contracts.records import Record
from ..contracts.result import ClipResult
from .canary.run import CanaryReport, run_canary
from .experiment import Experiment
from .folder.totals import Totals
from .intake import DRAINING, ClipSource, Intake, Job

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

    plan: Plan
    context: RunContext
    """Both from ``begin`` on."""

    def __init__(
        self, experiment: Experiment, pool: Pool, nursery: TaskGroup, owner: "Runner | None" = None
    ) -> None:
        self.experiment, self.pool, self.nursery, self.owner = experiment, pool, nursery, owner
        """The owner is the runner whose servers this one shares, if any."""
        self.condition = ""
        self.folder: Path | None = None
        """The run folder that it records in, once it has been ready."""
        self.sharers: set[Runner] = set()
        self._totals, self._intake = Totals(), Intake(experiment)
        self._start_over = anyio.Event()
        self._start_error: CliphiveError = RunStopped(CLOSED)

    def begin(self, plan: Plan, context: RunContext, folder: Path | None = None) -> None:
        """Take clips, now that a server has said what it is."""
        self.plan, self.context, self.condition, self.folder = plan, context, context.condition, folder
        context.recorder.listeners.insert(0, self._totals.add)
        self._start_over.set()

    def give_up(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """An ``__exit__``, for when all is closed. If it has not begun, callers get this error."""
        if isinstance(error, CliphiveError):
            self._start_error = error
        self._start_over.set()

    @property
    def has_begun(self) -> bool:
        return hasattr(self, "context")

    @property
    def ready(self) -> bool:
        """Whether a clip would be served now: a server takes calls, and the runner is not draining."""
        is_open = not (self.nursery.cancel_scope.cancel_called or self._intake.is_closed)
        return is_open and self.has_begun and self.pool.takes_calls

    async def wait_ready(self) -> None:
        """Wait until it is ``ready``, however long that takes. Raises if it never can be."""
        await self.wait_begun()
        while not self.ready:
            self.check_open()
            await self.pool.wait_change()

    async def wait_begun(self) -> None:
        if self.owner is not None:
            await self.owner.wait_begun()
        await self._start_over.wait()
        if not self.has_begun:
            raise copy.copy(self._start_error) from self._start_error.__cause__

    async def _check_begun(self) -> None:
        if self.has_begun:
            return
        if not (self.pool.servers or self.nursery.cancel_scope.cancel_called):
            cause = str(self.pool.latest_error) or "Try again shortly."
            raise ServerNotReady(f"The model server is not ready yet. {cause}")
        await self.wait_begun()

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
        await self._check_begun()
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
            async with task.running(self.nursery, work):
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
        runners = (self, *self.sharers)
        for runner in runners:
            runner._intake.close()
        with anyio.move_on_after(seconds):
            for task in [task for runner in runners for task in runner._intake.taken_in]:
                await task.wait()
        late = [task for runner in runners for task in runner._intake.taken_in]
        for task in late:
            task.fail(
                Draining(f"This clip did not finish in the runner's last {seconds:g} s. Send it again.")
            )
        with anyio.move_on_after(UNWIND_SECONDS):
            for task in late:
                await task.wait()
        return not late

    def check_open(self) -> None:
        """Raises ``RunStopped`` if it takes no more clips."""
        if self.nursery.cancel_scope.cancel_called:
            raise RunStopped(CLOSED)
        if self._intake.is_closed:
            raise Draining(DRAINING)

    def statistics(self) -> Statistics:
        pool, queue = self.pool, self._intake.queue
        limiter = pool.limiter.statistics() if pool.servers else None
        spend = pool.spend if self.owner is None else self.context.own_spend if self.has_begun else None
        totals = dataclasses.replace(self._totals, restarts=(self.owner or self)._totals.restarts)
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
        return await clip_actor(context, self.plan, clip, listener)

    async def _run_canary(self, context: RunContext, clip: ClipInfo, listener: Listener) -> CanaryReport:
        return await run_canary(context, self.plan, self.condition, clip, listener)

    async def _run_for_caller(self, use: _Use[T], job: Job, on_record: Listener | None) -> T:
        await self._check_begun()
        task = CallerTask[T]()
        listener = _guarded(on_record, task.fail)
        async with task.running(self.nursery, partial(self._take, task, use, job, listener)):
            return await task.result()

    async def _take(self, task: CallerTask[T], use: _Use[T], job: Job, listener: Listener) -> T:
        context = self.context.at(job.priority)
        async with self._intake.taking(context, task, job, listener) as info:
            return await use(context, info, listener)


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

"""The ``Runner``, for the library and the command line alike, and ``open_runner``, which assembles one."""

import dataclasses
import inspect
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, final

import anyio
from anyio.abc import TaskGroup, TaskStatus
from anyio.streams.memory import MemoryObjectReceiveStream

from ..actors.calls import RunContext
from ..actors.clip_actor import clip_actor
from ..actors.method.clip import StrategyFunction
from ..actors.method.plan import Plan
from ..actors.pool import Pool
from ..actors.recorder import Listener
from ..actors.tasks import CallerTask, open_nursery
from ..contracts.base import Value
from ..contracts.engine import Engine
from ..contracts.errors import SetupError
from ..contracts.events import Closed, Notice, Opened
from ..contracts.hosts import Host
from ..contracts.media import ClipInfo
from ..contracts.records import Record
from ..contracts.result import ClipResult
from ..serve.blocking import run_blocking
from .canary.run import CanaryReport, run_canary
from .experiment import Experiment
from .folder.manifest import ClipList
from .folder.read import money_of
from .folder.totals import Totals
from .hosts import choose_hosts
from .intake import ClipSource, Intake, new_decoder
from .prepare import make_plan, open_inputs
from .recording import RunFolder, open_folder
from .servers import open_pool

T = TypeVar("T")

_NO_FRAME_LISTS = (
    "This vLLM takes no frame lists, so frames go as images, which cost more tokens. "
    "Start it with --trust-request-mm-kwargs."
)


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
    _check_listener(listener)

    def listen(record: Record) -> None:
        try:
            if listener is not None:
                listener(record)
        except Exception as error:
            on_error(error)

    return listen


def _check_listener(listener: Listener | None) -> None:
    if listener is not None and (inspect.iscoroutinefunction(listener) or not callable(listener)):
        raise SetupError("on_record must be a plain function. To await each record, use runner.stream().")


@asynccontextmanager
async def open_runner(
    experiment: Experiment,
    *,
    host: Host | Sequence[Host] | None = None,
    engine: Engine | None = None,
    strategy: StrategyFunction | None = None,
    on_record: Listener | None = None,
) -> AsyncGenerator[Runner]:
    """Start the experiment's servers, wait until one is ready, and end them when the block is left.

    Works on trio and asyncio. Clean-up finishes however often the block is cancelled. Clips still under
    way then are cancelled, and their callers get ``RunStopped``.

    Args:
        host: Your own place to run the model, instead of the one that the experiment names. Several
            are replicas.
        engine: Your own rule engine, likewise.
        strategy: Your own way to question a clip, likewise.
        on_record: Called with every record as it is written. It must not block. Its errors are logged.

    Raises:
        SetupError: The experiment cannot work as given.
        ServerLost: No server got ready.
        SpendCapReached: Rented time used up the cap, so the block was cancelled and the server ended.
        NotEnded: A server could not be confirmed ended.
    """
    _check_listener(on_record)
    own_hosts = host if isinstance(host, Sequence) else [host] if host else []

    async def run(task_status: TaskStatus[Runner]) -> None:
        async with (
            open_inputs(experiment, engine=engine, strategy=strategy, own_host=bool(own_hosts)) as inputs,
            open_folder(inputs, ClipList(), on_record) as folder,  # the recorder
        ):
            earlier = [Path(experiment.out)] if experiment.out and experiment.spend_cap else []
            spend = folder.new_spend(spent := await run_blocking(money_of, *earlier))
            hosts = own_hosts or await run_blocking(
                choose_hosts, experiment, inputs.profile_for(None), None, spent.total
            )
            async with open_pool(  # the pod supervisors, their health supervisors, and the rent meter
                hosts, experiment, folder.recorder, spend, model=inputs.model, profile_of=inputs.profile_for
            ) as pool:
                plan = await run_blocking(make_plan, inputs, pool.model_id, pool.info)
                async with start_runner(plan, pool, folder) as runner:  # the clip actors, and their calls
                    task_status.started(runner)
                    await anyio.sleep_forever()

    # A task of its own, because a native asyncio cancellation pierces the shields of the task that it
    # is aimed at. Aimed at the caller, it reaches this clean-up only as a scope's cancellation.
    async with open_nursery() as nursery:
        yield await nursery.start(run)
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def start_runner(plan: Plan, pool: Pool, folder: RunFolder) -> AsyncGenerator[Runner]:
    """A runner on a pool that is ready. Leaving the block cancels its clips, and leaves the servers up."""
    experiment, recorder = folder.inputs.experiment, folder.recorder
    condition = await folder.accept(plan, pool.info)
    pool.forget_refusals()
    context = RunContext(
        pool=pool,
        recorder=recorder,
        decoder=new_decoder(experiment),
        profile=plan.profile,
        model_key=plan.model_key,
        call_timeout=experiment.call_timeout,
        clip_deadline=experiment.clip_deadline or experiment.deadline,
        condition=condition,
        shard=folder.shard,
        shards=experiment.shards,
    )
    recorder.event(
        Opened(
            condition=condition,
            server=pool.info.kind,
            profile=plan.profile.name,
            address=",".join(server.address for server in pool.servers.values()),
            may_bill=pool.spend.needs_prices,
        )
    )
    wanted = folder.inputs.profile_for(plan.model).frames
    if pool.info.kind == "vllm" and plan.profile.frames != wanted and folder.shard is None:
        recorder.event(Notice(message=_NO_FRAME_LISTS))
    before = pool.limiter.statistics().waited
    try:
        async with open_nursery() as clips:
            yield Runner(experiment, plan, condition, context, clips)
            clips.cancel_scope.cancel()
    finally:
        now = pool.limiter.statistics()
        waited = {limit: seconds - before.get(limit, 0) for limit, seconds in now.waited.items()}
        recorder.event(Closed(peak_in_flight=now.peak_in_flight, waited=waited))

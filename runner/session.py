"""Assembles the tree of one run, for a batch or a service: folder, recorder, spend meter and server."""

import os
import time
from collections.abc import AsyncGenerator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from ..actors.calls import RunContext
from ..actors.clip_actor import clip_actor
from ..actors.frames import Decoder
from ..actors.journal import ReplyIndex
from ..actors.limiter import Budget, Limiter
from ..actors.logs import Log
from ..actors.method import Strategy
from ..actors.recorder import FileRecorder, Listener, Recorder
from ..actors.supervisors.pod import PodSupervisor, Server
from ..actors.supervisors.spend import Spend
from ..actors.tasks import open_nursery
from ..contracts.answers import ClipResult
from ..contracts.engine import Engine
from ..contracts.errors import SetupError
from ..contracts.hosts import Endpoint, Host
from ..contracts.media import ClipInfo, Media
from ..contracts.model import Model, ServerInfo
from ..contracts.records import Record
from ..serve.hosts.local.files import cache_folder
from ..serve.model import open_model
from ..serve.model.delivery import check_delivery
from ..serve.secrets import hide_address
from .experiment import Experiment
from .folder.manifest import Assignment, holding_shard, settle_manifest
from .folder.money import money_of
from .folder.ownership import existing_manifest
from .folder.read import read_manifest
from .prepare import Condition, Setup, open_setup
from .servers import choose_host, known_model

SHORTEST_DECODE_TIMEOUT = 20.0
_CLIENT_MODULES = ("..serve.model.client", "..serve.model.transport", "httpcore", "httpcore2")
"""The last two are what the HTTP libraries would import with their first connection."""


@dataclass(frozen=True)
class Session:
    """A run whose server is ready."""

    experiment: Experiment
    condition: Condition
    line: RunContext

    async def run_clip(self, clip: ClipInfo, listener: Listener | None = None) -> ClipResult:
        deadline = self.experiment.clip_deadline or self.experiment.deadline
        return await clip_actor(self.line, self.condition.plan, clip, deadline=deadline, listener=listener)


def new_decoder(experiment: Experiment) -> Decoder:
    from ..serve.video import MediaCache

    stores = experiment.out is not None and experiment.cache_mb > 0
    cache = MediaCache(cache_folder() / "frames" if stores else None, experiment.cache_mb * 2**20)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = anyio.CapacityLimiter(min(max(2, cores), 16))
    return Decoder(cache.get, threads, max(experiment.stall, SHORTEST_DECODE_TIMEOUT))


@asynccontextmanager
async def open_session(
    experiment: Experiment,
    *,
    host: Host | None = None,
    engine: Engine | None = None,
    strategy: Strategy | None = None,
    on_record: Listener | None = None,
    assignment: Assignment | None = None,
) -> AsyncGenerator[Session]:
    """Gives the session once its server is ready. ``assignment`` has a batch's clips."""
    assignment = assignment or Assignment()
    check_delivery(experiment.delivery)
    log = Log(experiment.out)

    def listen(record: Record) -> None:
        try:
            log.record(record)
            if on_record is not None:
                on_record(record)
        except Exception as error:  # an onlooker may cost neither a reply nor the clean-up
            log.listener_failed(error)

    # A task of its own, because a native asyncio cancellation pierces the shields of the task that it
    # is aimed at. Aimed at the caller, it reaches this clean-up only as a scope's cancellation.
    async def run(task_status: TaskStatus[Session]) -> None:
        async with open_setup(experiment, assignment.ids, engine=engine, strategy=strategy) as setup:
            await _run_session(setup, host, assignment, listen, task_status)

    async with open_nursery() as tree:
        yield await tree.start(run)
        tree.cancel_scope.cancel()


async def _run_session(
    setup: Setup,
    own_host: Host | None,
    assignment: Assignment,
    listener: Listener,
    task_status: TaskStatus[Session],
) -> None:
    experiment = setup.experiment
    run = None if experiment.out is None else Path(experiment.out)

    def settle(model: str | None, server: ServerInfo | None) -> Condition:
        if run is None or assignment.part is not None:  # the parent of a part has seen to the manifest
            return setup.condition(model, server)
        return settle_manifest(run, setup, model, server, assignment)

    @asynccontextmanager
    async def connect(endpoint: Endpoint) -> AsyncGenerator[Model]:
        # This takes a second or more, so it happens while the server boots and before any timer starts.
        for module in _CLIENT_MODULES:
            await anyio.to_thread.run_sync(import_module, module, __package__, abandon_on_cancel=True)
        async with open_model(endpoint, experiment.delivery) as model:
            yield model

    async with _open_recorder(experiment, assignment, listener) as recorder:
        await anyio.to_thread.run_sync(settle, known_model(experiment), None)
        spend = await _open_spend(experiment, assignment, recorder)
        host = own_host or await anyio.to_thread.run_sync(choose_host, experiment, None, spend.spent)
        probe = await anyio.to_thread.run_sync(_load_video)
        conditions: list[Condition] = []

        async def configure(endpoint: Endpoint, model: Model, info: ServerInfo) -> Limiter:
            model_id = _model_id(experiment, endpoint, info)
            conditions.append(condition := await anyio.to_thread.run_sync(settle, model_id, info))
            model.use(endpoint.model or model_id, condition.profile)
            spend.needs_prices = endpoint.may_bill
            recorder.event(
                "opened",
                condition=condition.id,
                server=info.kind,
                profile=condition.profile.name,
                address=hide_address(endpoint.base_url),
                may_bill=endpoint.may_bill,
            )
            return Limiter(_budget(experiment, endpoint, info, assignment))

        supervisor = PodSupervisor(
            host=host,
            connect=connect,
            configure=configure,
            probe=probe if assignment.part is None else None,  # a part's would queue behind its siblings
            recorder=recorder,
            spend=spend,
            stall=experiment.stall,
            restarts=experiment.restarts,
            restart_window=experiment.restart_window,
        )
        async with open_nursery() as nursery:
            nursery.start_soon(spend.meter, lambda: host.usd_per_hour, time.time)
            server: Server = await nursery.start(supervisor.run)
            part, parts = assignment.part or (0, 1)
            line = RunContext(
                server=server,
                recorder=recorder,
                decoder=new_decoder(experiment),
                profile=conditions[0].profile,
                identity=conditions[0].identity,
                call_timeout=experiment.call_timeout,
                first_slot=part * max(1, (server.info.slots or 0) // parts),
            )
            task_status.started(Session(experiment, conditions[0], line))
            try:
                await anyio.sleep_forever()
            finally:
                statistics = server.limiter.statistics()
                recorder.event("closed", peak_in_flight=statistics.peak_in_flight, waited=statistics.waited)


async def _open_spend(experiment: Experiment, assignment: Assignment, recorder: Recorder) -> Spend:
    cap = experiment.spend_cap
    if cap is None or experiment.out is None:
        return Spend(recorder, cap=cap)
    money = await anyio.to_thread.run_sync(money_of, Path(experiment.out))
    if assignment.part is not None:  # its parent has worked out what is left for it
        return Spend(recorder, cap=cap, highest_price=money.highest_price)
    slices = experiment.slice[1]  # they may run at once, so each gets an equal part of what is left
    return Spend(recorder, cap=cap / slices, spent=money.total / slices, highest_price=money.highest_price)


def _load_video() -> Media:
    """Imports all that reading a clip needs, and gives the frames that show a server ready. Blocking."""
    from ..serve import video

    _ = video.MediaCache, video.probe
    return video.probe_media()


@asynccontextmanager
async def _open_recorder(
    experiment: Experiment, assignment: Assignment, listener: Listener | None
) -> AsyncGenerator[Recorder]:
    if experiment.out is None and experiment.reuse is None:
        yield Recorder(listener)
        return
    if experiment.out is None:
        raise SetupError("reuse copies borrowed replies into a run folder, so it needs out too.")
    run = Path(experiment.out)

    def open_files(stack: ExitStack) -> Recorder:
        part = None if assignment.part is None else assignment.part[0]
        existing_manifest(run)  # refuses a folder of the user's before anything is made in it
        path = stack.enter_context(holding_shard(run, experiment.slice, part))
        index = stack.enter_context(closing(ReplyIndex()))
        manifest = existing_manifest(run)
        for clip in manifest.clips.values() if manifest else ():
            index.claim(clip.id, clip.sha256)
        index.load(run)
        if experiment.reuse is not None and Path(experiment.reuse).resolve() != run.resolve():
            read_manifest(Path(experiment.reuse))
            index.load(Path(experiment.reuse), borrowed=True)
        return stack.enter_context(closing(FileRecorder(path, run / "media", index, listener)))

    with ExitStack() as stack:
        recorder = await anyio.to_thread.run_sync(open_files, stack)
        try:
            yield recorder
        finally:
            with anyio.move_on_after(5, shield=True):
                await recorder.flush()


def _model_id(experiment: Experiment, endpoint: Endpoint, info: ServerInfo) -> str:
    if model := known_model(experiment) or endpoint.model:
        return model
    if len(info.models) != 1:
        offer = ", ".join(info.models[:8]) + (", ..." if len(info.models) > 8 else "")
        raise SetupError(
            f"{hide_address(endpoint.base_url)} offers {offer or 'no model'}. "
            "Name the one to use with --model."
        )
    return info.models[0]


def _budget(experiment: Experiment, endpoint: Endpoint, info: ServerInfo, assignment: Assignment) -> Budget:
    share = 1 / assignment.part[1] if assignment.part else 1.0
    media_bytes = experiment.media_mb * 2**20
    if experiment.concurrency is not None:
        return Budget(
            sequences=experiment.concurrency,
            fixed=True,
            slots=info.slots,
            media_bytes=media_bytes,
            share=share,
        )
    return Budget(
        sequences=endpoint.max_sequences,
        kv_tokens=info.kv_tokens,
        block_tokens=info.block_tokens,
        batched_tokens=endpoint.max_batched_tokens,
        media_bytes=media_bytes,
        slots=info.slots,
        share=share,
    )

"""Assembles the tree of one run: folder, recorder, spend meter and pod supervisor."""

import os
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from ..actors.actor import clip_actor
from ..actors.calls import Line
from ..actors.frames import Decoder
from ..actors.groups import open_nursery
from ..actors.journal import ReplyIndex
from ..actors.limiter import Budget, Limiter
from ..actors.recorder import FileRecorder, Listener, Recorder
from ..actors.spend import Spend
from ..actors.supervisors.pod import PodSupervisor, Server
from ..contracts.answers import ClipResult
from ..contracts.errors import SetupError
from ..contracts.hosts import Endpoint, Host
from ..contracts.media import ClipInfo
from ..contracts.model import Model, ServerInfo
from ..serve.hosts.local.files import cache_folder
from ..serve.model import open_model
from .experiment import Experiment
from .folder import Assignment, holding_shard, settle_manifest, spent_on
from .hosting import known_model
from .setup import Condition, Setup
from .stored import read_manifest

SHORTEST_DECODE_TIMEOUT = 20.0


@dataclass(frozen=True)
class Session:
    """A run whose server is ready."""

    experiment: Experiment
    condition: Condition
    line: Line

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


async def run_session(
    setup: Setup,
    new_host: Callable[[float], Host],
    assignment: Assignment,
    listener: Listener | None,
    *,
    task_status: TaskStatus[Session],
) -> None:
    """Reports the session once its server is ready, and runs until cancelled.

    This is a task of its own because a native asyncio cancellation pierces the shields of the task
    that it is aimed at. Aimed at the caller, it reaches this clean-up only as a scope's cancellation.
    """
    from ..serve.video import probe_media

    experiment = setup.experiment
    run = None if experiment.out is None else Path(experiment.out)

    def settle(model: str | None, server: ServerInfo | None) -> Condition:
        if run is None or assignment.part is not None:  # the parent of a part has seen to the manifest
            return setup.condition(model, server)
        return settle_manifest(run, setup, model, server, assignment)

    async with _open_recorder(experiment, assignment, listener) as recorder:
        await anyio.to_thread.run_sync(settle, known_model(experiment), None)
        spent = 0.0
        if run is not None and experiment.spend_cap is not None and assignment.part is None:
            spent = await anyio.to_thread.run_sync(spent_on, run)
        host = new_host(spent)
        spend = Spend(recorder, cap=experiment.spend_cap, spent=spent)
        conditions: list[Condition] = []

        async def configure(endpoint: Endpoint, model: Model, info: ServerInfo) -> Limiter:
            model_id = _model_id(experiment, endpoint, info)
            conditions.append(condition := await anyio.to_thread.run_sync(settle, model_id, info))
            model.use(endpoint.model or model_id, condition.profile)
            recorder.event("opened", condition=condition.id, server=info.kind)
            return Limiter(_budget(experiment, endpoint, info, assignment))

        supervisor = PodSupervisor(
            host=host,
            connect=partial(open_model, delivery=experiment.delivery),
            configure=configure,
            probe=probe_media(),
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
            line = Line(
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
        path = stack.enter_context(holding_shard(run, experiment.slice, part))
        index = stack.enter_context(closing(ReplyIndex()))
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
            f"{endpoint.base_url} offers {offer or 'no model'}. Name the one to use with --model."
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

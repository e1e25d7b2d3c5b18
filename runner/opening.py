"""``open_runner``, which assembles a ``Runner`` and all that it needs."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import cast

import anyio
from anyio.abc import TaskStatus

from ..actors.calls import RunContext
from ..actors.logs import logged
from ..actors.method.clip import StrategyFunction
from ..actors.method.plan import Plan
from ..actors.pool import Pool
from ..actors.recorder import Listener
from ..actors.tasks import CallerTask, open_nursery
from ..contracts.engine import Engine
from ..contracts.errors import Draining, SetupError
from ..contracts.events import Closed, Notice, Opened
from ..contracts.hosts import Host
from ..serve.blocking import run_blocking
from .core import Core
from .experiment import Experiment
from .hosts import choose_hosts
from .intake import new_decoder
from .prepare import make_plan, open_inputs
from .recording import RunFolder
from .runner import Runner, check_listener, core_of
from .servers import open_pool
from .sharing import as_sharer, check_same_launch
from .worker_folder import worker_folder

_NO_FRAME_LISTS = (
    "This vLLM takes no frame lists, so frames go as images, which cost more tokens. "
    "Start it with --trust-request-mm-kwargs."
)


@asynccontextmanager
async def open_runner(
    experiment: Experiment,
    *,
    wait: bool = True,
    share: Runner | None = None,
    host: Host | Sequence[Host] | None = None,
    engine: Engine | None = None,
    strategy: StrategyFunction | None = None,
    on_record: Listener | None = None,
) -> AsyncGenerator[Runner]:
    """Start the experiment's servers, wait until one is ready, and end them when the block is left.

    Works on trio and asyncio. Clean-up finishes however often the block is cancelled. Clips still under
    way then are cancelled, and their callers get ``RunStopped``.

    Args:
        wait: If false, enter at once and keep trying until a server is ready; see ``Runner.ready``. A
            mistake that shows only later, such as a refused key, cancels the block and is raised.
        share: An open runner whose servers, limiter and spend cap this one uses. It then starts nothing,
            and ends only its own clips. Once the servers' owner closes, its callers get ``RunStopped``.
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
    check_listener(on_record)
    if share is not None:
        async with _sharing(experiment, share, host, engine, strategy, on_record) as sharer:
            yield sharer
        return
    own_hosts = host if isinstance(host, Sequence) else [host] if host else []

    async def run(task_status: TaskStatus[Runner]) -> None:
        with ExitStack() as last:
            async with (
                open_inputs(experiment, engine=engine, strategy=strategy, own_host=bool(own_hosts)) as inputs,
                worker_folder(inputs, on_record) as folder,  # the recorder
            ):
                await folder.open()
                spend = await folder.new_spend()
                hosts = own_hosts or await run_blocking(
                    choose_hosts, experiment, inputs.profile_for(None), None, spend.spent
                )
                async with (
                    open_pool(  # the pod supervisors, their health supervisors, and the rent meter
                        hosts,
                        experiment,
                        folder.current.recorder,
                        spend,
                        model=inputs.model,
                        profile_of=inputs.profile_for,
                        watches_idle=True,
                        wait=wait,
                    ) as pool,
                    _running(inputs.experiment, pool) as core,  # the clip actors, and their calls
                ):
                    last.push(core.give_up)
                    if not wait:
                        task_status.started(Runner(core))
                    await pool.begun.wait()
                    plan = await run_blocking(make_plan, inputs, pool.model_id, pool.info)
                    await folder.settle(plan, pool)
                    await _begin(core, plan, folder.current)
                    if wait:
                        task_status.started(Runner(core))
                    await core.watch_disk()

    # A task of its own, because a native asyncio cancellation pierces the shields of the task that it
    # is aimed at. Aimed at the caller, it reaches this clean-up only as a scope's cancellation.
    async with open_nursery() as nursery:
        yield await nursery.start(run)
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def _sharing(
    experiment: Experiment,
    share: Runner,
    host: Host | Sequence[Host] | None,
    engine: Engine | None,
    strategy: StrategyFunction | None,
    on_record: Listener | None,
) -> AsyncGenerator[Runner]:
    """The sharer lives in its owner's nursery, so it ends before the servers do, wherever its block is."""
    if not isinstance(cast("object", share), Runner):
        raise SetupError(f"share takes the runner that an `async with open_runner` gave, not {share!r}.")
    if host:
        raise SetupError("host and share each say where the model runs. Give only one.")
    core_of(share).check_open()
    owner = core_of(share).owner or core_of(share)
    pool, opened, changed = owner.pool, list[Core](), anyio.Event()
    model = pool.model_id if owner.has_begun else owner.experiment.model or experiment.model or ""
    own = as_sharer(experiment, owner.experiment, model)

    async def run() -> None:
        with ExitStack() as last:
            last.callback(changed.set)
            async with (
                open_inputs(own, engine=engine, strategy=strategy, own_host=True) as inputs,
                worker_folder(inputs, on_record, is_sharer=True) as folder,
                _running(inputs.experiment, pool, owner) as sharer,
            ):
                last.push(sharer.give_up)
                if not owner.has_begun:  # what needs no server is checked now, and the rest when it is there
                    await run_blocking(make_plan, inputs)
                    opened.append(sharer)
                    changed.set()
                    await owner.wait_begun()
                    as_sharer(experiment, owner.experiment, pool.model_id)
                check_same_launch(own, inputs.profile_for(pool.model_id), owner.plan.profile)
                plan = await run_blocking(make_plan, inputs, pool.model_id, pool.info)
                await folder.open(plan, pool.info)
                await _begin(sharer, plan, folder.current)
                opened.append(sharer)
                changed.set()
                await sharer.watch_disk()

    async def run_and_tell() -> None:
        try:
            await run()
        except Exception as error:
            # Its block goes on, so nothing else would say so.
            if opened and not (opened[0].has_begun or isinstance(error, Draining)):
                notice = Notice(message=f"A sharing runner will never be ready. {error}")
                logged(own.out, on_record)(notice.record(None))
            raise

    task = CallerTask[None]()
    async with task.running(owner.nursery, run_and_tell):
        await changed.wait()
        if not opened:
            await task.result()
        yield Runner(opened[0])


@asynccontextmanager
async def start_runner(plan: Plan, pool: Pool, folder: RunFolder) -> AsyncGenerator[Runner]:
    """A runner on a pool that is ready. Leaving the block cancels its clips, and leaves the servers up."""
    async with _running(folder.inputs.experiment, pool) as core:
        await _begin(core, plan, folder)
        yield Runner(core)


@asynccontextmanager
async def _running(experiment: Experiment, pool: Pool, owner: Core | None = None) -> AsyncGenerator[Core]:
    """A runner that has yet to begin."""
    before, core = pool.limiter.statistics().waited if pool.servers else {}, None
    try:
        async with open_nursery() as clips:
            core = Core(experiment, pool, clips, owner)
            try:
                if owner is not None:
                    owner.check_open()  # a drain may have begun meanwhile
                    owner.sharers.add(core)
                yield core
            finally:
                clips.cancel_scope.cancel()
                if owner is not None:
                    owner.sharers.discard(core)
    finally:
        if core is not None and core.has_begun:
            now = pool.limiter.statistics()
            waited = {limit: seconds - before.get(limit, 0) for limit, seconds in now.waited.items()}
            core.context.recorder.event(Closed(peak_in_flight=now.peak_in_flight, waited=waited))


async def _begin(core: Core, plan: Plan, folder: RunFolder) -> None:
    experiment, recorder, pool, owner = folder.inputs.experiment, folder.recorder, core.pool, core.owner
    condition = await folder.accept(plan, pool.info)
    pool.is_shared |= owner is not None
    if owner is None:  # or each sharer that opens would send the others back to a server that refuses them
        pool.forget_refusals()
    context = RunContext(
        pool=pool,
        recorder=recorder,
        decoder=new_decoder(experiment, threads=owner and owner.context.decoder.threads),
        profile=plan.profile,
        model_key=plan.model_key,
        call_timeout=experiment.call_timeout,
        clip_deadline=experiment.clip_deadline or experiment.deadline,
        condition=condition,
        shard=folder.shard,
        shards=experiment.shards,
        own_spend=owner and pool.spend.new_for_sharer(recorder),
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
    if pool.info.kind == "vllm" and plan.profile.frames != wanted and folder.shard is None and not owner:
        recorder.event(Notice(message=_NO_FRAME_LISTS))
    core.begin(plan, context, None if experiment.out is None else Path(experiment.out))

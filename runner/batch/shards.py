"""``--shards``: several processes on the same servers. This is both the parent's side and the child."""

import dataclasses
import math
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec

from ...actors.pool import Pool
from ...actors.recorder import Listener, recording_to
from ...actors.supervisors.availability import DRAIN_SECONDS
from ...actors.supervisors.shard import TICK, ShardSupervisor, ended_by
from ...actors.supervisors.spend import Spend
from ...actors.tasks import open_nursery
from ...contracts.base import Value
from ...contracts.errors import CliphiveError, RunStopped
from ...contracts.events import ShardEnded
from ...contracts.hosts import Endpoint
from ...contracts.media import ClipInfo
from ...contracts.model import ServerInfo
from ...contracts.pods import RESERVE
from ...contracts.records import CallRecord, Record
from ...contracts.scene import SceneTable
from ...serve.blocking import entering, run_blocking
from ...serve.environment import sources
from ...serve.files import storage_errors
from ...serve.hosts.attached import AttachedHost
from ...serve.hosts.guarded import Guarded
from ..experiment import Experiment
from ..folder.locks import records_path
from ..folder.manifest import ClipList
from ..folder.money import Money, usd_paid
from ..opening import start_runner
from ..prepare import Files, Inputs, make_plan, open_inputs
from ..private import hidden_settings, public, restored
from ..recording import open_folder
from ..runner import Runner, core_of
from ..servers import Parent, open_pool
from .passes import analyze_all

_ENDPOINTS = "CLIPHIVE_SHARD_ENDPOINTS"


class _Order(Value, frozen=True):
    """All that a shard process is told, but for the secrets, which are in its environment.

    It has the user's files as the parent read them, so an edit meanwhile changes nothing.
    """

    experiment: Experiment
    files: dict[bytes, bytes]
    scenes: dict[str, SceneTable | None] | None
    known_clips: tuple[str, ...]
    """Those against which the ids in the files were matched."""
    clips: tuple[ClipInfo, ...]
    shard: int
    server: ServerInfo
    ready: dict[int, ServerInfo]
    """The replicas that are up."""
    highest_price: float


async def run_shards(
    runner: Runner, inputs: Inputs, clips: Sequence[ClipInfo], listener: Listener
) -> list[ClipInfo]:
    """Split the clips and the budget between processes, and wait for those processes alone.

    Gives the clips that were under way when a server was lost. Only one process can tell which is to blame.
    """
    experiment, pool = inputs.experiment, core_of(runner).pool
    run, count = Path(experiment.out or ""), min(experiment.shards, len(clips))
    by_id = {clip.id: clip for clip in clips}
    spent, stops = [Money() for _ in range(count)], list[RunStopped]()
    suspects, replied = list[str](), set[str]()
    allowance = pool.spend.cap_left / max(count, 1)

    def launch(shard: int, ids: Sequence[str], singly: bool) -> Guarded:
        cap = max(allowance - spent[shard].total / (1 - RESERVE), 1e-12)
        serving = [each for each in pool.supervisors if not each.has_left]
        endpoints = {each.replica: each.endpoint for each in serving if each.endpoint}
        servers = list(pool.servers.values())
        own = msgspec.structs.replace(
            experiment,
            model=core_of(runner).plan.model,
            base_url=servers[0].endpoint.base_url,
            replicas=1,
            keep_warm=0,
            shards=count,
            serve_cmd=None,
            host=None,
            stage0_from=None,
            restarts=0,  # restarting the server is the parent's business
            queue=1 if singly else experiment.queue,
            spend_cap=None if experiment.spend_cap is None else cap,
        )
        order = _Order(
            experiment=public(own),
            files={os.fsencode(path): content for path, content in inputs.files.contents.items()},
            scenes=None if inputs.scenes is None else dict(inputs.scenes),
            known_clips=inputs.known_clips,
            clips=tuple(by_id[clip] for clip in ids),
            shard=shard,
            server=pool.info,
            ready={server.replica: server.info for server in servers if server.availability.is_open},
            highest_price=max(pool.spend.highest_price or 0.0, spent[shard].highest_price),
        )
        # The user's files may hold anything, so the order is private, and the shard deletes it once read.
        with storage_errors(Path(tempfile.gettempdir())):
            number, order_file = tempfile.mkstemp(prefix="cliphive-shard-")
            orders.callback(Path(order_file).unlink, missing_ok=True)
            with os.fdopen(number, "wb") as file:
                file.write(msgspec.msgpack.encode(order))
        log = run / "logs" / f"shard-{records_path(run, experiment.slice, shard).stem}.log"
        return Guarded(
            [sys.executable, "-P", "-m", __name__, order_file],
            env=sources().merged()
            | hidden_settings(own)
            | {_ENDPOINTS: msgspec.json.encode(endpoints).decode()},
            log=log,
            secrets=[word for each in endpoints.values() for word in (each.api_key or "", *each.secrets)],
        )

    def listen(shard: int, record: Record) -> None:
        spent[shard].add(record)
        pool.spend.spent += usd_paid(record)
        if isinstance(record, CallRecord):
            replied.add(record.server)
        listener(record)

    async def tell_of_progress() -> None:
        while True:
            await anyio.sleep(TICK)
            for server in list(pool.servers.values()):
                if server.address in replied:
                    replied.remove(server.address)
                    with suppress(OSError):
                        await run_blocking(_progress_file(experiment, server.replica).touch)

    async def supervise(supervisor: ShardSupervisor, ids: list[str]) -> None:
        try:
            suspects.extend(await supervisor.run(ids))
        except RunStopped as error:  # the other shards' replies on their way are paid for too
            stops.append(error)
            scope = nursery.cancel_scope
            scope.deadline = min(scope.deadline, anyio.current_time() + DRAIN_SECONDS)

    async with entering(ExitStack()) as orders, open_nursery() as background:
        background.start_soon(tell_of_progress)
        async with open_nursery() as nursery:
            for shard in range(count):
                supervisor = ShardSupervisor(
                    name=str(shard),
                    launch=partial(launch, shard),
                    records=records_path(run, experiment.slice, shard),
                    pool=pool,
                    recorder=core_of(runner).context.recorder,
                    listener=partial(listen, shard),
                    stall=experiment.stall,
                    restarts=experiment.restarts,
                )
                nursery.start_soon(supervise, supervisor, [clip.id for clip in clips[shard::count]])
        background.cancel_scope.cancel()
    if stops:
        raise stops[0]
    if suspects:
        await core_of(runner).context.recorder.reload()
    return [by_id[clip] for clip in suspects]


def _progress_file(experiment: Experiment, replica: int) -> Path:
    """The parent touches it as long as any shard gets replies from that server."""
    run = Path(experiment.out or "")
    return run / "logs" / f"shard-{records_path(run, experiment.slice).stem}.{replica}.progress"


async def _share_progress(experiment: Experiment, pool: Pool) -> None:
    """A server that is busy with another shard's calls is not frozen."""
    touched: dict[int, int] = {}
    while True:
        for replica, server in list(pool.servers.items()):
            with suppress(OSError):
                now = (await run_blocking(_progress_file(experiment, replica).stat)).st_mtime_ns
                if touched.get(replica) != now:
                    touched[replica], server.model.last_heard = now, anyio.current_time()
        await anyio.sleep(TICK)


class _ParentsServer(AttachedHost):
    def __init__(self, endpoint: Endpoint, *, is_ready: bool) -> None:
        """How long one that is not ready may take is the parent's business."""
        super().__init__(endpoint.base_url, boot_timeout=None if is_ready else math.inf)
        self._endpoint = endpoint


async def _ask(order: _Order) -> None:
    """The pipeline of ``open_runner``, on what the parent has read and started."""
    experiment = restored(order.experiment)
    endpoints = msgspec.json.decode(os.environ[_ENDPOINTS], type=dict[int, Endpoint])
    hosts = [_ParentsServer(each, is_ready=replica in order.ready) for replica, each in endpoints.items()]
    files = Files({os.fsdecode(path): content for path, content in order.files.items()})
    clips = ClipList(readable={clip.id: clip for clip in order.clips})
    async with (
        open_inputs(experiment, order.known_clips, files) as loaded,
        open_folder(
            inputs := dataclasses.replace(loaded, scenes=order.scenes), clips, None, order.shard
        ) as folder,
        open_pool(
            hosts,
            experiment,
            folder.recorder,
            Spend(folder.recorder, cap=experiment.spend_cap, highest_price=order.highest_price),
            model=inputs.model,
            profile_of=inputs.profile_for,
            parent=Parent(1 / experiment.shards, order.server, list(endpoints), order.ready),
        ) as pool,
        start_runner(make_plan(inputs, server=pool.info), pool, folder) as runner,
        open_nursery() as nursery,
    ):
        nursery.start_soon(_share_progress, experiment, pool)
        await analyze_all(runner, order.clips, experiment.queue, experiment.stall)
        nursery.cancel_scope.cancel()


async def _work(order: _Order) -> None:
    run = Path(order.experiment.out or "")
    records = records_path(run, order.experiment.slice, order.shard)

    async def beat() -> None:
        while True:
            with suppress(OSError):  # the recorder tells of that
                await run_blocking(os.utime, records)
            await anyio.sleep(1)

    ended = ShardEnded()
    try:
        async with open_nursery() as nursery:
            nursery.start_soon(beat)
            await _ask(order)
            nursery.cancel_scope.cancel()
    except CliphiveError as error:
        ended = ended_by(error)
    async with entering(recording_to(records)) as recorder:
        recorder.event(ended)


def _main(order_file: Path) -> None:
    order = msgspec.msgpack.decode(order_file.read_bytes(), type=_Order)
    order_file.unlink()
    anyio.run(_work, order, backend="trio")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))

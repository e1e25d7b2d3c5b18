"""``--shards``: several processes on one server. This module is both the parent's side and the child."""

import dataclasses
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec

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
from ...contracts.model import Model, ServerInfo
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
from ..folder.money import Money, dollars
from ..prepare import Files, Inputs, make_plan, open_inputs
from ..private import hidden_settings, public, restored
from ..recording import open_folder
from ..runner import Runner, start_runner
from ..servers import open_server
from .passes import analyze_all

_ENDPOINT = "CLIPHIVE_SHARD_ENDPOINT"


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
    shards: int
    server: ServerInfo
    highest_price: float


async def run_shards(
    runner: Runner, inputs: Inputs, clips: Sequence[ClipInfo], listener: Listener
) -> list[ClipInfo]:
    """Split the clips and the budget between processes, and wait for those processes alone.

    Gives the clips that were under way when the server was lost. Only one process can tell which is to blame.
    """
    experiment, server = inputs.experiment, runner.context.server
    run, count = Path(experiment.out or ""), min(experiment.shards, len(clips))
    by_id, progress = {clip.id: clip for clip in clips}, _progress_file(experiment)
    spent, stops = [Money() for _ in range(count)], list[RunStopped]()
    suspects, replies = list[str](), 0
    allowance = server.spend.cap_left / max(count, 1)

    def launch(shard: int, ids: Sequence[str], singly: bool) -> Guarded:
        cap = max(allowance - spent[shard].total / (1 - RESERVE), 1e-12)
        own = msgspec.structs.replace(
            experiment,
            model=runner.plan.model,
            base_url=server.endpoint.base_url,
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
            shards=count,
            server=server.info,
            highest_price=max(server.spend.highest_price or 0.0, spent[shard].highest_price),
        )
        # The user's files may hold anything, so the order is private, and the shard deletes it once read.
        with storage_errors(Path(tempfile.gettempdir())):
            number, order_file = tempfile.mkstemp(prefix="cliphive-shard-")
            orders.callback(Path(order_file).unlink, missing_ok=True)
            with os.fdopen(number, "wb") as file:
                file.write(msgspec.msgpack.encode(order))
        log = run / "logs" / f"shard-{records_path(run, experiment.slice, shard).stem}.log"
        endpoint = server.endpoint
        return Guarded(
            [sys.executable, "-P", "-m", __name__, order_file],
            env=sources().merged()
            | hidden_settings(own)
            | {_ENDPOINT: msgspec.json.encode(endpoint).decode()},
            log=log,
            secrets=[endpoint.api_key or "", *endpoint.secrets],
        )

    def listen(shard: int, record: Record) -> None:
        nonlocal replies
        spent[shard].add(record)
        server.spend.spent += dollars(record)
        replies += isinstance(record, CallRecord)
        listener(record)

    async def tell_of_progress() -> None:
        told = 0
        while True:
            await anyio.sleep(TICK)
            if told != (told := replies):
                with suppress(OSError):
                    await run_blocking(progress.touch)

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
                    availability=server.availability,
                    recorder=runner.context.recorder,
                    listener=partial(listen, shard),
                    stall=experiment.stall,
                    restarts=experiment.restarts,
                )
                nursery.start_soon(supervise, supervisor, [clip.id for clip in clips[shard::count]])
        background.cancel_scope.cancel()
    if stops:
        raise stops[0]
    if suspects:
        await runner.context.recorder.reload()
    return [by_id[clip] for clip in suspects]


def _progress_file(experiment: Experiment) -> Path:
    """The parent touches it as long as any shard gets replies."""
    run = Path(experiment.out or "")
    return run / "logs" / f"shard-{records_path(run, experiment.slice).stem}.progress"


async def _share_progress(progress: Path, model: Model) -> None:
    """A server that is busy with another shard's calls is not frozen."""
    touched = None
    while True:
        with suppress(OSError):
            if touched != (touched := (await run_blocking(progress.stat)).st_mtime_ns):
                model.last_heard = anyio.current_time()
        await anyio.sleep(TICK)


class _ParentsServer(AttachedHost):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint.base_url)
        self._endpoint = endpoint


async def _ask(order: _Order) -> None:
    """The pipeline of ``open_runner``, on what the parent has read and started."""
    experiment = restored(order.experiment)
    host = _ParentsServer(msgspec.json.decode(os.environ[_ENDPOINT], type=Endpoint))
    files = Files({os.fsdecode(path): content for path, content in order.files.items()})
    clips = ClipList(readable={clip.id: clip for clip in order.clips})
    async with (
        open_inputs(experiment, order.known_clips, files) as loaded,
        open_folder(
            inputs := dataclasses.replace(loaded, scenes=order.scenes), clips, None, order.shard
        ) as folder,
        open_server(
            host,
            experiment,
            folder.recorder,
            Spend(folder.recorder, cap=experiment.spend_cap, highest_price=order.highest_price),
            model=inputs.model,
            profile_of=inputs.profile_for,
            share=1 / order.shards,
            known_info=order.server,
        ) as server,
        start_runner(
            make_plan(inputs, server=server.info),
            server,
            folder,
            first_slot=order.shard * max(1, (server.info.slots or 0) // order.shards),
        ) as runner,
        open_nursery() as nursery,
    ):
        nursery.start_soon(_share_progress, _progress_file(experiment), server.model)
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

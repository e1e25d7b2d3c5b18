"""``--shards``: several processes on one server. This module is both the parent's side and the child."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec

from ..actors.recorder import FileRecorder, Listener
from ..actors.supervisors.availability import DRAIN_SECONDS
from ..actors.supervisors.shard import TICK, ShardSupervisor
from ..actors.tasks import open_nursery
from ..contracts.base import Value
from ..contracts.errors import CliphiveError, RunStopped
from ..contracts.hosts import Endpoint
from ..contracts.media import ClipInfo
from ..contracts.model import Model
from ..contracts.pods import RESERVE
from ..contracts.records import CallRecord, Record
from ..serve.environment import sources
from ..serve.files import write_atomically
from ..serve.hosts.attached import AttachedHost
from ..serve.hosts.guarded import Guarded
from .experiment import Experiment
from .folder.manifest import Assignment, records_path
from .folder.money import dollars
from .passes import analyze_all
from .private import hidden_settings, public, restored
from .session import Session, open_session

_ENDPOINT = "CLIPHIVE_SHARD_ENDPOINT"


class _Order(Value, frozen=True):
    """All that a shard process is told, but for the secrets, which are in its environment."""

    experiment: Experiment
    clips: tuple[ClipInfo, ...]
    others: tuple[str, ...]
    part: tuple[int, int]


async def run_shards(
    session: Session, clips: Sequence[ClipInfo], assignment: Assignment, listener: Listener
) -> None:
    """Split the clips and the budget between processes, and wait for those processes alone."""
    experiment, server = session.experiment, session.line.server
    run, count = Path(experiment.out or ""), min(experiment.shards, len(clips))
    progress = _progress_file(experiment)
    billed, stops = [0.0] * count, list[RunStopped]()
    allowance = server.spend.cap_left / max(count, 1)

    def launch(part: int, ids: Sequence[str], singly: bool) -> Guarded:
        cap = max(allowance - billed[part] / (1 - RESERVE), 1e-12)
        stem = run / "logs" / f"shard-{records_path(run, experiment.slice, part).stem}"
        own = msgspec.structs.replace(
            experiment,
            model=session.condition.model,
            base_url=server.endpoint.base_url,
            serve_cmd=None,
            host=None,
            restarts=0,  # restarting the server is the parent's business
            queue=1 if singly else experiment.queue,
            spend_cap=None if experiment.spend_cap is None else cap,
        )
        order = _Order(
            experiment=public(own),
            clips=tuple(assignment.clips[clip] for clip in ids),
            others=tuple(assignment.ids),
            part=(part, count),
        )
        write_atomically(order_file := Path(f"{stem}.json"), msgspec.json.encode(order))
        endpoint = server.endpoint
        return Guarded(
            [sys.executable, "-P", "-m", __name__, str(order_file)],
            env=sources().merged()
            | hidden_settings(own)
            | {_ENDPOINT: msgspec.json.encode(endpoint).decode()},
            log=Path(f"{stem}.log"),
            secrets=[endpoint.api_key or "", *endpoint.secrets],
        )

    def listen(part: int, record: Record) -> None:
        billed[part] += dollars(record)
        server.spend.spent += dollars(record)
        if isinstance(record, CallRecord):
            with suppress(OSError):
                progress.touch()
        listener(record)

    async def supervise(supervisor: ShardSupervisor, ids: list[str]) -> None:
        try:
            await supervisor.run(ids)
        except RunStopped as error:  # the other shards' replies on their way are paid for too
            stops.append(error)
            scope = nursery.cancel_scope
            scope.deadline = min(scope.deadline, anyio.current_time() + DRAIN_SECONDS)

    async with open_nursery() as nursery:
        for part in range(count):
            supervisor = ShardSupervisor(
                name=str(part),
                launch=partial(launch, part),
                records=records_path(run, experiment.slice, part),
                availability=server.availability,
                recorder=session.line.recorder,
                listener=partial(listen, part),
                stall=experiment.stall,
                restarts=experiment.restarts,
            )
            nursery.start_soon(supervise, supervisor, [clip.id for clip in clips[part::count]])
    if stops:
        raise stops[0]


def _progress_file(experiment: Experiment) -> Path:
    """The parent touches it for each reply that any shard gets."""
    run = Path(experiment.out or "")
    return run / "logs" / f"shard-{records_path(run, experiment.slice).stem}.progress"


async def _share_progress(progress: Path, model: Model) -> None:
    """A server that is busy with another shard's calls is not frozen."""
    touched = None
    while True:
        with suppress(OSError):
            if touched != (touched := progress.stat().st_mtime_ns):
                model.last_heard = anyio.current_time()
        await anyio.sleep(TICK)


class _ParentsServer(AttachedHost):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint.base_url)
        self._endpoint = endpoint


async def _work(order: _Order) -> None:
    host = _ParentsServer(msgspec.json.decode(os.environ[_ENDPOINT], type=Endpoint))
    run = Path(order.experiment.out or "")
    records = records_path(run, order.experiment.slice, order.part[0])
    assignment = Assignment(others=order.others, part=order.part)

    async def beat() -> None:
        while True:
            records.touch()
            await anyio.sleep(1)

    farewell: dict[str, object] = {}
    try:
        async with open_nursery() as nursery:
            nursery.start_soon(beat)
            async with open_session(restored(order.experiment), host=host, assignment=assignment) as session:
                model = session.line.server.model
                nursery.start_soon(_share_progress, _progress_file(order.experiment), model)
                await analyze_all(session, order.clips)
            nursery.cancel_scope.cancel()
    except CliphiveError as error:
        farewell = {"error": type(error).__name__, "message": str(error)}
    with closing(FileRecorder(records, run / "media", None, None)) as recorder:
        recorder.event("shard_ended", None, **farewell)


if __name__ == "__main__":
    anyio.run(_work, msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=_Order), backend="trio")

"""``--shards``: several processes on one server. This module is both the parent's side and the child."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
import msgspec

from ..actors.groups import open_nursery
from ..actors.recorder import FileRecorder, Listener, write_atomically
from ..actors.supervisors.shard import ShardSupervisor
from ..contracts.base import Value
from ..contracts.errors import CliphiveError
from ..contracts.hosts import Endpoint
from ..contracts.media import ClipInfo
from ..contracts.records import Record
from ..serve.hosts.attached import AttachedHost
from ..serve.hosts.guarded import Guarded
from .experiment import Experiment
from .folder import Assignment, dollars, records_path
from .passes import analyze_all
from .runner import Runner, open_runner

_KEY = "CLIPHIVE_SHARD_API_KEY"


class _Order(Value, frozen=True):
    """All that a shard process is told, but for the server's key."""

    experiment: Experiment
    endpoint: Endpoint
    clips: tuple[ClipInfo, ...]
    others: tuple[str, ...]
    part: tuple[int, int]


async def run_shards(
    runner: Runner, clips: Sequence[ClipInfo], assignment: Assignment, listener: Listener
) -> None:
    """Split the clips and the budget between processes, and wait for those processes alone."""
    session = runner.session
    experiment, server = session.experiment, session.line.server
    run, count = Path(experiment.out or ""), min(experiment.shards, len(clips))
    cap = experiment.spend_cap

    def launch(part: int, ids: Sequence[str], singly: bool) -> Guarded:
        stem = run / "logs" / f"shard-{records_path(run, experiment.slice, part).stem}"
        order = _Order(
            experiment=msgspec.structs.replace(
                experiment,
                model=session.condition.model,
                base_url=server.endpoint.base_url,
                serve_cmd=None,
                host=None,
                restarts=0,  # restarting the server is the parent's business
                queue=1 if singly else experiment.queue,
                spend_cap=None if cap is None else max(server.spend.cap_left / count, 1e-12),
            ),
            endpoint=msgspec.structs.replace(server.endpoint, api_key=None),
            clips=tuple(assignment.clips[clip] for clip in ids),
            others=tuple(assignment.ids),
            part=(part, count),
        )
        write_atomically(order_file := Path(f"{stem}.json"), msgspec.json.encode(order))
        env = {**os.environ, _KEY: server.endpoint.api_key or ""}
        return Guarded(
            [sys.executable, "-P", "-m", __name__, str(order_file)], env=env, log=Path(f"{stem}.log")
        )

    def listen(record: Record) -> None:
        server.spend.spent += dollars(record)
        listener(record)

    async with open_nursery() as nursery:
        for part in range(count):
            supervisor = ShardSupervisor(
                name=str(part),
                launch=partial(launch, part),
                records=records_path(run, experiment.slice, part),
                gate=server.gate,
                recorder=session.line.recorder,
                listener=listen,
                stall=experiment.stall,
                restarts=experiment.restarts,
            )
            nursery.start_soon(supervisor.run, [clip.id for clip in clips[part::count]])


class _ParentsServer(AttachedHost):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint.base_url)
        self._endpoint = msgspec.structs.replace(endpoint, api_key=os.environ.get(_KEY) or None)


async def _work(order: _Order) -> None:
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
            async with open_runner(
                order.experiment, host=_ParentsServer(order.endpoint), assignment=assignment
            ) as runner:
                await analyze_all(runner, order.clips)
            nursery.cancel_scope.cancel()
    except CliphiveError as error:
        farewell = {"error": type(error).__name__, "message": str(error)}
    with closing(FileRecorder(records, run / "media", None, None)) as recorder:
        recorder.event("shard_ended", None, **farewell)


if __name__ == "__main__":
    anyio.run(_work, msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=_Order), backend="trio")

"""One run from the command line: canary, clips or shards, and a verdict on whether it is complete."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Protocol

import anyio
import msgspec

from ...actors.clip_actor import end_record
from ...actors.recorder import FileRecorder, Listener
from ...contracts.answers import ClipResult
from ...contracts.errors import CanaryFailed, CliphiveError, SetupError, StorageError, UnreadableClip
from ...contracts.hosts import Host
from ...contracts.media import ClipInfo
from ...contracts.records import Record
from ..canary.run import CanaryReport, run_canary
from ..folder.manifest import holding_shard
from ..folder.read import MANIFEST
from ..passes import analyze_all
from ..session import Session, open_session
from ..shards import run_shards
from .runs import Job

_INTERRUPTED = "It was interrupted. The same command resumes."


class Watcher(Protocol):
    """Whoever shows one run as it goes."""

    def record(self, record: Record) -> None: ...

    def canary_record(self, record: Record) -> None: ...

    def canary_report(self, report: CanaryReport, usd_per_hour: float) -> None: ...


async def run_job(job: Job, host: Host, watcher: Watcher, *, canary_only: bool = False) -> None:
    """Raises what stops the run. Clips that fail are in the records."""
    # A batch has an end, so its restarts are counted over all of it.
    experiment = msgspec.structs.replace(job.experiment, restart_window=job.experiment.deadline)
    began = False  # until then the folder may be another runner's, or another condition's

    def listen(record: Record) -> None:
        nonlocal began
        began = True
        watcher.record(record)

    try:
        async with open_session(
            experiment, host=host, on_record=listen, assignment=job.assignment
        ) as session:
            await _run(session, job, host, watcher, canary_only)
    except (CliphiveError, anyio.get_cancelled_exc_class()) as error:
        if began:
            note_stop(job, str(error) if isinstance(error, CliphiveError) else _INTERRUPTED)
        elif isinstance(error, StorageError):
            raise SetupError(str(error)) from error
        raise


def note_stop(job: Job, message: str) -> None:
    """Leave the reason in the run folder, for whoever did not see the terminal."""
    if not (job.run / MANIFEST).exists():
        return
    with (
        suppress(CliphiveError),
        holding_shard(job.run, job.experiment.slice, None) as path,
        closing(FileRecorder(path, job.run / "media", None, None)) as recorder,
    ):
        recorder.event("stopped", message=message)


async def _run(session: Session, job: Job, host: Host, watcher: Watcher, canary_only: bool) -> None:
    experiment, todo = job.experiment, job.todo
    if canary_only or not (experiment.no_canary or job.canary_passed):
        clips = list(job.assignment.clips.values()) if canary_only else todo
        try:
            report = await _canary(session, clips, watcher.canary_record)
        except UnreadableClip as error:  # a run goes on, to name each such clip, and it makes no call
            if canary_only:
                raise SetupError(f"No clip can be decoded. {error}") from error
        else:
            watcher.canary_report(report, host.usd_per_hour)
            if report.failures:
                first = report.failures[0]
                raise CanaryFailed(
                    f'The canary failed on clip {report.clip}, at "{first.name}": {first.detail}'
                )
            # Its replies become answers before anything can stop the run.
            todo = sorted(todo, key=lambda clip: clip.id != report.clip)
    if canary_only:
        return
    for clip, cause in job.assignment.unreadable.items():
        session.line.recorder.append(end_record(ClipResult(clip=clip, outcome="unreadable", error=cause)))
    if experiment.shards > 1:
        await run_shards(session, todo, job.assignment, watcher.record)
    else:
        await analyze_all(session, todo)


async def _canary(session: Session, clips: Sequence[ClipInfo], listener: Listener) -> CanaryReport:
    """The clip with the longest prompt is the likeliest to show a fault. One clip's bad luck is no fault."""
    plan, cause = session.condition.plan, ""
    reports: list[CanaryReport] = []
    for clip in sorted(clips, key=lambda clip: -plan.need(clip).prefix_tokens):
        try:
            reports.append(await run_canary(session, clip, listener))
        except UnreadableClip as error:
            cause = str(error)
            continue
        if not reports[-1].inconclusive or len(reports) == 2:
            break
    if not reports:
        raise UnreadableClip(cause)
    return reports[-1]

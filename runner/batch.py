"""One run from the command line: canary, clips or shards, and a verdict on whether it is complete."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Protocol

import msgspec

from ..actors.actor import end_record
from ..actors.recorder import FileRecorder, Listener
from ..contracts.answers import ClipResult
from ..contracts.errors import CanaryFailed, CliphiveError, RunStopped, SetupError, UnreadableClip
from ..contracts.hosts import Host
from ..contracts.media import ClipInfo
from ..contracts.records import Record
from .canary import CanaryReport
from .experiment import Experiment
from .folder import holding_shard
from .job import Job
from .passes import analyze_all
from .runner import Runner, open_runner
from .shards import run_shards
from .stored import MANIFEST


class Watcher(Protocol):
    """Whoever shows one run as it goes."""

    def record(self, record: Record) -> None: ...

    def canary_record(self, record: Record) -> None: ...

    def canary_report(self, report: CanaryReport, usd_per_hour: float) -> None: ...


async def run_job(job: Job, host: Host, watcher: Watcher, *, canary_only: bool = False) -> None:
    """Raises what stops the run. Clips that fail are in the records."""
    # A batch has an end, so its restarts are counted over all of it.
    experiment = msgspec.structs.replace(job.experiment, restart_window=job.experiment.deadline)
    try:
        await _run(experiment, job, host, watcher, canary_only)
    except CliphiveError as error:
        if not isinstance(error, SetupError):
            note_stop(job, str(error))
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


async def _run(experiment: Experiment, job: Job, host: Host, watcher: Watcher, canary_only: bool) -> None:
    async with open_runner(
        experiment, host=host, on_record=watcher.record, assignment=job.assignment
    ) as runner:
        if canary_only or not (experiment.no_canary or job.canary_passed):
            clips = list(job.assignment.clips.values()) if canary_only else job.todo
            report = await _canary(runner, clips, watcher.canary_record)
            watcher.canary_report(report, host.usd_per_hour)
            if report.failures:
                first = report.failures[0]
                raise CanaryFailed(
                    f'The canary failed on clip {report.clip}, at "{first.name}": {first.detail}'
                )
        if canary_only:
            return
        for clip, cause in job.assignment.unreadable.items():
            runner.session.line.recorder.append(
                end_record(ClipResult(clip=clip, outcome="unreadable", error=cause))
            )
        if experiment.shards > 1:
            await run_shards(runner, job.todo, job.assignment, watcher.record)
        else:
            await analyze_all(runner, job.todo)


async def _canary(runner: Runner, clips: Sequence[ClipInfo], listener: Listener) -> CanaryReport:
    """The clip with the longest prompt is the likeliest to show a fault."""
    plan, cause = runner.session.condition.plan, ""
    for clip in sorted(clips, key=lambda clip: -plan.need(clip).prefix_tokens):
        try:
            return await runner.canary(clip, on_record=listener)
        except UnreadableClip as error:
            cause = str(error)
    raise RunStopped(f"No clip that is left to do can be decoded. {cause}")

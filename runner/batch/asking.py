"""One run on a ready server: the canary, then the clips, in this process or in shards."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Protocol

from ...actors.recorder import Listener
from ...contracts.base import digest
from ...contracts.errors import CanaryFailed, SetupError, UnreadableClip
from ...contracts.events import Notice
from ...contracts.media import ClipInfo
from ...contracts.records import Record, end_record
from ...contracts.result import ClipResult
from ..canary.run import CanaryReport
from ..canary.worst import difficulty
from ..runner import Runner, core_of
from .passes import analyze_all
from .runs import Run
from .shards import run_shards

_MOST_CANARY_CLIPS = 10
"""A provider's filter may keep back the replies about several clips in a row."""


class Watcher(Protocol):
    """Whoever shows one run as it goes."""

    def record(self, record: Record, /) -> None: ...

    def canary_record(self, record: Record) -> None: ...

    def canary_report(self, report: CanaryReport, usd_per_hour: float) -> None: ...

    def started(self, runner: Runner) -> None: ...

    def failed(self) -> None:
        """The run has stopped early, though the batch goes on."""


class _Proofs:
    """What the canary has shown of this set-up on a server that is kept warm."""

    def __init__(self, runner: Runner, run: Run) -> None:
        self._plan = core_of(runner).plan
        learned = (server.endpoint.learned for server in core_of(runner).pool.servers.values())
        self._hardest = [each.canaries for each in learned if each]
        self._set_up = digest(
            core_of(runner).context.condition,
            self._plan.tags,
            self._plan.shortlist_key,
            run.experiment.delivery,
        )

    def speak_for(self, clips: Sequence[ClipInfo]) -> bool:
        hardest = max((each[self._set_up] for each in self._hardest if self._set_up in each), default=None)
        return hardest is not None and all(difficulty(self._plan, clip) <= hardest for clip in clips)

    def note(self, passed: ClipInfo | None) -> None:
        """The latest canary decides: one that fails undoes the earlier ones."""
        for hardest in self._hardest:
            earlier = hardest.pop(self._set_up, (0, 0))
            if passed is not None:
                hardest[self._set_up] = max(earlier, difficulty(self._plan, passed))


async def ask_clips(runner: Runner, run: Run, watcher: Watcher, *, canary_only: bool) -> None:
    """Raises what stops the run. Clips that fail are in the records."""
    experiment, todo = run.experiment, run.todo
    proofs = _Proofs(runner, run)
    is_due = not (experiment.no_canary or run.canary_passed)
    if is_due and not canary_only and proofs.speak_for(todo):
        is_due = False
        core_of(runner).context.recorder.event(
            Notice(message="The canary has passed on this warm server already.")
        )
    if canary_only or is_due:
        clips = list(run.clips.readable.values()) if canary_only else todo
        try:
            *passed_over, report = await _canary(runner, clips, run.losses, watcher.canary_record)
        except UnreadableClip as error:  # a run goes on, to name each such clip, and it makes no call
            if canary_only:
                raise SetupError(f"No clip can be decoded. {error}") from error
        else:
            watcher.canary_report(report, core_of(runner).pool.spend.usd_per_hour)
            proofs.note(None if report.failures else run.clips.readable[report.clip])
            if report.failures:
                first = report.failures[0]
                raise CanaryFailed(
                    f'The canary failed on clip {report.clip}, at "{first.name}": {first.detail}'
                )
            # Its replies become answers before anything can stop the run.
            todo = sorted(todo, key=lambda clip: clip.id != report.clip)
            for other in (each for each in passed_over if each.set_aside):
                todo = [clip for clip in todo if clip.id != other.clip]
                result = ClipResult(clip=other.clip, outcome="set_aside", error=other.set_aside)
                core_of(runner).context.recorder.append(end_record(result))
    if canary_only:
        return
    for clip, cause in run.clips.unreadable.items():
        core_of(runner).context.recorder.append(
            end_record(ClipResult(clip=clip, outcome="unreadable", error=cause))
        )
    if experiment.shards > 1:  # only this process can tell which clip takes the server down
        unsuspected = list(takewhile(lambda clip: not run.losses[clip.id], todo))
        todo = await run_shards(runner, run.inputs, unsuspected, watcher.record) + todo[len(unsuspected) :]
    # A clip that the server was lost on twice goes alone, so that a third time names it alone.
    for singly, clips in groupby(todo, lambda clip: run.losses[clip.id] > 1):
        await analyze_all(runner, list(clips), 1 if singly else experiment.queue, experiment.stall)


async def _canary(
    runner: Runner, clips: Sequence[ClipInfo], losses: Counter[str], listener: Listener
) -> list[CanaryReport]:
    """The worst case goes first. One clip's bad luck is no fault, so the last report counts."""
    cause = ""
    reports: list[CanaryReport] = []
    for clip in sorted(
        clips, key=lambda clip: (-losses[clip.id], difficulty(core_of(runner).plan, clip)), reverse=True
    ):
        try:
            reports.append(await runner.canary(clip, on_record=listener))
        except UnreadableClip as error:
            cause = str(error)
            continue
        tries = sum(not (report.withheld or report.set_aside) for report in reports)
        if not reports[-1].inconclusive or tries == 2 or len(reports) == _MOST_CANARY_CLIPS:
            break
    if not reports:
        raise UnreadableClip(cause)
    return reports

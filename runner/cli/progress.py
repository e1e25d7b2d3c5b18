"""Follows one run's records, and keeps its line of progress up to date."""

import math
import time
from itertools import islice

from rich.text import Text

from ...actors.method.condition import idle_flags
from ...actors.method.plan import Plan
from ...actors.pool import Pool
from ...contracts.events import JoltFound, Notice, ServerStopped, typed
from ...contracts.model import ServerInfo
from ...contracts.records import CallRecord, ClipRecord, FailureRecord, MediaRecord, Record
from ...contracts.words import counted, duration, plain
from ..batch.runs import Run
from ..canary.checks import Check
from ..canary.run import CanaryReport
from ..folder.status import Pace
from ..folder.totals import Timing
from ..hosts import attached_provider
from ..runner import Runner, core_of
from . import results
from .advice import Measured, has_spare_gpus
from .console import Screen
from .frames_sent import FramesSent

PLAIN_EVERY = 10.0
"""Seconds between progress lines when there is no terminal."""


class RunView:
    """Shows one run."""

    def __init__(self, terminal: Screen, run: Run) -> None:
        self._terminal, self._run, self._prefix = terminal, run, f"{run.label}: " if run.label else ""
        self._timing, self._pace, self._canary_timing = Timing(), Pace(), Timing()
        self._plan = run.plan
        self._pool: Pool | None = None
        self._projected: Measured | None = None
        self._began = self._printed = time.monotonic()
        self._frames = FramesSent()
        self._canary_calls = 0
        self._checked = self._stopped_server = self._failed = False
        self._projection = ""
        self._total = len(run.clips.readable)
        # A study's cells come by the dozen, and its table follows them.
        self._is_brief = bool(run.experiment.grid) and not terminal.canary_only
        self._bar = terminal.bars.add_task(f"{self._prefix}getting the server ready", total=None)

        if not run.todo and not terminal.canary_only:
            self._warn_of_idle_flags(run.plan)

    def started(self, runner: Runner) -> None:
        plan, say = core_of(runner).plan, self._terminal.say
        self._plan, self._pool = plan, core_of(runner).pool
        say(f"{self._prefix}Condition: {core_of(runner).context.condition}", "dim")
        if plan.served_model != plan.model:
            self._terminal.warn(
                f"{self._prefix}The server answers for {plan.model} with {plan.served_model}, "
                "so the answers are recorded under that name."
            )
        if plan.profile.name == "generic" and self._run.experiment.profile is None:
            say(f"{self._prefix}No profile matches this model; --profile can name one.", "dim")
        self._warn_of_idle_flags(plan)

    def _warn_of_idle_flags(self, plan: Plan) -> None:
        for sentence in idle_flags(plan):
            self._terminal.warn(self._prefix + sentence)

    def failed(self) -> None:
        self._failed = True

    def record(self, stored: Record, /) -> None:
        self._timing.add(stored)
        self._pace.add(stored)
        match record := typed(stored):
            case CallRecord() | ClipRecord():
                self._progress()
                if isinstance(record, ClipRecord) and record.retryable:
                    self._terminal.warn(f"{self._prefix}Clip {record.clip} failed: {record.error}")
            case MediaRecord():
                self._note_frames(record)
            case JoltFound(jolt=jolt) if jolt.weak and stored.clip:
                self._frames.weak_jolts.add(stored.clip)
            case FailureRecord(phase="server", kind="restart") | FailureRecord(phase="shard"):
                self._terminal.warn(f"{self._prefix}{record.causes[0]}")
            case Notice():
                self._terminal.warn(self._prefix + record.message)
            case ServerStopped():
                self._stopped_server = True
            case _:
                pass

    def _note_frames(self, record: MediaRecord) -> None:
        """The first clip's are shown at once, so that a wrong size costs no whole run."""
        is_first = not self._frames
        self._frames.add(record, self._run.clips.readable.get(record.clip))
        if is_first:
            self._terminal.say(f"{self._prefix}{self._frames}", "yellow" if self._frames.has_gaps else "dim")

    def canary_record(self, record: Record) -> None:
        if isinstance(record, MediaRecord) and not self._frames:
            self._note_frames(record)
        self._canary_calls += isinstance(record, CallRecord)
        self._canary_timing.add(record)
        if record.clip:
            self._update(f"canary on clip {record.clip}: {counted(self._canary_calls, 'call')}", None)

    def canary_report(self, report: CanaryReport, usd_per_hour: float) -> None:
        self._checked = True
        emit = self._terminal.show if self._terminal.canary_only else self._terminal.tell
        checks = [
            each for each in report.checks if not self._is_brief or each.result in ("warning", "failed")
        ]
        if checks:
            emit(Text(plain(f"{self._prefix}Canary, on clip {report.clip}:"), style="bold"))
        for check in checks:
            emit(results.check_line(check))
        self._projection = (
            "" if report.failures else results.projection(report, self._run, usd_per_hour, self._turns())
        )
        if self._projection:
            self._projected = self._measured(report)
        if self._projected and self._is_brief:
            emit(Text(plain(f"{self._prefix}The canary passed. {self._projection}")))
        elif self._projected and not self._terminal.canary_only:
            for line in (self._projection, *results.faster(self._projected)):
                emit(Text(line))

    def _turns(self) -> int:
        """Clips for each server."""
        return math.ceil(self._total / (self._pool.size if self._pool else 1))

    def _measured(self, canary: CanaryReport | None = None) -> Measured:
        """The run as it went, or as the canary's clip projects it."""
        clips, start_up = self._run.clips.readable, self._timing.start_up
        return Measured(
            timing=self._canary_timing if canary else self._timing,
            rates=self._canary_timing.workload.rates() or self._timing.workload.rates(),
            scale=self._turns() if canary else 1,
            start_up=start_up,
            seconds=start_up + canary.seconds * self._turns() if canary else time.monotonic() - self._began,
            experiment=self._run.experiment,
            plan=self._plan,
            server=self._pool.info if self._pool else ServerInfo(),
            clips=list(clips.values()) if canary else self._run.todo,
        )

    def finish(self, *, stopped: bool, server_ended: bool) -> None:
        terminal = self._terminal
        terminal.bars.remove_task(self._bar)
        if terminal.canary_only:
            if self._checked:
                terminal.show(results.check_line(self._stop_check(server_ended)))
                terminal.show(Text(self._projection))
            if self._projected:
                spare_gpu = not stopped and has_spare_gpus(self._run.experiment, self._plan)
                for line in results.faster(self._projected, spare_gpu=spare_gpu):
                    terminal.show(Text(line))
        elif not (stopped or self._failed):
            if self._run.label:
                terminal.show(Text(plain(f"{self._run.label}:"), style="bold"))
            for line in islice(results.time_spent(self._measured()), 1 if self._is_brief else None):
                terminal.show(Text(line, style="dim"))
            if self._frames and (self._frames.has_gaps or not self._is_brief):
                terminal.show(Text(plain(str(self._frames)), style="yellow" if self._frames.has_gaps else ""))
            for part in results.verdicts(self._run):
                terminal.show(part)
        elif self._timing.totals.calls:
            terminal.say(f"{self._prefix}{self._progress_text()}. The same command resumes.")

    def _stop_check(self, server_ended: bool) -> Check:
        name = "the server stops"
        if not server_ended:
            return Check(name=name, result="failed", detail="it could not be confirmed ended")
        if self._prefix or attached_provider(self._run.experiment) or not self._stopped_server:
            return Check(name=name, result="not checked", detail="this run does not end it")
        return Check(name=name, result="ok", detail="confirmed ended")

    def _finished(self) -> int:
        return self._total - len(self._run.todo) + self._timing.totals.clips_finished

    def _progress_text(self) -> str:
        totals, ratio = self._timing.totals, self._timing.hit_ratio
        parts = [f"{self._finished()}/{self._total} clips", counted(totals.calls, "call")]
        parts += [] if ratio is None else [f"{ratio:.0%} cached"]
        parts += [counted(totals.failed_attempts, "failed attempt")] if totals.failed_attempts else []
        if self._pool and self._pool.size > 1 and self._pool.servers_up:
            parts.append(f"{self._pool.servers_up}/{self._pool.size} servers up")
        return ", ".join(parts)

    def _progress(self) -> None:
        if self._terminal.live or time.monotonic() - self._printed >= PLAIN_EVERY:
            left = self._pace.seconds_left(self._total - self._finished())
            self._update(
                self._progress_text() + (f", about {duration(left)} left" if left else ""), self._total
            )

    def _update(self, text: str, total: int | None) -> None:
        text = plain(self._prefix + text)
        self._terminal.bars.update(self._bar, description=text, total=total, completed=self._finished())
        if not self._terminal.live and time.monotonic() - self._printed >= PLAIN_EVERY:
            self._printed = time.monotonic()
            self._terminal.say(text)

"""The canary: one clip through the real path, then a few probes, to stop a bad set-up early.

It writes to a journal of its own, which replays nothing, so every check reaches the server. Its
replies join the run's journal only if it passes.
"""

import dataclasses
import math
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from ...actors.calls import ClipCalls
from ...actors.clock import ClipClock
from ...actors.method import read_answer, writer_faults
from ...actors.recorder import FileRecorder, Listener, Recorder
from ...contracts.answers import ClipResult, Reading
from ...contracts.base import Value
from ...contracts.errors import AccessDenied, ClipError, UnreadableClip
from ...contracts.media import ClipInfo, MediaSpec
from ...contracts.model import Request, Usage
from ...contracts.records import CallRecord, FailureRecord, MediaRecord, Record, SceneRecord
from ...serve.model.tokens import has_formula, media_tokens, text_tokens
from ..folder.manifest import records_path
from ..folder.money import dollars
from ..session import Session
from . import checks
from .checks import Check


class CanaryReport(Value, frozen=True):
    clip: str
    checks: tuple[Check, ...]
    seconds: float
    """What the clip took, alone on the server, without the probes."""
    usd: float
    """What its calls were billed; NaN when someone else's server did not say."""
    inconclusive: bool = False
    """It failed for a reason that may pass, or may be this clip's alone."""

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.result == "failed"]


@dataclasses.dataclass
class _Probed:
    """What the probes found; ``None`` for what was not measured."""

    again: Reading | None = None
    repeat: Usage | None = None
    video_tokens: int | None = None
    expected_tokens: int | None = None
    tokens_of_fewer: int | None = None
    tokens_of_more: int | None = None
    expected_rise: float | None = None


async def run_canary(session: Session, clip: ClipInfo, listener: Listener | None) -> CanaryReport:
    """Raises ``UnreadableClip`` if this clip can show nothing, and ``RunStopped`` if the server is lost."""
    records: list[Record] = []

    def listen(record: Record) -> None:
        records.append(record)
        if usd := dollars(record):  # at once, so that it counts however the canary ends
            main.event("spend", usd=usd, estimated=False, call=True)
        if listener is not None:
            listener(record)

    adopted: list[CallRecord | MediaRecord] = []
    main = session.line.recorder
    with _own_journal(session, listen) as recorder:
        trial = dataclasses.replace(session, line=dataclasses.replace(session.line, recorder=recorder))
        report, of_clip = await _try(trial, clip, records)
    for record in () if report.failures else of_clip:
        if isinstance(record, MediaRecord) or (
            isinstance(record, CallRecord) and main.recall(clip.id, record.key) is None
        ):
            main.append(record)
            adopted.append(record)
    if moved := sum(map(dollars, adopted)):  # these dollars are in their calls' own records now
        main.event("spend", usd=-moved, estimated=False)
    name = "canary_failed" if report.failures else "canary_passed"
    main.event(name, clip.id, condition=session.condition.id, checks=report.checks)
    await main.flush()
    return report


@contextmanager
def _own_journal(session: Session, listener: Listener) -> Generator[Recorder]:
    experiment = session.experiment
    if experiment.out is None:
        yield Recorder(listener)
        return
    run = Path(experiment.out)
    path = run / "logs" / f"canary-{records_path(run, experiment.slice).name}"
    with closing(FileRecorder(path, run / "media", None, listener)) as recorder:
        yield recorder


async def _try(session: Session, clip: ClipInfo, records: list[Record]) -> tuple[CanaryReport, list[Record]]:
    began, probed = anyio.current_time(), _Probed()
    try:
        result = await session.run_clip(clip)
    except AccessDenied as error:
        result = ClipResult(clip=clip.id, outcome="failed", error=str(error))
    if result.outcome == "unreadable":
        raise UnreadableClip(result.error)
    seconds, of_clip = anyio.current_time() - began, list(records)
    if result.outcome == "finished":
        with suppress(ClipError):  # a probe that cannot be made leaves its check "not checked"
            await _probe(session, clip, result, probed)
    report = CanaryReport(
        clip=clip.id,
        checks=_judge(session, result, of_clip, probed),
        seconds=seconds,
        usd=sum(map(dollars, of_clip)) if session.line.server.spend.is_known else math.nan,
        inconclusive=result.retryable,
    )
    return report, of_clip


async def _probe(session: Session, clip: ClipInfo, result: ClipResult, probed: _Probed) -> None:
    line, plan = session.line, session.condition.plan
    async with line.server.limiter.seat(plan.need(clip)) as seat:
        calls = ClipCalls(line, clip.id, seat, ClipClock(anyio.CancelScope()), None)
        # A clip that is shown in parts may not fit whole.
        whole, *_ = plan.views(clip) or [plan.windows.whole(clip)]
        chunked = plan.strategy_name == "chunked"

        readable = [a for a in result.answers if any(vote.parse in ("clean", "loose") for vote in a.votes)]
        if readable:
            request, media = plan.preview(
                clip, readable[-1].item, result.scene, whole.times if chunked else None
            )
            (call,) = await calls.sample(request, media)
            question = plan.ledger.for_clip(clip.id)[readable[-1].question]
            probed.again, _ = read_answer(call.reply, question, lettered=request.top_logprobs > 0)
            probed.repeat = None if chunked else call.usage

        async def prompt_tokens(media: MediaSpec | None) -> int | None:
            request = Request(
                purpose="probe", system=plan.system, text="Say OK.", max_tokens=1, temperature=0.0
            )
            (call,) = await calls.sample(request, media)
            return call.usage.prompt_tokens if call.usage else None

        known = has_formula(plan.profile)
        if known:
            probed.expected_tokens = media_tokens(plan.profile, whole)
            with_video, without = await prompt_tokens(whole), await prompt_tokens(None)
            probed.video_tokens = with_video - without if with_video and without else None
        if clip.frames >= 8 if whole.file_fps else known and min(len(whole.times), clip.frames) >= 4:
            # Few frames, since above the pixel budget more of them give the same count.
            fewer, more = (_thinned(whole, count) for count in ((4, 8) if whole.file_fps else (2, 4)))
            probed.tokens_of_fewer = await prompt_tokens(fewer)
            probed.tokens_of_more = await prompt_tokens(more)
            if known:
                rise = media_tokens(plan.profile, more) - media_tokens(plan.profile, fewer)
                # Frames that are merely too small are another check's finding.
                scale = (probed.video_tokens or 0) / media_tokens(plan.profile, whole)
                probed.expected_rise = rise * min(max(scale, 0.01), 1.0)


def _thinned(media: MediaSpec, frames: int) -> MediaSpec:
    if media.file_fps is None:
        return replace(media, times=media.times[:frames])
    rate = frames / media.clip.duration
    return replace(media, times=tuple(index / rate for index in range(frames)), file_fps=rate)


def _judge(session: Session, result: ClipResult, records: list[Record], probed: _Probed) -> tuple[Check, ...]:
    plan, info = session.condition.plan, session.line.server.info
    calls = [record for record in records if isinstance(record, CallRecord)]
    failures = [record for record in records if isinstance(record, FailureRecord) and record.retry_in is None]
    scene = next((record for record in records if isinstance(record, SceneRecord) and record.call), None)
    readings = [vote for answer in result.answers for vote in answer.votes]
    flaw: checks.Result = "warning" if plan.profile.lenient_canary else "failed"
    asked = max((text_tokens(call.sent[-1].parts[-1] or "") for call in calls if call.item), default=0)
    longer_by = max(0, plan.longest_tail - asked) if asked else 0
    known = has_formula(plan.profile)
    found = [
        checks.model_answers(calls, result.error, failures),
        checks.roles_accepted(calls, failures),
        checks.prompt_fits(calls, failures, info.context or plan.profile.context, longer_by),
        checks.video_tokens(probed.video_tokens, probed.expected_tokens),
        checks.frame_rate(probed.tokens_of_fewer, probed.tokens_of_more, probed.expected_rise),
        checks.nothing_cut(calls, readings, scene, flaw),
        checks.format_holds(readings, scene, flaw),
        checks.format_repeats(probed.again, flaw),
        checks.cache_hits(probed.repeat, info.block_tokens or 16, known=known, strict=info.kind != "other"),
    ]
    if plan.strategy_name == "chunked" and calls:
        faults = writer_faults(records)
        detail = " ".join(faults) or f"{result.n_kept or 0} frames kept"
        no_frames = plan.method.keep != "notes" and not result.n_kept
        verdict = flaw if faults else "warning" if no_frames else "ok"
        found.append(Check(name="the writers keep something", result=verdict, detail=detail))
    return tuple(found)

"""The canary: one clip through the real path, then a few probes, to stop a bad set-up early.

It writes to a journal of its own, so that its checks reach the server even where the run has replies.
Its replies join the run's journal only if it passes.
"""

import dataclasses
import math
from contextlib import suppress

import anyio
from msgspec.structs import replace

from ...actors.calls import ClipCalls, RunContext
from ...actors.clip_actor import clip_actor
from ...actors.clock import ClipClock
from ...actors.method.chunked import writer_faults
from ...actors.method.parse_answer import read_answer
from ...actors.method.plan import Plan
from ...actors.recorder import Listener
from ...contracts.answers import ClipResult, Reading
from ...contracts.base import Value
from ...contracts.errors import AccessDenied, ClipError, UnreadableClip
from ...contracts.events import CanaryNotPassed, CanaryPassed, Spent
from ...contracts.media import ClipInfo, MediaSpec
from ...contracts.model import Request, ServerInfo, Usage
from ...contracts.records import CallRecord, FailureRecord, MediaRecord, Record, SceneRecord
from ...serve.model.tokens import has_formula, media_tokens, text_tokens
from ..folder.money import dollars
from . import checks
from .checks import Check
from .journal import canary_journal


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


async def run_canary(
    context: RunContext, plan: Plan, condition: str, clip: ClipInfo, listener: Listener
) -> CanaryReport:
    """Raises ``UnreadableClip`` if this clip can show nothing, and ``RunStopped`` if the server is lost."""
    records: list[Record] = []
    main = context.recorder

    def listen(record: Record) -> None:
        records.append(record)
        if usd := dollars(record):  # at once, so that it counts however the canary ends
            main.event(Spent(usd=usd, estimated=False, call=True))
        listener(record)

    adopted: list[CallRecord | MediaRecord] = []
    with canary_journal(main, condition, listen) as recorder:
        report, of_clip = await _try(dataclasses.replace(context, recorder=recorder), plan, clip, records)
        kind = CanaryNotPassed if report.failures else CanaryPassed
        recorder.event(ended := kind(condition=condition, checks=report.checks), clip.id)
    for record in () if report.failures else of_clip:
        if isinstance(record, MediaRecord) or (
            isinstance(record, CallRecord) and main.recall(clip.id, record.key) is None
        ):
            main.append(record)
            adopted.append(record)
    if moved := sum(map(dollars, adopted)):  # these dollars are in their calls' own records now
        main.event(Spent(usd=-moved, estimated=False))
    main.event(ended, clip.id)
    await main.flush()
    return report


async def _try(
    context: RunContext, plan: Plan, clip: ClipInfo, records: list[Record]
) -> tuple[CanaryReport, list[Record]]:
    began, probed = anyio.current_time(), _Probed()
    try:
        result = await clip_actor(context, plan, clip)
    except AccessDenied as error:
        result = ClipResult(clip=clip.id, outcome="failed", error=str(error))
    if result.outcome == "unreadable":
        raise UnreadableClip(result.error)
    # Replies from an interrupted try are this run's own, and its time and dollars are the clip's too.
    earlier = [each for each in records if isinstance(each, CallRecord) and each.reused_from]
    of_clip = [replace(each, reused_from=None) if each in earlier else each for each in records]
    seconds = anyio.current_time() - began + max((call.server_seconds for call in earlier), default=0)
    if result.outcome == "finished":
        with suppress(ClipError):  # a probe that cannot be made leaves its check "not checked"
            await _probe(context, plan, clip, result, probed, is_cold=bool(earlier))
    report = CanaryReport(
        clip=clip.id,
        checks=_judge(plan, context.server.info, result, of_clip, probed),
        seconds=seconds,
        usd=sum(map(dollars, of_clip)) if context.server.spend.is_known else math.nan,
        inconclusive=result.retryable,
    )
    return report, of_clip


async def _probe(
    context: RunContext, plan: Plan, clip: ClipInfo, result: ClipResult, probed: _Probed, *, is_cold: bool
) -> None:
    """``is_cold`` says that the clip's replies were replayed, so the server's cache may lack its frames."""
    async with context.server.limiter.seat(plan.need(clip)) as seat:
        calls = ClipCalls(context, clip.id, seat, ClipClock(anyio.CancelScope()), None)
        # A clip that is shown in parts may not fit whole.
        whole, *_ = plan.views(clip) or [plan.windows.whole(clip)]
        chunked = plan.strategy.shows == "chunks"

        readable = [a for a in result.answers if any(vote.parse in ("clean", "loose") for vote in a.votes)]
        if readable:
            request, media = plan.preview(
                clip, readable[-1].item, result.scene, whole.times if chunked else None
            )
            if is_cold:
                await calls.sample(request, media)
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


def _judge(
    plan: Plan, info: ServerInfo, result: ClipResult, records: list[Record], probed: _Probed
) -> tuple[Check, ...]:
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
    if plan.strategy.shows == "chunks" and calls:
        faults = writer_faults(records)
        detail = " ".join(faults) or f"{result.n_kept or 0} frames kept"
        no_frames = plan.method.keep != "notes" and not result.n_kept
        verdict = flaw if faults else "warning" if no_frames else "ok"
        found.append(Check(name="the writers keep something", result=verdict, detail=detail))
    return tuple(found)

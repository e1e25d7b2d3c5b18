"""The canary: one clip through the real path, then a few probes, to stop a bad set-up early.

It writes to a journal of its own, so that its checks reach the server even where the run has replies.
Its replies join the run's journal only if it passes.
"""

import dataclasses
import math
from functools import partial

import anyio
from msgspec.structs import replace

from ...actors.calls import ClipCalls, RunContext
from ...actors.clip_actor import clip_actor
from ...actors.clock import ClipClock
from ...actors.method.memory import memory_in, writer_faults
from ...actors.method.plan import Plan
from ...actors.recorder import Listener
from ...contracts.base import Value
from ...contracts.errors import AccessDenied, UnreadableClip
from ...contracts.events import CanaryNotPassed, CanaryPassed, JoltFound, Opened, Spent, typed
from ...contracts.media import ClipInfo
from ...contracts.model import ServerInfo
from ...contracts.records import CallRecord, FailureRecord, MediaRecord, Record, SceneRecord
from ...contracts.result import ClipResult
from ...serve.blocking import entering
from ...serve.model.tokens import has_formula, text_tokens
from ..folder.money import usd_paid
from . import checks, counts
from .checks import Check
from .journal import canary_journal
from .probes import Probed, Prober, RecordingCalls, Sent

_BLOCK_TOKENS = 16
_ENOUGH_REPLIES = 3
"""Fewer that are all unusable may be bad luck."""


class CanaryReport(Value, frozen=True):
    clip: str
    checks: tuple[Check, ...]
    seconds: float
    """What the clip took, alone on the server, without the probes."""
    usd: float
    """What its calls were billed; NaN when someone else's server did not say."""
    inconclusive: bool = False
    """It failed for a reason that may pass, or may be this clip's alone."""
    withheld: bool = False
    """The provider kept back every reply about this clip."""
    set_aside: str = ""
    """Why, if this clip takes the server down."""

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.result == "failed"]


async def run_canary(
    context: RunContext, plan: Plan, condition: str, clip: ClipInfo, listener: Listener
) -> CanaryReport:
    """Raises ``UnreadableClip`` if this clip can show nothing, and ``RunStopped`` if the server is lost."""
    records: list[Record] = []
    main = context.recorder

    def listen(record: Record) -> None:
        records.append(record)
        if usd := usd_paid(record):  # at once, so that it counts however the canary ends
            main.event(Spent(usd=usd, estimated=False, call=True))
        if isinstance(typed(record), JoltFound):  # it chooses the frames of the replies that the run adopts
            main.append(record)
        listener(record)

    adopted: list[Record] = []
    async with entering(canary_journal(main, condition, listen)) as recorder:
        recorder.event(Opened(condition=condition))
        report, of_clip = await _try(dataclasses.replace(context, recorder=recorder), plan, clip, records)
        kind = CanaryNotPassed if report.failures else CanaryPassed
        recorder.event(ended := kind(condition=condition, checks=report.checks), clip.id)
    # What a provider withheld is final whatever the verdict, and is not asked for again.
    withheld = [each for each in of_clip if isinstance(each, CallRecord) and each.reply.withheld]
    for record in withheld if report.failures else of_clip:
        if (
            isinstance(record, MediaRecord)
            or (isinstance(record, SceneRecord) and record.refusal)  # the replies that follow rest on it
            or (isinstance(record, CallRecord) and await main.recall(clip.id, record.key) is None)
        ):
            main.append(record)
            adopted.append(record)
    if moved := sum(map(usd_paid, adopted)):  # these dollars are in their calls' own records now
        main.event(Spent(usd=-moved, estimated=False))
    main.event(ended, clip.id)
    await main.flush()
    return report


async def _try(
    context: RunContext, plan: Plan, clip: ClipInfo, records: list[Record]
) -> tuple[CanaryReport, list[Record]]:
    began, probed, sent = anyio.current_time(), Probed(), list[Sent]()
    try:
        result = await clip_actor(context, plan, clip, through=partial(RecordingCalls, sent))
    except AccessDenied as error:
        result = ClipResult(clip=clip.id, outcome="failed", error=str(error))
    if result.outcome == "unreadable":
        raise UnreadableClip(result.error)
    # Replies from an interrupted try are this run's own, and its time and dollars are the clip's too.
    earlier = [each for each in records if isinstance(each, CallRecord) and each.reused_from]
    of_clip = [replace(each, reused_from=None) if each in earlier else each for each in records]
    seconds = anyio.current_time() - began + max((call.server_seconds for call in earlier), default=0)
    if result.outcome == "finished":
        async with context.pool.limiter.seat(plan.need(clip)) as seat:
            calls = ClipCalls(context, clip.id, seat, ClipClock(anyio.CancelScope()), None)
            block_tokens = context.pool.info.block_tokens or _BLOCK_TOKENS
            probed = await Prober(plan, clip, calls, records, block_tokens).probe(sent)
    # Any of the servers may get such a clip.
    tightest = min(context.pool.servers.values(), key=lambda server: server.info.context or math.inf)
    found = _judge(plan, tightest.info, result, of_clip, probed)
    readings = [vote for answer in (*result.answers, *result.tags) for vote in answer.votes]
    given = sum(not each.call.reply.withheld for each in sent)
    is_unlucky = bool(sent) and given < _ENOUGH_REPLIES and not any(map(checks.is_usable, readings))
    failed = {check.name for check in found if check.result == "failed"}
    is_proven = bool(failed & {checks.FITS, probed.arrival.name})  # a smaller clip would only hide these
    report = CanaryReport(
        clip=clip.id,
        checks=found,
        seconds=seconds,
        usd=sum(map(usd_paid, of_clip)) if context.pool.spend.is_known else math.nan,
        inconclusive=not is_proven
        and (result.retryable or result.outcome == "set_aside" or (is_unlucky and bool(failed))),
        withheld=bool(sent) and not given,
        set_aside=result.error if result.outcome == "set_aside" else "",
    )
    return report, of_clip


def _judge(
    plan: Plan, info: ServerInfo, result: ClipResult, records: list[Record], probed: Probed
) -> tuple[Check, ...]:
    calls = [record for record in records if isinstance(record, CallRecord)]
    failures = [record for record in records if isinstance(record, FailureRecord) and record.retry_in is None]
    scene = next((record for record in records if isinstance(record, SceneRecord) and record.call), None)
    readings = [vote for answer in (*result.answers, *result.tags) for vote in answer.votes]
    flaw: checks.Result = "warning" if plan.profile.lenient_canary else "failed"
    asked = max((text_tokens(call.sent[-1].parts[-1] or "") for call in calls if call.item), default=0)
    longer_by = max(0, plan.longest_tail - asked) if asked else 0
    refusals = [failure.causes[0] for failure in failures if failure.kind == "too_long"]
    if probed.overflow:
        refusals.append(
            f"with all the frames and notes that writers may keep: {probed.overflow} "
            "Lower --keep-bytes, --keep-frames or your strategy's cap, or set `context` in a profile."
        )
    sized = [*calls, probed.fullest] if probed.fullest else calls
    # Under --monitor-rate, how many free tables are unusable is what the run measures.
    table = None if plan.method.stage0_only and plan.method.monitor_rate else scene
    known, strict = has_formula(plan.profile), info.kind != "other"
    repeat, block_tokens = probed.repeat and probed.repeat.usage, info.block_tokens or _BLOCK_TOKENS
    found = [
        checks.model_answers(calls, result.error, failures),
        checks.roles_accepted(calls, failures),
        checks.prompt_fits(sized, next(iter(refusals), ""), info.context or plan.profile.context, longer_by),
        probed.arrival,
        counts.video_tokens(probed.video, flaw, known=known, strict=strict),
        checks.nothing_cut(calls, readings, scene, flaw),
        checks.format_holds(calls, readings, table, flaw),
        checks.format_repeats(probed.again, flaw),
        counts.cache_hits(repeat, block_tokens, known=known, strict=strict),
    ]
    if plan.strategy.shows == "chunks" and (memory := memory_in(records)):
        faults = writer_faults(memory)
        kept = f"{len(memory.times)} frames kept, and {memory.note_bytes:,} of {memory.written_bytes:,} bytes"
        detail = " ".join(faults) or f"{kept} of notes"
        no_frames = memory.keep != "notes" and not memory.times
        verdict = flaw if faults else "warning" if no_frames else "ok"
        found.append(Check(name="the writers keep something", result=verdict, detail=detail))
    return tuple(found)

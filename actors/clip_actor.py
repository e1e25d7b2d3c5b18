"""The clip actor: takes a seat, runs the strategy, and always records how the clip ended."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from typing import cast

import anyio
import msgspec

from ..contracts.answers import AskedBy, unanswered
from ..contracts.calls import Calls
from ..contracts.engine import Verdict
from ..contracts.errors import (
    CallError,
    ClipError,
    CliphiveError,
    EngineError,
    SetAside,
    UnreadableClip,
    cause_chain,
)
from ..contracts.events import ClipStarted
from ..contracts.media import ClipInfo
from ..contracts.model import Usage
from ..contracts.questions import Item
from ..contracts.records import AnswerRecord, CallRecord, FailureRecord, Record, end_record
from ..contracts.result import ClipResult
from ..serve.blocking import run_blocking
from ..serve.echoes import Hider
from ..serve.secrets import in_environment
from .account import CountedCalls, explained, provenance
from .calls import RunContext
from .clock import ClipClock
from .index import answered_key
from .method.clip import Clip, run_strategy
from .method.plan import Plan
from .recorder import Listener
from .tasks import gravest


async def clip_actor(
    context: RunContext,
    plan: Plan,
    clip: ClipInfo,
    listener: Listener | None = None,
    through: Callable[[Calls], Calls] = lambda calls: calls,
) -> ClipResult:
    """A clip's own trouble comes back in the result. Only what stops every clip is raised."""
    turns = defaultdict[AskedBy, dict[int, AnswerRecord]](dict)
    verdict: Verdict | None = None
    bought: dict[str, Usage | None] = {}
    retrying: dict[Item | None, str] = {}
    """Why, for each item that has had no reply since."""

    def listen(record: Record) -> None:
        nonlocal verdict
        if isinstance(record, AnswerRecord):
            verdict = record.after if record.after and record.after.next is None else verdict
            turns[record.answer.asked_by][record.turn] = record
        elif isinstance(record, CallRecord) and record.reused_from is None:
            bought[record.key] = record.usage
            retrying.pop(record.item, None)
        elif isinstance(record, FailureRecord) and record.retry_in is not None:
            retrying[record.item] = record.causes[0]
        if listener is not None:
            listener(record)

    def out_of_time() -> ClipError:
        late = f"Clip {clip.id} did not finish within {context.clip_deadline:g} s"
        if context.pool.servers_up and not retrying:
            return _OutOfTime(f"{late}; raise --clip-deadline.")
        cause = next(reversed(retrying.values()), "Try again later.")
        return _OutOfTime(f"{late}, as the model server is down or failing. {cause}", retryable=True)

    def keep_verdict() -> None:
        """A search can take minutes, and what stops the run meanwhile must not hide the engine's verdict."""
        if plan.shortlisting and verdict:
            error = "The run stopped before its shortlist was ranked."
            result = ClipResult(
                clip=clip.id, outcome="failed", verdict=verdict, error=error, lacks_shortlist=True
            )
            context.recorder.note(end_record(result, anyio.current_time() - began, plan.shortlist_key))

    async with context.pool.limiter.seat(plan.need(clip), context.priority) as seat:
        began = anyio.current_time()
        scope = anyio.CancelScope(deadline=began + context.clip_deadline)
        calls = CountedCalls(context, clip.id, seat, ClipClock(scope), listen)
        calls.append(ClipStarted().record(clip.id))
        try:
            if context.shard is not None:  # if the clip kills this process, that record names it
                await context.recorder.flush()
            if await context.recorder.recall(clip.id, answered_key(clip.id)):
                # All that the engine will ask is on record, so asking ahead would buy replies in vain.
                plan = dataclasses.replace(plan, method=msgspec.structs.replace(plan.method, ask_ahead=0))
            result = await _run_until_deadline(plan, clip, through(calls), scope, out_of_time)
        except Exception as caught:  # a bug in a user's strategy or engine costs its clip alone
            error = _bare(caught)
            if isinstance(error, CliphiveError) and not isinstance(error, ClipError):
                keep_verdict()
                raise error from error.__cause__
            failure, result = _failure(clip.id, error, await _causes(error))
            given = {who: tuple(each[turn].answer for turn in sorted(each)) for who, each in turns.items()}
            result = msgspec.structs.replace(
                result, answers=given.get("engine", ()), tags=given.get("tag", ())
            )
            lacks_tags = isinstance(error, _OutOfTime) and bool(unanswered(plan.tags, clip.id, result.tags))
            if verdict and (plan.shortlisting or lacks_tags):  # the engine was done, and its verdict stands
                result = msgspec.structs.replace(
                    result, verdict=verdict, lacks_tags=lacks_tags, lacks_shortlist=bool(plan.shortlisting)
                )
            calls.append(failure)
        except anyio.get_cancelled_exc_class():
            keep_verdict()
            raise
    if (cause := calls.this_try.set_aside) and result.outcome == "failed":
        result = msgspec.structs.replace(result, outcome="set_aside", error=cause, retryable=False)
    calls.append(end := end_record(result, anyio.current_time() - began, plan.shortlist_key))
    await context.recorder.flush()
    return msgspec.structs.replace(
        explained(result, plan, list(turns["engine"].values())),
        error=result.error.replace(clip.path, clip.id),  # an upload's file means nothing to the caller
        provenance=provenance(plan, context.condition, clip, end, bought, calls.used),
    )


async def run_clip(plan: Plan, clip: ClipInfo, calls: Calls) -> ClipResult:
    """Run the plan's strategy. It is deterministic given its replies, so running it again resumes it.

    A needed call that fails gives a ``failed`` result. Everything else is raised bare:
    ``UnreadableClip``, ``EngineError``, ``RunStopped`` and a strategy's own errors.
    """
    _refuse_unasked(plan, clip)
    if plan.uses_jolt:
        clip = msgspec.structs.replace(clip, jolt=await calls.jolt(clip, plan.method.camera or 1))
    subject = Clip(plan, clip, calls)
    progress = subject.progress
    try:
        await run_strategy(subject)
    except CallError as error:
        progress.errors.append(error)
        if not progress.begun and not plan.method.stage0_only:
            await progress.leave_gaps(error)
    if not (progress.answers or progress.errors or plan.method.stage0_only):
        if progress.begun:
            raise EngineError(f"The engine asked no question about clip {clip.id}; check the engine.")
        raise ClipError(
            f"The strategy {plan.strategy.label} asked nothing; end it with `await clip.interview()`."
        )
    errors = [*progress.errors, *subject.tagging.errors, *subject.shortlist_errors]
    return ClipResult(
        clip=clip.id,
        outcome="failed" if errors else "finished",
        answers=tuple(progress.answers),
        tags=tuple(subject.tagging.answers),
        lacks_tags=bool(subject.tagging.errors) and not progress.errors,
        shortlist=subject.shortlist,
        lacks_shortlist=bool(subject.shortlist_errors) and not progress.errors,
        verdict=None if progress.errors else progress.verdict,
        scene=subject.table,
        error=str(errors[0]) if errors else "",
        retryable=any(error.retryable for error in errors),
        unused_calls=progress.unused_calls,
        n_kept=subject.n_kept,
    )


def _refuse_unasked(plan: Plan, clip: ClipInfo) -> None:
    if plan.method.stage0_only:
        return
    name = clip.id.removesuffix(f"-{clip.sha256[:8]}")  # a run folder renames a second video so
    if name != clip.id and plan.questions(name).keys() - plan.questions(clip.id).keys():
        raise ClipError(
            f"The questions for clip {name} belong to another video of that name in the run folder. "
            "Give this one an id and questions of its own."
        )
    if not plan.ledger.for_clip(clip.id):
        raise ClipError(
            f"There are no questions for clip {clip.id}, as each names another clip. "
            "Give the clip_id that its questions name, or add some for it."
        )


class _OutOfTime(ClipError):
    pass


async def _run_until_deadline(
    plan: Plan, clip: ClipInfo, calls: Calls, scope: anyio.CancelScope, out_of_time: Callable[[], ClipError]
) -> ClipResult:
    with scope:
        return await run_clip(plan, clip, calls)
    raise out_of_time()


def _bare(error: BaseException) -> BaseException:
    """A strategy's own task groups wrap our errors."""
    while isinstance(error, BaseExceptionGroup):
        error = gravest(cast("BaseExceptionGroup[BaseException]", error))
    return error


async def _causes(error: BaseException) -> tuple[str, ...]:
    if isinstance(error, CliphiveError):
        return cause_chain(error)
    hider = await run_blocking(lambda: Hider(in_environment()))  # a user's strategy may quote anything
    return tuple(map(hider.hide, cause_chain(error)))


def _failure(clip: str, error: BaseException, causes: tuple[str, ...]) -> tuple[FailureRecord, ClipResult]:
    match error:
        case UnreadableClip():
            failure = FailureRecord(clip=clip, phase="decode", kind="unreadable", causes=causes)
        case EngineError():
            failure = FailureRecord(clip=clip, phase="engine", kind="engine", causes=causes)
        case SetAside():
            failure = FailureRecord(clip=clip, phase="call", kind="set_aside", causes=causes)
        case _OutOfTime():
            failure = FailureRecord(clip=clip, phase="call", kind="timeout", causes=causes)
        case _:
            failure = FailureRecord(clip=clip, phase="strategy", kind=type(error).__name__, causes=causes)
    return failure, ClipResult(
        clip=clip,
        outcome="unreadable" if isinstance(error, UnreadableClip) else "failed",
        error=causes[0],
        retryable=isinstance(error, ClipError) and error.retryable,
    )

"""Taking one clip through its strategy."""

from ...contracts.answers import ClipResult
from ...contracts.calls import Calls
from ...contracts.errors import CallError, ClipError
from ...contracts.media import ClipInfo
from .clip import Clip
from .plan import Plan


async def run_clip(plan: Plan, clip: ClipInfo, calls: Calls) -> ClipResult:
    """Run the plan's strategy. It is deterministic given its replies, so running it again resumes it.

    A needed call that fails gives a ``failed`` result. Everything else is raised bare:
    ``UnreadableClip``, ``EngineError``, ``RunStopped`` and a strategy's own errors.
    """
    subject = Clip(plan, clip, calls)
    progress = subject.progress
    try:
        await (Clip.scene if plan.method.stage0_only else plan.strategy)(subject)
    except CallError as error:
        progress.errors.append(error)
        if not progress.begun and not plan.method.stage0_only:
            await progress.leave_gaps(error)
    if not (progress.begun or progress.errors or plan.method.stage0_only):
        raise ClipError(
            f"The strategy {plan.strategy_name} asked nothing; end it with `await clip.interview()`."
        )
    return ClipResult(
        clip=clip.id,
        outcome="failed" if progress.errors else "finished",
        answers=tuple(progress.answers),
        verdict=None if progress.errors else progress.verdict,
        scene=subject.table,
        error=str(progress.errors[0]) if progress.errors else "",
        retryable=any(error.retryable for error in progress.errors),
        unused_calls=progress.unused_calls,
        n_kept=subject.n_kept,
    )

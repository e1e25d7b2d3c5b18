"""Takes a list of clips through a session."""

from collections.abc import Iterator, Sequence

from ..actors.tasks import open_nursery
from ..contracts.media import ClipInfo
from .session import Session


async def analyze_all(session: Session, clips: Sequence[ClipInfo]) -> None:
    """Analyze each clip, then once more those that failed for a reason that may have passed."""
    await _one_pass(session, await _one_pass(session, clips))


async def _one_pass(session: Session, clips: Sequence[ClipInfo]) -> list[ClipInfo]:
    again: list[ClipInfo] = []

    async def work(queue: Iterator[ClipInfo]) -> None:
        for clip in queue:
            if (await session.run_clip(clip)).retryable:
                again.append(clip)

    queue = iter(clips)
    async with open_nursery() as nursery:
        for _ in range(min(len(clips), session.experiment.queue)):
            nursery.start_soon(work, queue)
    return again

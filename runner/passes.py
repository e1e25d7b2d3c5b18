"""Takes a list of clips through a runner."""

from collections.abc import Iterator, Sequence

from ..actors.groups import open_nursery
from ..contracts.media import ClipInfo
from .runner import Runner


async def analyze_all(runner: Runner, clips: Sequence[ClipInfo]) -> None:
    """Analyze each clip, then once more those that failed for a reason that may have passed."""
    await _one_pass(runner, await _one_pass(runner, clips))


async def _one_pass(runner: Runner, clips: Sequence[ClipInfo]) -> list[ClipInfo]:
    again: list[ClipInfo] = []

    async def work(queue: Iterator[ClipInfo]) -> None:
        for clip in queue:
            if (await runner.analyze(clip)).retryable:
                again.append(clip)

    queue = iter(clips)
    async with open_nursery() as nursery:
        for _ in range(min(len(clips), runner.session.experiment.queue)):
            nursery.start_soon(work, queue)
    return again

"""Takes a list of clips through a runner, and gives up once when something that they all need is down."""

from collections.abc import Iterator, Sequence

from ...actors.tasks import open_nursery
from ...contracts.errors import NoProgress, RunStopped
from ...contracts.media import ClipInfo
from ...contracts.records import AnswerRecord, Record
from ...contracts.result import ClipResult
from ..runner import Runner, core_of

_FEWEST_FAILURES = 3


async def analyze_all(runner: Runner, clips: Sequence[ClipInfo], at_once: int, stall: float) -> None:
    """Analyze each clip, then once more those that failed for a reason that may have passed."""
    pool = core_of(runner).pool
    failed_at: list[float] = []
    """Of the clips since the last answer. A scene table is none: it comes with the engine down too."""

    def listen(record: Record) -> None:
        if isinstance(record, AnswerRecord) and record.answer.votes:
            failed_at.clear()

    def judge(result: ClipResult) -> None:
        if result.outcome == "finished":
            failed_at.clear()
        elif result.retryable:
            failed_at.append(pool.awake)
            if len(failed_at) >= _FEWEST_FAILURES and failed_at[-1] - failed_at[0] >= stall:
                raise NoProgress(
                    f"Every clip has failed for {stall:g} s (--stall), so the run stops. The last was "
                    f"{result.clip}: {result.error} The same command resumes."
                )

    async def work(queue: Iterator[ClipInfo], again: list[ClipInfo]) -> None:
        try:
            for clip in queue:
                judge(result := await runner.analyze(clip, on_record=listen))
                again += [clip] if result.retryable else []
        except RunStopped as error:
            await pool.stop_calls(error)
            raise

    async def one_pass(clips: Sequence[ClipInfo]) -> list[ClipInfo]:
        queue, again = iter(clips), list[ClipInfo]()
        async with open_nursery() as nursery:
            for _ in range(min(len(clips), at_once)):
                nursery.start_soon(work, queue, again)
        return again

    await one_pass(await one_pass(clips))

"""How long does an urgent clip take behind a batch, and what does a sharing runner cost?

``python -m benchmarks.priority``; docs/explanation/performance.md has the figures.

The scripted server takes 8 calls at once, and sleeps for each. A batch goes through one runner, and the
urgent clip through another that shares it. The exit status is 1 if, with 40 clips waiting, that clip takes
over twice its time alone.
"""

import argparse
import json
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import anyio

from cliphive.runner import Experiment, Runner, open_runner
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK

from .clips import noise

CAPACITY, CALL_SECONDS, WAITING, QUESTIONS = 8, 0.15, 40, 20
TRIES, OPENINGS, MOST_SLOWDOWN = 3, 50, 2.0


def _questions(topic: object) -> Experiment:
    questions = [
        {"question_id": f"q{number}", "text": f"Is {topic} seen in lane {number}?", "values": ["yes", "no"]}
        for number in range(QUESTIONS)
    ]
    return Experiment.load(questions=questions, video="frames-4")


def _rulebook(_: object = None) -> Experiment:
    return Experiment.load(questions=SAMPLE_RULEBOOK, video="frames-4")


async def _time(runner: Runner, clip: Path, priority: int) -> float:
    began = time.perf_counter()
    result = await runner.analyze(clip, priority=priority)
    if result.outcome != "finished":
        raise SystemExit(f"A clip failed: {result.error}")
    return time.perf_counter() - began


async def _put_hardest_first(runner: Runner, clips: list[Path]) -> None:
    """A clip with many questions in a row has the most chances to wait."""
    turns: dict[Path, int] = {}

    async def count(clip: Path) -> None:
        turns[clip] = len((await runner.analyze(clip)).answers)

    async with anyio.create_task_group() as nursery:
        for clip in clips:
            nursery.start_soon(count, clip)
    clips.sort(key=lambda clip: -turns[clip])
    print(f"The rulebook asks up to {turns[clips[0]]} questions in a row.")


async def _behind_batch(owner: Runner, runner: Runner, clips: list[Path], priority: int) -> float:
    async with anyio.create_task_group() as batch:
        for clip in clips[1:]:
            batch.start_soon(_time, owner, clip, 0)
        await anyio.sleep(2.5 * CALL_SECONDS)
        while (now := owner.statistics()).clips_active >= WAITING and now.calls_waiting < CAPACITY:  # noqa: ASYNC110
            await anyio.sleep(0.01)
        if now.clips_active < WAITING:
            raise SystemExit(f"The server was never full with {WAITING} clips left of the batch.")
        seconds = await _time(runner, clips[0], priority)
        batch.cancel_scope.cancel()
    await anyio.sleep(2 * CALL_SECONDS)  # the server sleeps out the abandoned calls
    return seconds


async def _opening(owner: Runner, load: Callable[[int], Experiment]) -> str:
    walls, began = list[float](), time.process_time()
    for number in range(OPENINGS):
        start = time.perf_counter()
        async with open_runner(load(number), share=owner):
            pass
        walls.append(time.perf_counter() - start)
    cpu = (time.process_time() - began) / OPENINGS
    return f"{median(walls) * 1000:.1f} ms (median), and {cpu * 1000:.1f} ms of CPU (mean)"


async def measure(folder: Path) -> list[str]:
    """What went wrong."""
    clips, problems = noise(folder, WAITING + 3, side=64, frames=8), list[str]()
    (script := folder / "script.json").write_text(json.dumps({"delay": CALL_SECONDS, "capacity": CAPACITY}))
    server = shlex.join([sys.executable, "-m", "cliphive.runner.testing", "--script", str(script)])
    experiment = _questions("rain").overridden(
        {"serve_cmd": f"{server} --port {{port}}", "concurrency": CAPACITY}
    )
    async with open_runner(experiment) as owner:
        for name, load in {f"{QUESTIONS} questions": _questions, "The sample rulebook": _rulebook}.items():
            async with open_runner(load("snow"), share=owner) as runner:
                if load is _rulebook:
                    await _put_hardest_first(runner, clips)
                alone = median([await _time(runner, clips[0], 0) for _ in range(TRIES)])
                urgent = median([await _behind_batch(owner, runner, clips, 1) for _ in range(TRIES)])
                print(f"{name}: {alone:.2f} s alone, {urgent:.2f} s with priority ({urgent / alone:.2f}x)")
                if urgent > MOST_SLOWDOWN * alone:
                    problems.append(
                        f"{name} took over {MOST_SLOWDOWN:g} times as long with priority as alone"
                    )
                if load is _questions:  # once, as it waits for the whole batch
                    usual = await _behind_batch(owner, runner, clips, 0)
                    print(f"  without priority: {usual:.2f} s ({usual / alone:.1f}x)")
            print(f"  to load, open and close a sharer: {await _opening(owner, load)}", flush=True)
    return problems


def main() -> str | None:
    parser = argparse.ArgumentParser("python -m benchmarks.priority", description=__doc__)
    parser.add_argument("--backend", choices=("trio", "asyncio"), default="asyncio")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="cliphive-priority-") as folder:
        return "; ".join(anyio.run(measure, Path(folder), backend=options.backend)) or None


if __name__ == "__main__":
    sys.exit(main())

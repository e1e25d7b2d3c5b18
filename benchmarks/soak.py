"""Does a long-lived runner stay flat?

``python -m benchmarks.soak``; docs/explanation/performance.md has the figures.

Distinct clips go as bytes through one runner with a run folder. Every tenth is cancelled, at points from
intake to its last answer, and the server crashes twice. Between rounds, with no clip under way, it reads
memory, tasks, threads and open files. The exit status is 1 if any grew in the second half.

With ``--sharing``, each clip has a runner of its own that shares the first, with questions that no other has.
Every tenth of those has a run folder.
"""

import argparse
import gc
import json
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import anyio
import psutil

from cliphive.runner import Experiment, Runner, open_runner

from .clips import noise

ROUNDS, CALLERS, QUESTIONS = 10, 32, 2
MEMORY_GROWTH = 1.02


def _experiment(folder: Path, clips: int) -> Experiment:
    questions = [
        {"question_id": f"q{number}", "text": f"Is it wet in lane {number}?", "values": ["yes", "no"]}
        for number in range(QUESTIONS)
    ]
    # Each life of the server counts its requests afresh, and the first rule that is left fires.
    crashes = [{"nth": clips // 2, "exit": 1, "once_file": str(folder / f"crash{life}")} for life in (1, 2)]
    (folder / "questions.json").write_text(json.dumps({"questions": questions}))
    (folder / "script.json").write_text(json.dumps({"faults": crashes}))
    server = [sys.executable, "-m", "cliphive.runner.testing", "--script", str(folder / "script.json")]
    return Experiment.load(
        questions=folder / "questions.json",
        serve_cmd=f"{shlex.join(server)} --port {{port}}",
        out=folder / "run",
        strategy="direct",
        video="frames-2",
        cache_mb=0,
    )


def _tenant(folder: Path, number: int) -> Experiment:
    """Its ids, texts and values are new, so that a cache keyed by any of them would grow."""
    questions = [
        {
            "question_id": f"q{name}",
            "text": f"What is in lane {name}?",
            "values": [f"car{name}", f"bus{name}"],
        }
        for name in (f"{number}x{each}" for each in range(QUESTIONS))
    ]
    out = folder / f"tenant{number}" if number % 10 == 5 else None
    return Experiment.load(questions=questions, out=out, strategy="direct", video="frames-2", cache_mb=0)


async def _call(
    owner: Runner, tenants: Path | None, video: bytes, numbers: Iterator[int], outcomes: Counter[str]
) -> None:
    for number in numbers:
        clip = video + b"\0\0\0\x10free" + number.to_bytes(8)  # a padding box makes it another file
        opening = open_runner(_tenant(tenants, number), share=owner) if tenants else nullcontext(owner)
        async with opening as runner:
            if number % 10:
                outcomes[(await runner.analyze(clip, priority=number % 3)).outcome] += 1
                continue
            async with runner.stream(clip) as records:
                for _ in range(number // 10 % 7):
                    await anext(records)
            outcomes["cancelled"] += 1


async def _at_rest() -> dict[str, float]:
    await anyio.sleep(0.5)
    gc.collect()
    process = psutil.Process()
    sockets = len(process.net_connections())
    return {
        "MiB": round(process.memory_info().rss / 2**20, 1),
        "tasks": len(anyio.get_running_tasks()),
        "files": process.num_fds() - sockets,
        "sockets": sockets,
        "threads": process.num_threads(),
    }


async def soak(folder: Path, clips: int, sharing: bool) -> list[str]:
    """What went wrong."""
    video = noise(folder, 1, side=64, frames=4)[0].read_bytes()
    outcomes, readings = Counter[str](), list[dict[str, float]]()
    async with open_runner(_experiment(folder, clips)) as runner:
        for part in range(ROUNDS):
            numbers = iter(range(clips * part // ROUNDS, clips * (part + 1) // ROUNDS))
            async with anyio.create_task_group() as callers:
                for _ in range(CALLERS):
                    callers.start_soon(_call, runner, folder if sharing else None, video, numbers, outcomes)
            readings.append(await _at_rest())
            print(outcomes.total(), "clips:", readings[-1], flush=True)
        restarts = runner.statistics().restarts
    print(dict(outcomes), "and", restarts, "restarts")
    early, last = readings[ROUNDS // 2 - 1], readings[-1]  # the allocator and the threads settle first
    # The index of replies opens one file when it first spills to disk.
    # Idle connections and threads linger for some seconds, so they are bounded rather than equal.
    most = {"MiB": early["MiB"] * MEMORY_GROWTH, "tasks": early["tasks"], "files": early["files"] + 1}
    most |= {"sockets": CALLERS * QUESTIONS + 8, "threads": 2 * CALLERS}
    problems = [f"{name} grew from {early[name]} to {last[name]}" for name in most if last[name] > most[name]]
    if restarts != 2 or outcomes.keys() != {"finished", "cancelled"}:
        problems.append("the server was not restarted twice, or a clip failed")
    return problems


def main() -> str | None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--clips", type=int, default=5000)
    parser.add_argument("--sharing", action="store_true")
    parser.add_argument("--backend", choices=("trio", "asyncio"), default="asyncio")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="cliphive-soak-") as folder:
        problems = anyio.run(soak, Path(folder), options.clips, options.sharing, backend=options.backend)
    return "; ".join(problems) or None


if __name__ == "__main__":
    sys.exit(main())

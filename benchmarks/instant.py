"""The client's own cost, against a server that does no work.

CPU for each call is marginal: a run with many questions less one with few, over the calls between them.
Start-up and decoding, which both runs share, drop out.
"""

import resource
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import clips, harness
from .harness import BenchmarkError, Keep, Sample, Work, ask


def prepare() -> dict[str, list[Path]]:
    harness.peer_python("inspect-ai")
    folder = harness.CACHE / "clips"
    return {
        "tiny": clips.noise(folder / "tiny", 1000, side=64, frames=8),
        "1 MB": clips.noise(folder / "1mb", 16, side=368, frames=8),
        "16 MB": clips.noise(folder / "16mb", 2, side=1472, frames=8),
    }


def run(runs: int, keep: Keep) -> None:
    videos = prepare()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(8192, hard)), hard))
    with harness.server([sys.executable, harness.HERE / "instant_server.py"], {}) as address:

        def work(kind: str, count: int, questions: int) -> Work:
            profile = {"video": "frames-8", "frame_side": 2048}
            return Work(address=address, clips=videos[kind][:count], questions=questions, profile=profile)

        inspect = harness.peer_python("inspect-ai").with_name("inspect")
        for _ in range(runs):
            _megabyte_calls(work("1 MB", 16, 55), keep)
            base = _ours(work("tiny", 128, 1), 16, held=False)[0]
            for size in (16, 1024):
                keep(f"{size} in flight", _marginal(_ours(work("tiny", 128, 24), size, held=True)[0], base))
            keep("16 MB calls", _ours(work("16 MB", 2, 32), 32, held=True)[0])
            for count in (100, 1000):
                keep(f"{count} clips", _ours(work("tiny", count, 3), None, held=False)[0])
            for name, program in (("cliphive", harness.CLIPHIVE), ("inspect", inspect)):
                with harness.scratch() as folder:
                    keep(f"{name} --help", harness.measure([program, "--help"], folder))


def _megabyte_calls(many: Work, keep: Keep) -> None:
    few = replace(many, questions=5)
    (base, _), (full, sent) = _ours(few, 32, held=False), _ours(many, 32, held=False)
    keep("1 MB calls", _marginal(full, base))
    # Inspect costs more a call, so fewer calls stand out as far from the noise of its start-up.
    keep(
        "1 MB calls, Inspect AI", _marginal(_inspect(replace(many, questions=35), sent), _inspect(few, sent))
    )


def _ours(work: Work, in_flight: int | None, *, held: bool) -> tuple[Sample, dict[str, Any]]:
    hold = in_flight if held and in_flight else 1
    ask("POST", f"{work.address}/hold/{hold}")
    with harness.scratch() as folder:
        sample = harness.run_cliphive(work, folder, *(("--concurrency", in_flight) if in_flight else ()))
        return sample | _seen(work, hold), harness.what_was_sent(folder / "run")


def _inspect(work: Work, sent: dict[str, Any]) -> Sample:
    settings = harness.first_questions(sent, work.questions) | {"concurrency": 32, "clips_at_once": 4}
    with harness.scratch() as folder:
        sample = harness.run_peer(
            harness.peer_python("inspect-ai"), "with_inspect.py", work, folder, **settings
        )
    return sample | _seen(work, 1)


def _seen(work: Work, in_flight: int) -> Sample:
    seen = ask("POST", f"{work.address}/hold/1").json()
    if not work.calls <= seen["calls"] <= work.calls + 4:
        raise BenchmarkError(f"The server got {seen['calls']} calls, not {work.calls}.")
    if seen["peak_in_flight"] < in_flight:
        raise BenchmarkError(f"Only {seen['peak_in_flight']} calls were ever in flight, not {in_flight}.")
    return {"calls": work.calls, "call_mb": seen["bytes"] / work.calls / 1e6}


def _marginal(many: Sample, few: Sample) -> Sample:
    return many | {"call_ms": 1000 * (many["cpu"] - few["cpu"]) / (many["calls"] - few["calls"])}

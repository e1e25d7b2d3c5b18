"""Measure cliphive beside its baselines. docs/explanation/performance.md has the method.

Samples are saved as they come. A section that is run replaces its earlier results; the others are kept.
What was never run here comes from docs/explanation/performance.json.
"""

import argparse
import json
import os
import platform
import re
import signal
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from . import instant, projection, real, report
from .harness import CACHE, HERE, BenchmarkError, Keep, Sample

SECTIONS = ("real", "sweep", "instant", "simulated")
DOCS = HERE.parent / "docs" / "explanation"
_ON_VLLM = {"real", "sweep"}
_BEGAN = time.monotonic()


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="*", choices=SECTIONS, default=SECTIONS, help="with none, show the saved results")
    add("--prepare", action="store_true", help="install vLLM and the peers, make the clips, and stop")
    add("--write-docs", action="store_true", help="put the tables, the plot and the samples in docs/")
    add("--results", type=Path, default=CACHE / "results.json", help="where samples are saved")
    add("--clips", type=_positive, default=24, help="of the cold run and the sweep")
    add("--study-clips", type=_positive, default=6, help="of the study of six prompts")
    add("--runs", type=_positive, default=3, help="of each client or measure")
    return parser.parse_args()


def _machine() -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "cores": os.cpu_count(),
        "processor": named[1] if named else platform.machine(),
        "system": platform.system(),
        "python": platform.python_version(),
        "load": os.getloadavg()[0],
    }


def _begin(section: str, results: report.Results, path: Path) -> Keep:
    samples: report.Samples = {}
    machine = _machine()

    def keep(name: str, sample: Sample) -> None:
        samples.setdefault(name, []).append(sample)
        results[section] = {"machine": machine, "samples": samples}
        path.parent.mkdir(parents=True, exist_ok=True)
        (unfinished := path.with_suffix(".part")).write_text(json.dumps(results, indent=1) + "\n")
        unfinished.replace(path)
        if "wall" in sample:
            minutes = (time.monotonic() - _BEGAN) / 60
            print(f"{minutes:4.1f} min  {section}: {name}, {sample['wall']:.1f} s", file=sys.stderr)

    return keep


def _measure(options: argparse.Namespace, results: report.Results) -> None:
    begin = partial(_begin, results=results, path=options.results)
    if _ON_VLLM & {*options.only}:
        print("Starting vLLM, and taking one clip through each client.", file=sys.stderr)
        with real.booted() as address:
            bench = real.set_up(address, options.clips)
            real.warm_up(bench)
            if "sweep" in options.only:
                real.sweep(bench, options.runs, begin("sweep"))
            if "real" in options.only:
                in_flight = report.better_concurrency(results["sweep"]["samples"])
                real.cold(bench, options.runs, in_flight, begin("cold"))
                bench = real.set_up(address, options.study_clips, real.VARIANTS)
                real.study(bench, options.runs, in_flight, begin("study"))
    if "instant" in options.only:
        instant.run(options.runs, begin("instant"))
    if "simulated" in options.only:
        projection.run(results["sweep"]["samples"]["workload"][0], begin("simulated"))


def main() -> str | None:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding is what ends the servers.
    results = json.loads((DOCS / "performance.json").read_text())
    results |= json.loads(options.results.read_text()) if options.results.exists() else {}
    problem = None
    try:
        if _ON_VLLM & {*options.only}:
            real.prepare(max(options.clips, options.study_clips))
        if "instant" in options.only:
            instant.prepare()
        if options.prepare:
            return None
        _measure(options, results)
    except BenchmarkError as error:
        problem = str(error)
    except KeyboardInterrupt:
        problem = "Interrupted."
    made = report.blocks(results)
    for name, text in made.items():
        print(f"\n## {name}\n\n{text}")
    if options.write_docs and not problem:
        if "cold" in made:
            (DOCS / "performance.svg").write_text(report.plot(results["cold"]["samples"]))
            made["cold"] = f"![Wall time of each client](performance.svg)\n\n{made['cold']}"
        page = DOCS / "performance.md"
        page.write_text(report.fill(page.read_text(encoding="utf-8"), made), encoding="utf-8")
        (DOCS / "performance.json").write_text(json.dumps(results, indent=1) + "\n")
    return problem and f"{problem}\nThe samples so far are in {options.results}."


if __name__ == "__main__":
    sys.exit(main())

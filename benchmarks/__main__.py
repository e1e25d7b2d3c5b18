"""Measure cliphive beside its baselines. docs/explanation/performance.md has the method.

Samples are saved as they come. A section that is run replaces its earlier results; the others are kept.
"""

import argparse
import json
import os
import platform
import re
import signal
import sys
from datetime import UTC, datetime
from pathlib import Path

from . import instant, projection, real, report
from .harness import CACHE, HERE, BenchmarkError, Keep, Sample

SECTIONS = ("real", "instant", "simulated")
DOCS = HERE.parent / "docs" / "explanation"


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _positive(text: str) -> int:
    if not (number := _count(text)):
        raise argparse.ArgumentTypeError("it must be at least 1")
    return number


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="*", choices=SECTIONS, default=SECTIONS, help="with none, show the saved results")
    add("--prepare", action="store_true", help="install vLLM and the peers, make the clips, and stop")
    add("--write-docs", action="store_true", help="put the tables, the plot and the samples in docs/")
    add("--results", type=Path, default=CACHE / "results.json", help="where samples are saved")
    add("--clips", type=_positive, default=24, help="on real vLLM")
    add("--runs", type=_positive, default=5, help="of cliphive, and of its best fixed concurrency")
    add("--sweep", type=_positive, nargs="*", default=[4, 8, 16, 64], help="fixed concurrencies to try")
    add("--peer-runs", type=_count, default=2, help="of each peer: its sweep, then the best of that again")
    add("--peer-sweep", type=_positive, nargs="+", default=[8, 32], help="concurrencies to try for peers")
    add("--script-runs", type=_count, default=1, help="of the plain script, which takes minutes")
    add("--instant-runs", type=_positive, default=3, help="of each measure of the client's own cost")
    add("--vllm", metavar="ADDRESS", help="use this vLLM, started as benchmarks/real.py would start it")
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
            print(
                f"{section}: {name} {sample.get('concurrency') or ''} {sample['wall']:.1f} s", file=sys.stderr
            )

    return keep


def _measure(options: argparse.Namespace, results: report.Results) -> None:
    if "real" in options.only:
        sizes = ("clips", "runs", "sweep", "peer_runs", "peer_sweep", "script_runs")
        plan = real.Plan(address=options.vllm, **{name: getattr(options, name) for name in sizes})
        real.run(plan, _begin("real", results, options.results))
    if "instant" in options.only:
        instant.run(options.instant_runs, _begin("instant", results, options.results))
    if "simulated" in options.only:
        (workload,) = results.get("real", {}).get("samples", {}).get("workload", [None])
        projection.run(workload, _begin("simulated", results, options.results))


def main() -> str | None:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding is what ends the servers.
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    problem = None
    try:
        if "real" in options.only:
            real.prepare(options.clips)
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
        if "real" in made:
            (DOCS / "performance.svg").write_text(report.plot(results["real"]["samples"]))
            made["real"] = f"![Wall time of each client](performance.svg)\n\n{made['real']}"
        page = DOCS / "performance.md"
        page.write_text(report.fill(page.read_text(encoding="utf-8"), made), encoding="utf-8")
        (DOCS / "performance.json").write_text(json.dumps(results, indent=1) + "\n")
    return problem and f"{problem}\nThe samples so far are in {options.results}."


if __name__ == "__main__":
    sys.exit(main())

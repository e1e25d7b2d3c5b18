"""Samples as Markdown tables and a plot. Every figure in the performance page comes from here."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from statistics import median
from typing import Any

from .harness import BenchmarkError, Sample

Results = dict[str, Any]
"""For each section: ``machine``, and ``samples`` by contender."""
Samples = dict[str, list[Sample]]

PEERS = ("lmms-eval", "Inspect AI")
AFRESH = ", decoding for each variant"
"""After a peer's name: with no cache but its own."""
_CONTENDERS = ("floor", "cliphive", "best fixed", *PEERS, *(name + AFRESH for name in PEERS), "plain script")
_SUMMARY = ("Measure", "cliphive", "Baseline", "Result")
_FLEET_CLIPS, _FLEET_GPUS, _USD_PER_HOUR, _BOOT_SECONDS = 100_000, 64, 1.09, 600


def blocks(results: Results) -> dict[str, str]:
    """Markdown for each section that has results, by the name of its place in the page."""
    made = {}
    for part in ("cold", "study", "sweep"):
        if "cliphive" in (real := results.get(part, {}).get("samples", {})):
            made[part] = _join(
                _real_summary(real), _real_runs(real), _floor(real), _workload(real), _machine(results[part])
            )
    if "instant" in results:
        made["instant"] = _join(_instant_summary(results["instant"]["samples"]), _machine(results["instant"]))
    if "simulated" in results:
        simulated = results["simulated"]["samples"]
        made["simulated"] = _projection(simulated)
        made["check"] = _model_check(simulated, results["sweep"]["samples"])
    return {name: text for name, text in made.items() if text}


def fill(page: str, made: dict[str, str]) -> str:
    """Replace what stands between ``<!-- NAME -->`` and ``<!-- /NAME -->``."""
    for name, text in made.items():
        before, opening, rest = page.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise ValueError(f"The page has no place marked <!-- {name} --> ... <!-- /{name} -->.")
        page = f"{before}{opening}\n{text}\n{closing}{after}"
    return page


def _join(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def _median(samples: Sequence[Sample], field: str = "wall") -> float:
    return median(sample[field] for sample in samples)


def _computed(samples: Sequence[Sample]) -> float:
    return median(sample["prompt_tokens"] - sample["cached_tokens"] for sample in samples)


def best_runs(samples: Sequence[Sample]) -> list[Sample]:
    """A contender's runs under whichever of its settings has the lowest median."""
    sizes = {sample["concurrency"] for sample in samples}
    return min(([s for s in samples if s["concurrency"] == size] for size in sizes), key=_median)


def better_concurrency(sweep: Samples) -> dict[str, int]:
    if missing := [name for name in PEERS if name not in sweep]:
        raise BenchmarkError(f"The saved sweep stopped before {missing[0]}. Run `--only sweep` to its end.")
    return {name: best_runs(sweep[name])[0]["concurrency"] for name in PEERS}


def _contenders(real: Samples) -> dict[str, list[Sample]]:
    return {name: best_runs(real[name]) for name in _CONTENDERS if name in real}


def _real_summary(real: Samples) -> str:
    runs = _contenders(real)
    ours, rows = _median(runs["cliphive"]), []

    def speed_up(measure: str, name: str) -> None:
        theirs = _median(runs[name])
        figures = f"{ours:.1f} s", f"{theirs:.1f} s ({name})", f"{theirs / ours:.2f} times as fast"
        rows.append((measure, *figures))

    if "plain script" in runs:
        speed_up("Wall time against the plain script", "plain script")
    for measure, suffix in (
        ("Against the better peer", ""),
        ("Against it with no cache but its own", AFRESH),
    ):
        peers = [name + suffix for name in PEERS if name + suffix in runs]
        if peers and "sweep" not in real:  # its single runs of the peers only choose a concurrency
            speed_up(measure, min(peers, key=lambda name: _median(runs[name])))
    if floor := runs.get("floor"):
        in_turn = median(each["cpu"] / each["cores"] + each["server_wall"] for each in floor)
        for measure, least in (
            ("the floor", _median(floor)),
            ("the floor's parts, one after the other", in_turn),
        ):
            rows.append((f"Against {measure}", f"{ours:.1f} s", f"{least:.1f} s", f"{ours / least - 1:+.0%}"))
    if fixed := runs.get("best fixed"):
        walls = [sample["wall"] for sample in fixed]
        gap, spread = ours - median(walls), max(walls) - min(walls)
        figures = (
            f"{ours:.1f} s",
            f"{median(walls):.1f} s ({fixed[0]['concurrency']} in flight)",
            f"{gap:+.1f} s; its runs spread by {spread:.1f} s",
        )
        rows.append(("Against the best fixed concurrency", *figures))
    computed, least = _computed(runs["cliphive"]), real["workload"][0]["least_computed"]
    preemptions = sum(sample["preemptions"] for sample in runs["cliphive"])
    result = f"{computed / least - 1:+.1%}, {preemptions} preemptions"
    figures = f"{computed:,.0f}", f"{least:,} (the least possible)", result
    return _table(_SUMMARY, [*rows, ("Prompt tokens computed", *figures)])


def _real_runs(real: Samples) -> str:
    def row(name: str, samples: Sequence[Sample]) -> tuple[object, ...]:
        walls = sorted(sample["wall"] for sample in samples)
        return (
            name,
            samples[0]["concurrency"] or "not set",
            len(samples),
            f"{median(walls):.1f}" + (f" ({walls[0]:.1f} to {walls[-1]:.1f})" if walls[1:] else ""),
            f"{_median(samples, 'cpu'):.1f}",
            f"{_median(samples, 'server_cpu'):.1f}" if "server_cpu" in samples[0] else "not measured",
            f"{_computed(samples):,.0f}",
            sum(sample["preemptions"] for sample in samples),
        )

    rows = [
        row("cliphive, sweep" if name == "sweep" else name, [s for s in samples if s["concurrency"] == size])
        for name in (*_CONTENDERS, "sweep")
        if (samples := real.get(name))
        for size in dict.fromkeys(sample["concurrency"] for sample in samples)
    ]
    header = ("Client", "In flight", "Runs", "Wall s", "Client CPU s", "Server CPU s", "Tokens computed")
    return _table((*header, "Preemptions"), rows)


def _floor(real: Samples) -> str:
    if not (floor := real.get("floor")):
        return ""
    return (
        f"Alone, the server took {_median(floor, 'server_wall'):.1f} s over the floor's requests. "
        f"Scaling and JPEG, which the floor leaves out, took {_median(floor, 'jpeg_cpu'):.1f} CPU s."
    )


def _workload(real: Samples) -> str:
    (shape,) = real["workload"]
    if shape.get("variants", 1) > 1:
        prompts = ", under each of {variants} prompts."
    else:
        prompts = "; {prefix_tokens:,} tokens that a clip's calls share and {tail_tokens} of each call's own."
    job = "{clips} clips of {clip_mb:.0f} MB, {questions} questions each, "
    return (job + "{frames} frames at {size[0]}x{size[1]}" + prompts).format(**shape)


def _instant_summary(samples: Samples) -> str:
    rows = []

    def ratio(measure: str, ours: str, baseline: str, field: str, unit: str) -> None:
        if ours in samples and baseline in samples:
            mine, theirs = _median(samples[ours], field), _median(samples[baseline], field)
            figures = f"{mine:.2f} {unit}", f"{theirs:.2f} {unit}", f"{mine / theirs:.2f} times"
            rows.append((measure, *figures))

    if calls := samples.get("1 MB calls"):
        measure = f"CPU for each {_median(calls, 'call_mb'):.1f} MB call, against Inspect AI"
        ratio(measure, "1 MB calls", "1 MB calls, Inspect AI", "call_ms", "ms")
    ratio("CPU a call at 1,024 in flight, against 16", "1024 in flight", "16 in flight", "call_ms", "ms")
    if calls := samples.get("16 MB calls"):
        size, peak = _median(calls, "call_mb"), _median(calls, "peak_mib")
        copies = 32 * size / 1.048576
        figures = f"{peak:.0f} MiB", f"{copies:.0f} MiB (a copy for each)", f"{peak / copies:.2f} times"
        rows.append((f"Peak memory, 32 calls of {size:.0f} MB in flight", *figures))
    ratio("Peak memory for 1,000 clips, against 100", "1000 clips", "100 clips", "peak_mib", "MiB")
    ratio("Wall time for 1,000 clips, against 100", "1000 clips", "100 clips", "wall", "s")
    ratio("`cliphive --help`, against `inspect --help`", "cliphive --help", "inspect --help", "wall", "s")
    runs = min(map(len, samples.values()), default=0)
    return _join(_table(_SUMMARY, rows), f"Runs of each: {runs}.")


def _model_check(simulated: Samples, real: Samples) -> str:
    rows = [
        (
            name,
            f"{_computed(runs):,.0f}",
            f"{model[0]['computed']:,}",
            runs[0]["preemptions"],
            model[0]["preemptions"],
        )
        for name in ("plain script", "cliphive")
        if (model := simulated.get(f"check: {name}")) and (runs := real.get(name))
    ]
    return _table(("Client", "Tokens computed, real", "Simulated", "Preemptions, real", "Simulated"), rows)


def _projection(simulated: Samples) -> str:
    def row(name: str, sample: Sample) -> tuple[object, ...]:
        hours = (sample["wall"] / sample["clips"] * _FLEET_CLIPS / _FLEET_GPUS + _BOOT_SECONDS) / 3600
        job = sample["output_tokens"], f"{sample['wall'] / 60:.1f}", f"{sample['computed']:,}"
        return name, *job, f"{hours:.1f}", f"{hours * _FLEET_GPUS * _USD_PER_HOUR:,.0f}"

    header = ("Simulated client", "Tokens a reply", "68 clips, minutes", "Tokens computed")
    fleet = (f"{_FLEET_CLIPS:,} clips on {_FLEET_GPUS} GPUs, hours", "US dollars")
    rows = (row(name, runs[0]) for name, runs in simulated.items() if not name.startswith("check"))
    return _table((*header, *fleet), rows)


def _machine(section: dict[str, Any]) -> str:
    text = "Measured on {date} with {cores} cores of {processor} ({system}, Python {python})".format(
        **section["machine"]
    )
    return re.sub(
        r" +", " ", f"{text}; the load average was {section['machine']['load']:.1f} before the run."
    )


def plot(real: Samples) -> str:
    """An SVG with a bar for each contender's median wall time and a dot for each run."""
    runs = _contenders(real)
    scale = 480 / max(sample["wall"] for samples in runs.values() for sample in samples)
    height = 52 + 34 * len(runs)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" '
        'font-family="sans-serif" font-size="14">',
        f'<rect width="760" height="{height}" fill="white"/>',
        '<text x="12" y="24">A cold run on real vLLM, tiny model on the CPU (bar: median; dots: runs)</text>',
    ]
    for index, (name, samples) in enumerate(runs.items()):
        y, wall = 56 + 34 * index, _median(samples)
        colour = "#e0a020" if name == "cliphive" else "#b8c0cc"
        ends = [round(180 + sample["wall"] * scale) for sample in samples]
        parts += [
            f'<text x="170" y="{y + 5}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="180" y="{y - 12}" width="{wall * scale:.0f}" height="24" fill="{colour}"/>',
            *(f'<circle cx="{end}" cy="{y}" r="3" fill-opacity="0.6"/>' for end in ends),
            f'<text x="{max(ends) + 10}" y="{y + 5}">{wall:.1f} s</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])

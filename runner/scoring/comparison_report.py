"""A comparison or a grid, laid out for reading."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...contracts.words import duration
from ...serve.names import some
from .comparison import Comparison, Grid, Pair, Side, letter, other_axes
from .facts import OUTCOMES, TOPS
from .items import grouped
from .layout import Block, Note, Table, dollars, fraction, percent, points, span
from .rates import Accuracy, Difference, Rate
from .report import cut_note, warnings


def _count(rate: Rate | None) -> str:
    return fraction(rate.count, rate.total) if rate and rate.total else "-"


def _blind(rate: Rate | None) -> str:
    return percent(rate.blind) if isinstance(rate, Accuracy) else "-"


def _spent(side: Side) -> tuple[str, str, str]:
    return (
        "-" if side.usd is None else dollars(side.usd),
        "-" if side.wall_seconds is None else duration(side.wall_seconds),
        "-" if side.peak_in_flight is None else str(side.peak_in_flight),
    )


def _runs(sides: Sequence[Side]) -> Table:
    """Each run's own figures, a column a run."""
    lines = {
        "clips finished": [fraction(side.finished, side.clips) for side in sides],
        "items correct": [_count(side.accuracy) for side in sides],
        "  blind": [_blind(side.accuracy) for side in sides],
        "items missing": [f"{side.missing:,}" if side.missing else "-" for side in sides],
        "tags correct": [_count(side.tags) for side in sides],
        "  blind  ": [_blind(side.tags) for side in sides],
        "jolt within 0.5 s": [_count(side.jolt) for side in sides],
        "  blind   ": [_blind(side.jolt) for side in sides],
        "match": [_count(side.outcomes.get("match")) for side in sides],
        "  blind ": [_blind(side.outcomes.get("match")) for side in sides],
        "exact ratio": [_count(side.exact_ratio) for side in sides],
        "parties reversed": [_count(side.reversed) for side in sides],
        "mean ratio error": ["-" if s.ratio_error is None else f"{s.ratio_error:.1f} points" for s in sides],
        **{
            outcome.replace("_", " "): [_count(side.outcomes.get(outcome)) for side in sides]
            for outcome in OUTCOMES[1:]
        },
        "gold survival": [_count(side.gold_survival) for side in sides],
        "format error": [_count(side.format_error) for side in sides],
        "pass@k (uses gold)": [f"{_count(s.passed)}, k={s.rounds}" if s.passed else "-" for s in sides],
        **dict(
            zip(("cost", "wall time", "calls at once"), zip(*map(_spent, sides), strict=True), strict=True)
        ),
    }
    rows = [(name, *cells) for name, cells in lines.items() if set(cells) != {"-"}]
    return Table(("Each alone", *map(letter, range(len(sides)))), rows)


def _shortlists(sides: Sequence[Side]) -> Table:
    """Apart from the engine's verdicts, of which it is none."""
    scores = [side.shortlist for side in sides if side.shortlist]
    rows: list[tuple[str, ...]] = []
    for name, top in TOPS.items():
        rates = [getattr(score, name) for score in scores]
        rows += [(f"gold in top {top}", *map(_count, rates)), ("  blind", *map(_blind, rates))]
    errors = ("-" if s.ratio_error is None else f"{s.ratio_error:.1f} points" for s in scores)
    rows += [
        ("leader's ratio error", *errors),
        ("leader's probability", *(percent(s.stated) for s in scores)),
    ]
    return Table(("Shortlist", *map(letter, range(len(sides)))), rows if scores else [])


def _slices(sides: Sequence[Side], by: str | None) -> Iterator[Block]:
    yield from cut_note(by, sides[0].by_basis, "one run's")
    names = sorted({name for side in sides for name in side.slices})
    parts = {name: [side.slices.get(name) for side in sides] for name in names}
    measures = {
        "items correct": {name: [each and each.items for each in row] for name, row in parts.items()},
        "tags correct": {name: [each and each.tags for each in row] for name, row in parts.items()},
        "match": {name: [e and e.verdicts and e.verdicts.match for e in row] for name, row in parts.items()},
    }
    for measure, table in measures.items():
        rows = [
            (name, *(f"{_count(rate)} ({_blind(rate)})" if rate and rate.total else "-" for rate in rates))
            for name, rates in table.items()
            if any(rate and rate.total for rate in rates)
        ]
        yield Table((f"By {by}: {measure} (blind)", *map(letter, range(len(sides)))), rows)


def _legend(sides: Sequence[Side]) -> Iterator[Block]:
    return (Note(f"{letter(index)}: {side.source}", "bold") for index, side in enumerate(sides))


def _pair(pair: Pair, name: str, by: str | None, *, details: bool) -> Iterator[Block]:
    def row(label: str, gap: Difference) -> tuple[str, ...]:
        return label, f"{gap.total:,}", *points(gap), gap.conclusion.replace("B", name)

    axes = [(axis, *("unset" if v is None else str(v) for v in values)) for axis, values in pair.axes.items()]
    yield Table(("Differing axes", "A", name), axes, (0, 1, 2))
    gaps = [("items correct", pair.items), *((f"  {group}", gap) for group, gap in pair.groups.items())]
    gaps += [(f"  {question}", gap) for question, gap in pair.questions.items() if details]
    verdicts = [(outcome.replace("_", " "), gap) for outcome, gap in pair.verdicts.items()]
    gaps += [
        ("tags correct", pair.tags),
        *verdicts[:1],
        ("exact ratio", pair.exact_ratio),
        ("parties reversed", pair.reversed),
        *verdicts[1:],
    ]
    notes = ["In percentage points. Detectable: the least that these clips show 4 times in 5."]
    if passed := pair.passed:
        gaps.append(("pass@k (gold)", passed))
        notes.append(
            f"Passed in both: {passed.both}, only A: {passed.only_a}, only {name}: {passed.only_b}, "
            f"neither: {passed.neither}. The other rows are of round 1."
        )
    header = (f"{name} minus A", "shared", "gap", "95% interval", "detectable", "")
    yield Table(header, [row(label, gap) for label, gap in gaps if gap.total], (0, 5), notes)
    tops = [row(f"gold in top {TOPS[top]}", gap) for top, gap in pair.shortlist.items() if gap.total]
    yield Table((f"Shortlist: {header[0]}", *header[1:]), tops, (0, 5))
    for measure, key in (("items correct", "items"), ("match", "match")):
        cut = [row(label, gap) for label, gaps in pair.slices.items() if (gap := getattr(gaps, key)).total]
        yield Table((f"By {by}: {measure}", *header[1:]), cut, (0, 5))
    for kind, clips in pair.disagreements.items():
        if clips:
            what = {
                "items": "An item is right in only one of",
                "verdicts": "Verdicts are judged differently in",
            }
            yield Note(f"{what[kind]} A and {name}: {some(clips, len(clips) if details else 8)}.")


def comparison_blocks(comparison: Comparison, *, details: bool) -> Iterator[Block]:
    yield from _legend(comparison.runs)
    yield from warnings(comparison.warnings)
    yield _runs(comparison.runs)
    yield _shortlists(comparison.runs)
    yield from _slices(comparison.runs, comparison.by)
    for index, pair in enumerate(comparison.pairs, 1):
        yield from _pair(pair, letter(index), comparison.by, details=details)


def _cell(side: Side) -> list[str]:
    """The lines of one cell of the grid."""
    accuracy, match = side.accuracy, side.outcomes.get("match")
    lines = [f"{percent(accuracy.rate)} ({_count(accuracy)})", span(accuracy.ci95)] if accuracy.total else []
    lines += [f"blind {_blind(accuracy)}"] if accuracy.total else []
    lines += [f"match {_count(match)}", f"blind {_blind(match)}"] if match and match.total else []
    if side.exact_ratio and side.exact_ratio.total:
        lines += [f"exact ratio {_count(side.exact_ratio)}", f"reversed {_count(side.reversed)}"]
    lines += [] if side.ratio_error is None else [f"ratio error {side.ratio_error:.1f}"]
    if ranked := side.shortlist:
        lines += [f"shortlist top {top} {_count(getattr(ranked, name))}" for name, top in TOPS.items()]
    lines += [f"pass@{side.rounds} {_count(side.passed)}"] if side.passed else []
    lines += [f"{side.finished} of {side.clips} clips"] if side.finished < side.clips else []
    return lines or ["-"]


def side_by_side(grid: Grid) -> Iterator[Block]:
    yield from _legend(grid.grid)
    yield from warnings(grid.warnings)
    yield _runs(grid.grid)
    yield _shortlists(grid.grid)
    yield from _slices(grid.grid, grid.by)


def grid_blocks(grid: Grid) -> Iterator[Block]:
    """Model by strategy."""
    extra = other_axes(grid.grid)
    cells: dict[str, dict[str, list[str]]] = {}
    # Different conditions are never pooled, so runs that would share a cell get rows of their own.
    varied = {
        model: [axis for axis in other_axes(rivals) if axis in extra]
        for model, rivals in grouped(grid.grid, lambda side: str(side.condition.get("model"))).items()
        if len({str(side.condition.get("strategy")) for side in rivals}) < len(rivals)
    }
    for side in grid.grid:
        model, strategy = (str(side.condition.get(axis)) for axis in ("model", "strategy"))
        model += "".join(f", {axis} {side.condition.get(axis)}" for axis in varied.get(model, ()))
        if strategy in cells.get(model, ()):
            model += f", {side.source}"
        cells.setdefault(model, {})[strategy] = _cell(side)
    strategies = sorted({strategy for row in cells.values() for strategy in row})
    rows: list[Sequence[str]] = []
    for model, row in cells.items():
        for line in range(max(map(len, row.values()))):
            columns = (row.get(strategy, ["-"])[line : line + 1] for strategy in strategies)
            rows.append(("" if line else model, *("".join(column) for column in columns)))
    yield from warnings(grid.warnings)
    yield Table(
        ("Model", *strategies),
        rows,
        notes=["Items correct, with the 95% interval. Blind: the commonest answer or chart, with no video."],
    )
    spent = [(Path(side.source).name, *_spent(side)) for side in grid.grid]
    yield Table(("Cost and speed", "cost", "wall time", "calls at once"), spent)

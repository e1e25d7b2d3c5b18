"""A comparison, laid out for reading."""

from collections.abc import Iterator, Sequence

from ...contracts.words import amount, duration
from ...serve.names import some
from .comparison import Comparison, Pair, Side, letter
from .facts import OUTCOMES, TOPS
from .layout import Block, Note, Table, command, fraction, percent, points
from .rates import Accuracy, Difference, Rate
from .report import cut_note, exclusions, warnings


def count_of(rate: Rate | None) -> str:
    return fraction(rate.count, rate.total) if rate and rate.total else "-"


def _blind(rate: Rate | None) -> str:
    return percent(rate.blind) if isinstance(rate, Accuracy) else "-"


def figures(sides: Sequence[Side]) -> dict[str, list[str]]:
    """Each run's own figures, less those that none has."""
    lines = {
        "clips finished": [fraction(side.finished, side.clips) for side in sides],
        "items correct": [count_of(side.accuracy) for side in sides],
        "  blind": [_blind(side.accuracy) for side in sides],
        "items missing": [f"{side.missing:,}" if side.missing else "-" for side in sides],
        "tags correct": [count_of(side.tags) for side in sides],
        "  blind  ": [_blind(side.tags) for side in sides],
        "jolt within 0.5 s": [count_of(side.jolt) for side in sides],
        "  blind   ": [_blind(side.jolt) for side in sides],
        "match": [count_of(side.outcomes.get("match")) for side in sides],
        "  blind ": [_blind(side.outcomes.get("match")) for side in sides],
        "exact ratio": [count_of(side.exact_ratio) for side in sides],
        "parties reversed": [count_of(side.reversed) for side in sides],
        "mean ratio error": ["-" if s.ratio_error is None else f"{s.ratio_error:.1f} points" for s in sides],
        **{
            outcome.replace("_", " "): [count_of(side.outcomes.get(outcome)) for side in sides]
            for outcome in OUTCOMES[1:]
        },
        "gold survival": [count_of(side.gold_survival) for side in sides],
        "format error": [count_of(side.format_error) for side in sides],
        "pass@k (uses gold)": [f"{count_of(s.passed)}, k={s.rounds}" if s.passed else "-" for s in sides],
        "cost": ["-" if side.usd is None else amount(side.usd) for side in sides],
        "wall time": ["-" if side.wall_seconds is None else duration(side.wall_seconds) for side in sides],
        "calls at once": ["-" if side.peak_in_flight is None else str(side.peak_in_flight) for side in sides],
    }
    return {name: cells for name, cells in lines.items() if set(cells) != {"-"}}


def _shortlists(sides: Sequence[Side]) -> Table:
    """Apart from the engine's verdicts, of which it is none."""
    scores = [side.shortlist for side in sides if side.shortlist]
    rows: list[tuple[str, ...]] = []
    for name, top in TOPS.items():
        rates = [getattr(score, name) for score in scores]
        rows += [(f"gold in top {top}", *map(count_of, rates)), ("  blind", *map(_blind, rates))]
    errors = ("-" if s.ratio_error is None else f"{s.ratio_error:.1f} points" for s in scores)
    rows += [
        ("leader's ratio error", *errors),
        ("leader's probability", *(percent(s.stated) for s in scores)),
    ]
    return Table(("Shortlist", *map(letter, range(len(sides)))), rows if scores else [])


def _slices(sides: Sequence[Side], by: str | None) -> Iterator[Block]:
    yield from basis_notes(sides, by)
    names = sorted({name for side in sides for name in side.slices})
    parts = {name: [side.slices.get(name) for side in sides] for name in names}
    measures = {
        "items correct": {name: [each and each.items for each in row] for name, row in parts.items()},
        "tags correct": {name: [each and each.tags for each in row] for name, row in parts.items()},
        "match": {name: [e and e.verdicts and e.verdicts.match for e in row] for name, row in parts.items()},
    }
    for measure, table in measures.items():
        rows = [
            (name, *(f"{count_of(rate)} ({_blind(rate)})" if rate and rate.total else "-" for rate in rates))
            for name, rates in table.items()
            if any(rate and rate.total for rate in rates)
        ]
        yield Table((f"By {by}: {measure} (blind)", *map(letter, range(len(sides)))), rows)


def basis_notes(sides: Sequence[Side], by: str | None) -> Iterator[Block]:
    return cut_note(by, sides[0].by_basis, "one run's")


def versions_and_exclusions(sides: Sequence[Side], names: Sequence[str], *, details: bool) -> Iterator[Block]:
    """The versions of ledger and gold, and the clips that are left out of verdicts."""
    ledgers = list(dict.fromkeys(side.ledger_version for side in sides if side.ledger_version))
    yield Note(f"ledger {some(ledgers)}, " * bool(ledgers) + f"gold {sides[0].gold_version}", "dim")
    excluded: dict[str, list[str]] = {}
    for side, name in zip(sides, names, strict=True):
        for note in exclusions(side.excluded, details=details):
            excluded.setdefault(note, []).append(name)
    judged = sum(bool(side.outcomes) for side in sides)
    for note, where in excluded.items():
        yield Note(note if len(where) == judged else f"{some(where)}: {note}", "dim")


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
    letters = [letter(index) for index in range(len(comparison.runs))]
    yield from (
        Note(f"{name}: {side.source}", "bold") for name, side in zip(letters, comparison.runs, strict=True)
    )
    yield from versions_and_exclusions(comparison.runs, letters, details=details)
    yield from warnings(comparison.warnings)
    yield from map(command, comparison.fair_test)
    yield Table(
        ("Each alone", *letters), [(name, *cells) for name, cells in figures(comparison.runs).items()]
    )
    yield _shortlists(comparison.runs)
    yield from _slices(comparison.runs, comparison.by)
    for index, pair in enumerate(comparison.pairs, 1):
        yield from _pair(pair, letter(index), comparison.by, details=details)

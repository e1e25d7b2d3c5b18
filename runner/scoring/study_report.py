"""A study's table, laid out for reading. The cells are its rows, base first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ...contracts.words import counted, short_path
from .comparison_report import basis_notes, count_of, figures, versions_and_exclusions
from .facts import TOPS
from .layout import Block, Note, Table, command, percent, points, span
from .naming import settings_text
from .rates import Accuracy, Difference, Rate
from .report import warnings
from .slices import Slice
from .study import CellScore, Study

_CLAIMS = {"B is higher": "higher", "B is lower": "lower", "no fair test": "unfair"}
MEASURES: dict[str, tuple[str, Callable[[CellScore], Rate | None]]] = {
    "items": ("Items correct", lambda cell: cell.accuracy),
    "match": ("Charts matched", lambda cell: cell.outcomes.get("match")),
    "tags": ("Tags correct", lambda cell: cell.tags),
    **{
        name: (f"Shortlist: gold in top {top}", lambda cell, name=name: getattr(cell.shortlist, name, None))
        for name, top in TOPS.items()
    },
}
_OF_A_SLICE: dict[str, tuple[str, Callable[[Slice], Rate | None]]] = {
    "items": ("items correct", lambda part: part.items),
    "match": ("match", lambda part: part.verdicts and part.verdicts.match),
    "tags": ("tags correct", lambda part: part.tags),
}
_OTHER_TABLES = {
    "Other verdicts": {
        "misjudgement": "misjudged",
        "reserved": "reserved",
        "zero candidates": "zero",
        "scope error": "scope",
        "gold survival": "survival",
    },
    "Fault ratios": {
        "exact ratio": "exact",
        "parties reversed": "reversed",
        "mean ratio error": "mean error",
    },
    "Other measures": {
        name: name for name in ("jolt within 0.5 s", "format error", "items missing", "pass@k (uses gold)")
    },
    "Cost and speed": {name: name for name in ("clips finished", "cost", "wall time", "calls at once")},
}
"""The heading for each of ``figures``."""
_SLICES_ABREAST = 4
_FEW_CONFUSIONS = 10


def _measures(cells: Sequence[CellScore]) -> Iterator[tuple[str, list[Rate | None], list[Difference | None]]]:
    """Each measure that some cell has: its title, the cells' rates, and their differences from the base."""
    for name, (title, rate_of) in MEASURES.items():
        rates = [rate if (rate := rate_of(cell)) and rate.total else None for cell in cells]
        if any(rates):
            yield title, rates, [cell.differences.get(name) for cell in cells]


def claim(gap: Difference | None) -> str:
    return _CLAIMS.get(gap.conclusion, "") if gap else ""


def _measure_table(
    title: str,
    cells: Sequence[CellScore],
    rates: Sequence[Rate | None],
    gaps: Sequence[Difference | None],
    *,
    details: bool,
) -> Table:
    def own(cell: Callable[[Rate], str]) -> list[str]:
        return [cell(rate) if rate and rate.total else "-" for rate in rates]

    def paired(cell: Callable[[Difference], str]) -> list[str]:
        return [cell(gap) if gap else "-" if row else "" for row, gap in enumerate(gaps)]

    # Where every item is paired, the counts already say how many are.
    is_partial = len({each.total for each in (*rates, *gaps) if each}) > 1
    columns = {
        title: [cell.name for cell in cells],
        "count": own(count_of),
        "rate": own(lambda rate: percent(rate.rate)),
        "95% interval": own(lambda rate: span(rate.ci95)) if details else [],
        "blind": own(lambda rate: percent(rate.blind) if isinstance(rate, Accuracy) else "-"),
        "shared": paired(lambda gap: f"{gap.total:,}") if is_partial else [],
        "gap": paired(lambda gap: points(gap)[0]),
        "its interval": paired(lambda gap: points(gap)[1]),
        "detectable": paired(lambda gap: points(gap)[2]) if details else [],
        "": [claim(gap) for gap in gaps],
    }
    return _table({heading: column for heading, column in columns.items() if any(column)})


def _table(columns: Mapping[str, Sequence[str]], notes: Sequence[str] = ()) -> Table:
    """A cell that has none of these figures has no row."""
    rows = [row for row in zip(*columns.values(), strict=True) if set(row[1:]) - {"-", ""}]
    left = [number for number, heading in enumerate(columns) if not (number and heading)]
    return Table(list(columns), rows, left, notes, long_names=True)


def _slices(study: Study, *, details: bool) -> Iterator[Block]:
    cells = study.grid
    yield from basis_notes(cells, study.by)
    for measure, (words, rate_of) in _OF_A_SLICE.items():
        title = f"By {study.by}: {words}"
        rates = {name: _rates_of(name, cells, rate_of) for cell in cells for name in cell.slices}
        parts = {
            name: (rates[name], [cell.slice_differences.get(name, {}).get(measure) for cell in cells])
            for name in sorted(rates)
            if any(rate and rate.total for rate in rates[name])
        }
        names = list(parts)
        for start in range(0, len(names), _SLICES_ABREAST):
            shown = names[start : start + _SLICES_ABREAST]
            columns = {name: list(map(_in_brief, *parts[name])) for name in shown}
            notes = ["In brackets, the gap; * where its interval leaves out zero."]
            yield _table(
                {title: [cell.name for cell in cells], **columns}, notes if names[-1] in shown else ()
            )
        for name in names if details else ():
            yield _measure_table(f"{name}: {words}", cells, *parts[name], details=True)


def _rates_of(
    name: str, cells: Sequence[CellScore], rate_of: Callable[[Slice], Rate | None]
) -> list[Rate | None]:
    return [rate_of(cell.slices[name]) if name in cell.slices else None for cell in cells]


def _in_brief(rate: Rate | None, gap: Difference | None) -> str:
    if not (rate and rate.total):
        return "-"
    mark = "*" if claim(gap) in ("higher", "lower") else ""
    return f"{rate.rate:.0%} " + (
        f"({gap.difference * 100:+.0f}{mark})" if gap and gap.difference is not None else f"of {rate.total:,}"
    )


def _confusions(cells: Sequence[CellScore], *, details: bool) -> Table:
    changes = [(cell.name, each) for cell in cells for each in cell.confusions]
    largest = sorted(changes, key=lambda change: -abs(change[1].cell - change[1].base))
    rows = [
        (
            name,
            f"{each.question or 'any question'}: {each.said} for {each.gold}",
            f"{each.base:,}",
            f"{each.cell:,}",
        )
        for name, each in (changes if details else largest[:_FEW_CONFUSIONS])
    ]
    notes = ["Counts on the items that both have, with no test of chance."]
    return Table(("Changed confusions", "the model said, for gold's", "base", "cell"), rows, (0, 1), notes)


def study_blocks(study: Study, *, details: bool = False) -> Iterator[Block]:
    cells, base = study.grid, study.grid[0]
    settings = settings_text({axis: word for axis, word in base.settings.items() if axis in study.axes})
    yield Note(f"Base: {short_path(Path(base.source))}" + (f" ({settings})" if settings else ""), "bold")
    yield from versions_and_exclusions(cells, [cell.name for cell in cells], details=details)
    yield from (Note(note, "dim") for note in study.notes)
    yield from warnings(study.warnings)
    yield from map(command, study.fair_test)
    found = list(_measures(cells))
    yield from (_measure_table(title, cells, rates, gaps, details=details) for title, rates, gaps in found)
    if study.family:
        claims = sum(claim(gap) in ("higher", "lower") for _, _, gaps in found for gap in gaps)
        yield Note(
            f"Gap: the cell minus the base, in points, on what both have. The intervals are corrected for "
            f"{counted(study.family, 'comparison')}, and hold together 95% of the time. "
            f"{'' if claims else 'None shows a difference. '}"
            "Blind: the commonest answer or chart, with no video.",
            "dim",
        )
    yield from _slices(study, details=details)
    lines = figures(cells)
    if not (details or any(cell.format_error.count for cell in cells)):
        lines.pop("format error", None)
    if "wall time" not in lines:  # only files
        del lines["clips finished"]
    for title, headings in _OTHER_TABLES.items():
        columns = {heading: lines[name] for name, heading in headings.items() if name in lines}
        yield _table({title: [cell.name for cell in cells], **columns})
    yield _confusions(cells, details=details)

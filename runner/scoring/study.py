"""A study's table: each cell's own figures, and its paired differences from the base."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import asdict

from ...contracts.base import Value
from ...contracts.errors import SetupError
from ...serve.names import some
from .blind import questions_per_clip
from .comparable import check_comparable
from .comparison import Side, pair_warnings, side_of
from .coverage import check_overlap
from .judge import Judge, OpenedSource
from .naming import name_sources
from .pairing import Pairing, pair_shortlists
from .rates import Difference, PairCounts, difference
from .reruns import is_fair, rerun_cautions
from .scores import measure, with_rounds
from .slices import Cut, find_cut, split
from .sources import Source

Gaps = dict[str, Difference]
"""By measure."""
_MOST_CONFUSIONS = 5
"""For each cell."""


class Confusion(Value, frozen=True):
    """How often the base and a cell gave one wrong answer, on the items that both have."""

    question: str | None
    """``None`` for all the questions that differ by clip."""
    gold: str
    said: str
    base: int
    cell: int


class CellScore(Side, frozen=True):
    name: str
    settings: dict[str, str]
    """Its value of each setting that is not the same in all cells."""
    differences: Gaps
    """Minus the base, in ``items``, ``match``, ``tags`` and a shortlist's tops, if both have them."""
    slice_differences: dict[str, Gaps]
    """Likewise ``items`` and ``match``, for each value of ``by``."""
    confusions: list[Confusion]
    """Those that changed most."""


class Study(Value, frozen=True):
    warnings: list[str]
    notes: list[str]
    fair_test: list[str]
    """Commands that test a rerun of lost clips fairly."""
    gold_version: str
    by: str | None
    axes: list[str]
    """The settings that the cells are named by."""
    family: int
    """The number of differences whose intervals hold together."""
    grid: list[CellScore]
    """The base comes first."""


@dataclass(frozen=True)
class Paired:
    """A cell against the base, by measure. Intervals wait until it is known how many there are."""

    whole: dict[str, PairCounts] = field(default_factory=dict[str, PairCounts])
    slices: dict[str, dict[str, PairCounts]] = field(default_factory=dict[str, dict[str, PairCounts]])
    is_fair: bool = True

    @property
    def comparisons(self) -> int:
        return sum(bool(counts) for part in (self.whole, *self.slices.values()) for counts in part.values())


@dataclass
class _Row:
    """All that is kept of a cell while the others are read."""

    side: Side
    warnings: list[str]
    paired: Paired = Paired()
    confusions: list[Confusion] = field(default_factory=list[Confusion])


def corrected(cells: Sequence[Paired]) -> list[tuple[Gaps, dict[str, Gaps]]]:
    """Each cell's differences, and its slices'. All their intervals hold together."""
    family = sum(cell.comparisons for cell in cells)

    def gaps(cell: Paired, counts: dict[str, PairCounts]) -> Gaps:
        return {name: difference(each, family, is_fair=cell.is_fair) for name, each in counts.items() if each}

    return [
        (gaps(cell, cell.whole), {n: gaps(cell, part) for n, part in cell.slices.items()}) for cell in cells
    ]


def open_sources(
    sources: Sequence[Source], judge: Judge, warnings: list[str], notes: list[str]
) -> Iterator[tuple[Source, OpenedSource]]:
    """One at a time. A file that only lay in a grid's folder may be left out, with a warning or a note."""
    runs = [source for source in sources if source.manifest]
    conditions = {run.manifest.condition_id for run in runs if run.manifest}
    for source in sources:
        if source.found_in is None:
            yield source, judge.open(source.path, part=source.part)
        elif role := judge.role_of(source.path):
            notes.append(f"{source.path} is the study's {role}, so it has no row.")
        elif source.stated and source.stated.conditions & conditions:
            notes.append(f"{source.path} is an export of runs that have their own rows.")
        else:
            try:
                check_comparable([*runs, source])
                opened = judge.open(source.path, part=source.part)
                if opened.facts.gold.version and not opened.facts.is_cut:
                    facts = judge.facts_of(opened)
                    check_overlap(facts, has_figures=bool(facts.scored or facts.tags))
            except SetupError as error:
                cause = re.split(r"\. |\.?\n|\.$", str(error).removeprefix(str(source.path)))[0].lstrip(",: ")
                warnings.append(
                    f"{source} has no row ({cause}). If it holds answers, name it to see the fix."
                )
            else:
                yield source, opened


def score_study(
    sources: Sequence[Source], judge: Judge, by: str | None = None, *, shortlist: bool = False
) -> Study:
    """It holds the records of the base and of one other source."""
    warnings, notes = check_comparable([each for each in sources if not each.found_in]), list[str]()
    rows: dict[Source, _Row] = {}
    base = cut = None
    for source, opened in open_sources(sources, judge, warnings, notes):
        facts = judge.facts_of(opened)
        cut = cut or find_cut(by, facts)
        score = with_rounds(measure(facts, cut, shortlist=shortlist), source.path, judge)
        row = rows[source] = _Row(side_of(source, score), score.warnings)
        if base is None:
            base = source, facts
        else:
            _pair(Pairing(base[1], facts), rows[base[0]].side, row, cut, is_fair=is_fair(base[0], source))
        del opened, facts, score  # before the next is read
    naming = name_sources(list(rows))
    names = dict(zip(rows, naming.names, strict=True))
    gaps = corrected([row.paired for row in rows.values()])
    cells = [
        CellScore(
            **asdict(row.side),
            name=name,
            settings=settings,
            differences=whole,
            slice_differences=slices,
            confusions=row.confusions,
        )
        for row, name, settings, (whole, slices) in zip(
            rows.values(), naming.names, naming.settings, gaps, strict=True
        )
    ]
    if naming.brought:
        notes.append(f"These differ too: {', '.join(naming.brought)}.")
    cautions, fair_test = rerun_cautions(names)
    return Study(
        warnings=[*dict.fromkeys(warnings), *_cell_warnings(rows, names), *cautions],
        notes=list(dict.fromkeys(notes)),
        fair_test=fair_test,
        gold_version=cells[0].gold_version,
        by=by,
        axes=naming.axes,
        family=sum(row.paired.comparisons for row in rows.values()),
        grid=cells,
    )


def _pair(pairing: Pairing, base: Side, row: _Row, cut: Cut | None, *, is_fair: bool) -> None:
    a = pairing.a
    whole = pairing.whole() | pair_shortlists(base.shortlist, row.side.shortlist)
    slices = {
        name: {"items": pairing.correct(part.answers), "match": pairing.outcome("match", part.clips)}
        for name, part in (split(a, cut) if cut else {}).items()
    }
    row.paired, row.confusions = Paired(whole, slices, is_fair), _changed_confusions(pairing)
    row.warnings += pair_warnings(pairing, (base, row.side), "The base and this cell")
    if not any(whole.values()):
        row.warnings.append("No answer that gold has is shared with the base, so nothing is paired.")


def _changed_confusions(pairing: Pairing) -> list[Confusion]:
    per_clip = questions_per_clip(pairing.a)
    ours, theirs = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for both in pairing.answers(pairing.a.scored):
        for counts, each in zip((ours, theirs), both, strict=True):
            if each.label and not each.correct:
                question = "" if each.answer.question in per_clip else each.answer.question
                counts[question, each.label.said, each.answer.said] += 1
    changed = sorted(
        (-abs(theirs[key] - ours[key]), key) for key in ours | theirs if ours[key] != theirs[key]
    )
    return [
        Confusion(question=key[0] or None, gold=key[1], said=key[2], base=ours[key], cell=theirs[key])
        for _, key in changed[:_MOST_CONFUSIONS]
    ]


def _cell_warnings(rows: Mapping[Source, _Row], names: Mapping[Source, str]) -> Iterator[str]:
    """Each warning once, after the names of the cells that it is about, unless it is about all."""
    about: dict[str, list[str]] = {}
    for source, row in rows.items():
        for warning in dict.fromkeys(row.warnings):
            about.setdefault(warning, []).append(names[source])
    for warning, cells in about.items():
        yield warning if len(cells) == len(rows) else f"{some(cells)}: {warning}"

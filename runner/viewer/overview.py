"""How each run stands, its figures, and its differences from the first."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from ...contracts.base import group_by
from ..folder.read import RunReader
from ..folder.status import stopped_by
from ..scoring.blind import questions_per_clip
from ..scoring.coverage import advice, coverage, gaps
from ..scoring.facts import TOPS, Facts
from ..scoring.items import confusion, item_accuracy, score_items
from ..scoring.pairing import Pairing
from ..scoring.rates import Accuracy
from ..scoring.reruns import is_fair
from ..scoring.shortlist import score_lists
from ..scoring.study import Paired, corrected
from ..scoring.study_report import MEASURES, claim
from ..scoring.verdicts import score_verdicts
from .payloads import FailureCount, Figures, Measure, Plot, PlotRow, Run, VerdictFigures
from .sources import Column
from .tally import ColumnTally


def run_summary(
    column: Column, reader: RunReader | None, figures: Figures | None, *, is_running: bool
) -> Run:
    run, clips = column.facts.run, column.opened.clips
    manifest = run and run.manifest
    questions = (*manifest.ledger.questions, *manifest.tags.questions) if manifest else ()
    failures = (each for each in (run.failures if run else ()) if each.clip is None or each.clip in clips)
    stop = reader and stopped_by(reader.outlines)
    is_finished = all(clip.finished for clip in clips.values())
    return Run(
        label=column.label,
        condition=manifest.condition_id if manifest else "",
        axes=column.axes,
        state=run and ("running" if is_running else "finished" if is_finished else "incomplete"),
        stopped_by=stop and without_other_clips(stop, column),
        failures=[
            FailureCount(
                kind=kind, count=len(some), cause=without_other_clips(" ".join(some[-1].causes[:1]), column)
            )
            for kind, some in group_by(failures, lambda failure: failure.kind).items()
        ],
        questions=[question for question in questions if question.clip is None],
        figures=figures,
    )


def without_other_clips(text: str, column: Column) -> str:
    """What is said of a whole run may name clips that ``--ids`` left out."""
    others = column.facts.run.clips.keys() - column.opened.clips.keys() if column.facts.run else ()
    for name in sorted((name for name in others if name in text), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "…", text)
    return text


def run_figures(facts: Facts, tally: ColumnTally, private: set[str]) -> Figures:
    items, verdicts, clips = score_items(facts), score_verdicts(facts.clips.values()), coverage(facts)
    # Questions that differ by clip share an id at most, so a matrix of them would mean nothing.
    per_clip = questions_per_clip(facts)
    by_question = sorted(group_by(facts.scored, lambda each: each.answer.question).items())
    return Figures(
        accuracy=item_accuracy(facts.scored),
        missing=items.missing,
        bounds=items.bounds,
        tags=item_accuracy(facts.tags),
        verdicts=verdicts
        and VerdictFigures(
            match=verdicts.match,
            exact_ratio=verdicts.exact_ratio,
            reversed=verdicts.reversed,
            ratio_error=verdicts.ratio_error,
            missing=len(verdicts.missing),
            bounds=verdicts.bounds,
        ),
        shortlist=_shortlist_hits(facts),
        states=Counter(each.state for each in facts.answers if each.state),
        statuses=Counter(each.answer.status for each in facts.answers),
        confusion={name: confusion(each) for name, each in by_question if name not in per_clip},
        warnings=[
            *gaps(facts, clips if facts.gold.version else replace(clips, without_gold=[])),
            *(warning for warning in facts.warnings if warning not in private),
            *advice(facts, items, tally.cut_off("truncated"), tally.cut_off("writers_truncated")),
        ],
    )


def _shortlist_hits(facts: Facts) -> dict[int, Accuracy]:
    """For the lists as the run recorded them, by the number of places looked at.

    A calibrated one is left out, since it may have learned from this very gold.
    """
    recorded = ((clip, clip.stored.shortlist) for clip in facts.clips.values() if clip.outcome)
    ranked = [(clip, shortlist) for clip, shortlist in recorded if shortlist and not shortlist.calibrated]
    found = score_lists(ranked)
    return {top: getattr(found, name) for name, top in TOPS.items() if ranked}


def plot(columns: Sequence[Column], facts: Sequence[Facts], figures: Sequence[Figures]) -> Plot | None:
    """The differences of the study table."""
    places = [n for n, column in enumerate(columns) if column.is_first_round]
    others = (
        Paired(Pairing(facts[0], facts[n]).whole(), is_fair=is_fair(columns[0].source, columns[n].source))
        for n in places[1:]
    )
    cells = [Paired(), *others]
    found: dict[str, list[PlotRow]] = {}
    for place, (differences, _) in zip(places, corrected(cells), strict=True):
        own = figures[place]
        rates = {"items": own.accuracy, "match": own.verdicts and own.verdicts.match, "tags": own.tags}
        for name, rate in rates.items():
            gap = differences.get(name)
            row = PlotRow(run=place, rate=rate if rate and rate.total else None, gap=gap, claim=claim(gap))
            found.setdefault(name, []).append(row)
    measures = [
        Measure(title=MEASURES[name][0], rows=rows)
        for name, rows in found.items()
        if any(row.gap for row in rows)
    ]
    return Plot(family=sum(cell.comparisons for cell in cells), measures=measures) if measures else None

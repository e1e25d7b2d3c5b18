"""What the page shows. The index is parsed at once; every other block only when it is looked at."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from ...actors.journal import record_files
from ...contracts.base import group_by
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from ...contracts.words import counted
from ..folder.read import MANIFEST, RULEBOOK
from ..scoring.blind import questions_per_clip
from ..scoring.comparable import check_comparable
from ..scoring.comparison import disagreements
from ..scoring.facts import TOPS, Facts, JudgedClip, said
from ..scoring.items import confusion, item_accuracy
from ..scoring.judge import NO_GOLD, Judge
from ..scoring.naming import name_sources
from ..scoring.rates import Accuracy
from ..scoring.shortlist import score_lists
from ..scoring.sources import Source, find_sources, named_sources, round_folders, source_path, text_setting
from ..scoring.study import Study, read_sources, score_study
from ..scoring.study_report import claim, measures
from ..scoring.verdicts import score_verdicts
from .details import Details
from .media import MediaFiles, leads_out
from .paths import PathHider
from .timeline import timeline

T = TypeVar("T")
_LISTED = 3
"""Charts of each shortlist in the list of clips."""


@dataclass(frozen=True)
class Report:
    title: str
    index: dict[str, object]
    blocks: dict[str, object]
    media: MediaFiles
    notes: list[str]
    """What the user should know of how it was built. They may name paths and clips that the page does not."""
    clip_hashes: set[str]
    """Of all the runs' clips, shown or not."""


@dataclass
class _Read:
    sources: dict[Source, list[Facts]] = field(default_factory=dict[Source, list[Facts]])
    """With each of its rounds."""
    left_out: list[str] = field(default_factory=list[str])
    """Why a file in a grid's folder could not be read."""
    not_answers: list[str] = field(default_factory=list[str])
    """What the others that are not shown are."""
    study: Study | None = None
    unpaired: SetupError | None = None
    no_gold: SetupError | None = None
    """Why the runs' own gold had to be left out."""


def build_report(
    runs: Sequence[str | Path],
    *,
    gold: Path | None = None,
    ids: str | None = None,
    columns: Columns | None = None,
) -> Report:
    """Each run is a folder, a grid, a folder of rounds or a file of answers, optionally as ``PATH:LABEL``.

    Gold defaults to the runs' own. Raises ``SetupError``.
    """
    labels = dict(map(_labelled, map(str, runs)))
    for path in named_sources(labels.items()):
        _refuse_links(source_path(path))
    if not (sources := find_sources(labels, columns)):
        raise SetupError("There is no run to view. Give the folder that `cliphive run` wrote.")
    for source in sources:
        if source.found_in:
            _refuse_link(source.found_in, source.path)
    read = _read(sources, gold, columns, ids)
    naming = name_sources(list(read.sources))
    titles = _numbered({path: label or path.resolve().name for path, label in labels.items()})
    summaries: list[dict[str, object]] = []
    for (source, rounds), name, settings in zip(
        read.sources.items(), naming.names, naming.settings, strict=True
    ):
        if source.path in titles and not source.part:
            name = titles[source.path]
        elif label := labels.get(source.path) or labels.get(source.path.parent):
            name = f"{label}/{name}"
        for facts in rounds:
            is_round = facts.path.parent == source.path
            summaries.append(_run_summary(f"{name}/{facts.path.name}" if is_round else name, facts, settings))
    judged = [facts for rounds in read.sources.values() for facts in rounds]
    names = sorted({name for facts in judged for name, clip in facts.clips.items() if clip.end != "omitted"})
    notes, shared_notes = _notes(judged, read)
    manifests = [facts.manifest for facts in judged if facts.manifest]
    clips = [clip for manifest in manifests for clip in manifest.clips.values()]
    places = [
        *(str(path.absolute()) for path in labels),
        *(str(facts.path.absolute()) for facts in judged),
        *(clip.path for clip in clips),
        *names,
    ]
    paths = PathHider([places, [(manifest.experiment, manifest.condition) for manifest in manifests]])
    shown_as = _numbered({name: paths.text(name) for name in names})  # a file of answers may use paths as ids
    details = Details(judged)
    blocks: dict[str, object] = {f"clip-{number}": details.of(name) for number, name in enumerate(names)}
    blocks["texts"] = list(details.texts)
    blocks |= {f"timeline-{n}": timeline(facts.run, names) for n, facts in enumerate(judged) if facts.run}
    index: dict[str, object] = {
        "runs": summaries,
        "study": read.study and _plot(read.study, [len(rounds) for rounds in read.sources.values()]),
        "clips": [
            {"id": shown_as[name], "frame": details.contact_frame(name), **_clip_summary(name, judged)}
            for name in names
        ],
        "gold": judged[0].gold.version,
        "notes": shared_notes,
    }
    return Report(
        paths.text(" · ".join(titles.values())),
        paths.hidden(index),
        {name: paths.hidden(block) for name, block in blocks.items()},
        details.media,
        notes,
        {clip.sha256 for clip in clips},
    )


def _notes(judged: Sequence[Facts], read: _Read) -> tuple[list[str], list[str]]:
    """Those for the user, and those for the page. What is said of an input file may quote any clip in it."""
    warnings = dict.fromkeys(warning for facts in judged for warning in facts.warnings)
    of_files = {note for facts in judged for note in (facts.gold.notes if facts.run else facts.warnings)}
    own, shared = (
        [*warnings, *read.left_out, *dict.fromkeys(read.not_answers)],
        [note for note in warnings if note not in of_files],
    )
    of_files.update(read.left_out)
    if read.unpaired:
        own.insert(0, f"Shown without their differences. {read.unpaired}")
        shared.insert(0, "These runs cannot be paired, and a question may not mean the same in each.")
    if of_files:
        shared.append(
            f"`cliphive view` printed {counted(len(of_files), 'note')} on the gold or answer files."
        )
    if read.no_gold:
        own.insert(0, f"Shown without gold. {read.no_gold}")
        shared.insert(0, "Shown without gold, which could not be read.")
    return own, shared


def _refuse_links(run: Path) -> None:
    for path in (run / MANIFEST, run / RULEBOOK, *record_files(run)) if run.is_dir() else ():
        _refuse_link(run, path)


def _refuse_link(folder: Path, path: Path) -> None:
    if leads_out(folder, path):
        raise SetupError(
            f"{path} is reached by a link out of its run folder, which the viewer does not follow. "
            "If you trust the link, put a copy of the file in its place."
        )


def _numbered(names: dict[T, str]) -> dict[T, str]:
    """Equal names are told apart by their order, since their paths must stay out of the page."""
    counts, seen = Counter(names.values()), Counter[str]()
    numbered: dict[T, str] = {}
    for key, name in names.items():
        seen[name] += 1
        numbered[key] = f"{name} ({seen[name]})" if counts[name] > 1 else name
    return numbered


def _labelled(run: str) -> tuple[Path, str]:
    name, _, label = run.rpartition(":")
    if os.path.exists(run) or not os.path.exists(name):  # noqa: PTH110 (unlike Path.exists, it never raises)
        return Path(run), ""
    return Path(name), label


def _read(sources: Sequence[Source], gold: Path | None, columns: Columns | None, ids: str | None) -> _Read:
    def under(gold: Path | Gold | None) -> _Read:
        read = _Read()
        with Judge([source.path for source in sources], gold, columns, ids=ids) as judge:
            firsts = dict(read_sources(sources, judge, read.left_out, read.not_answers))
            for source, first in firsts.items():
                read.sources[source] = [first, *map(judge.read, round_folders(source.path)[1:])]
            try:
                check_comparable(list(firsts))
                if gold is not NO_GOLD and len(firsts) > 1:
                    read.study = score_study(list(firsts), judge, judged=firsts)
            except SetupError as error:
                read.unpaired = error
        return read

    if gold is not None:
        return under(gold)
    if not any(text_setting(source.manifest, "gold") for source in sources):
        return under(NO_GOLD)
    try:
        return under(None)
    except SetupError as error:  # a run copied from another machine is worth viewing without its gold
        return replace(under(NO_GOLD), no_gold=error)


def _plot(study: Study, rounds: Sequence[int]) -> dict[str, object] | None:
    """A row names its run by its place among the page's, where each round has one."""
    places = list(accumulate(rounds, initial=0))[:-1]
    found = [
        {
            "title": title,
            "rows": [
                {"run": place, "rate": rate, "gap": gap, "claim": claim(gap)}
                for place, rate, gap in zip(places, rates, gaps, strict=True)
            ],
        }
        for title, rates, gaps in measures(study.grid)
        if any(gaps)
    ]
    return {"family": study.family, "measures": found} if found else None


def _run_summary(label: str, facts: Facts, settings: dict[str, str]) -> dict[str, object]:
    manifest = facts.manifest
    # Questions that differ by clip share an id at most, so a matrix of them would mean nothing.
    per_clip = questions_per_clip(facts)
    by_question = sorted(group_by(facts.scored, lambda each: each.answer.question).items())
    questions = (*manifest.ledger.questions, *manifest.tags.questions) if manifest else ()
    return {
        "label": label,
        "condition": manifest.condition_id if manifest else "",
        "axes": settings,
        "timeline": facts.run is not None,
        "accuracy": item_accuracy(facts.scored),
        "tags": item_accuracy(facts.tags),
        "missing": sum(clip.missing for clip in facts.clips.values()),
        "verdicts": score_verdicts(facts.clips.values()),
        "shortlist": _shortlist_hits(facts),
        "states": Counter(each.state for each in facts.answers if each.state),
        "statuses": Counter(each.answer.status for each in facts.answers),
        "confusion": {name: confusion(each) for name, each in by_question if name not in per_clip},
        "questions": [question for question in questions if question.clip is None],
    }


def _shortlist_hits(facts: Facts) -> dict[int, Accuracy]:
    """For the lists as the run recorded them, by the number of places looked at.

    A calibrated one is left out, since it may have learned from this very gold.
    """
    recorded = ((clip, clip.stored.shortlist) for clip in facts.clips.values() if clip.outcome)
    ranked = [(clip, shortlist) for clip, shortlist in recorded if shortlist and not shortlist.calibrated]
    found = score_lists(ranked)
    return {top: getattr(found, name) for name, top in TOPS.items() if ranked}


def _clip_summary(name: str, judged: Sequence[Facts]) -> dict[str, object]:
    clips = [facts.clips.get(name) for facts in judged]
    present = [clip for clip in clips if clip is not None]
    answers = [each for clip in present for each in clip.answers]
    has_gold = bool(judged[0].gold.version)
    differences = disagreements(*present, gold=has_gold)
    excluded = next((clip.excluded for clip in present if clip.excluded), None)
    flags = {
        "disagree": bool(differences),
        "verdicts": "verdicts" in differences,
        "lost": any(clip.fatal for clip in present),
        "reversed": any(clip.reversed for clip in present),
        "wrong": any(each.state == "wrong" for each in answers),
        "format": any(each.answer.status in ("format_error", "truncated") for each in answers),
        "rule": any(each.answer.findings for each in answers),
        "unfinished": any(clip.end != "finished" for clip in present),
        "excluded": excluded is not None,
    }
    return {
        "chart": present[0].gold.chart,
        "excluded": excluded,
        "flags": [flag for flag, holds in flags.items() if holds],
        "runs": [clip and _standing(clip) for clip in clips],
    }


def _standing(clip: JudgedClip) -> dict[str, object]:
    verdict, scored, shortlist = clip.verdict, clip.scored, clip.stored.shortlist
    return {
        "outcome": clip.outcome,
        "excluded": clip.excluded,
        "end": clip.end,
        "state": verdict and verdict.state,
        "chart": verdict and verdict.chart,
        "ratio": verdict and verdict.ratio,
        "shortlist": shortlist and [(each.chart, each.probability) for each in shortlist.charts[:_LISTED]],
        "contact": clip.stored.contact,
        "weak": bool(clip.stored.jolt and clip.stored.jolt.weak),
        "tags": [(each.answer.question, said(each.answer), each.state) for each in clip.tags],
        "reversed": clip.reversed,
        "ratio_error": clip.ratio_error,
        "cause": clip.cause and clip.cause.kind,
        "fatal": clip.fatal and clip.fatal.answer.question,
        "answers": sum(not each.failed for each in clip.answers),
        "correct": sum(each.correct for each in scored),
        "total": len(scored),
        "confused": [
            (each.answer.question, said(each.label), said(each.answer))
            for each in scored
            if each.label and not each.correct
        ],
    }

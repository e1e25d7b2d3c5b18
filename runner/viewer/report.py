"""What the page shows. The index is parsed at once; every other block only when it is looked at."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from ..inputs import select_clips
from ..scoring.clips import (
    all_scored_items,
    confusion_matrices,
    fatal_turn,
    final_verdict,
    outcome_of,
    said,
    scored_items,
)
from ..scoring.items import accuracy
from ..scoring.sources import (
    Source,
    differing_axes,
    grid_folders,
    is_run,
    read_source,
    read_with_gold,
    round_folders,
)
from ..stored import StoredClip, read_manifest
from .details import Details
from .media import MediaFiles
from .timeline import timeline

_NO_GOLD = Gold(clips={}, version="")


@dataclass(frozen=True)
class Report:
    title: str
    index: dict[str, object]
    blocks: dict[str, object]
    media: MediaFiles
    notes: list[str]
    """What the user should know of how it was built."""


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
    paths, labels = _named(runs)
    sources, labelled, notes = _read(paths, gold, columns)
    names = sorted({name for source in sources for name in source.clips})
    if ids is not None:
        names = select_clips(names, ids, " and ".join(map(str, paths)))
    if len({source.manifest.ledger.version for source in sources if source.manifest}) > 1:
        notes.append(
            "These runs have different ledger versions, so a question may not mean the same in each."
        )
    notes += labelled.notes
    details = Details(sources)
    blocks: dict[str, object] = {
        f"clip-{number}": details.of(name, labelled.clips.get(name)) for number, name in enumerate(names)
    }
    blocks["texts"] = list(details.texts)
    blocks |= {f"timeline-{n}": timeline(source.run, names) for n, source in enumerate(sources) if source.run}
    index: dict[str, object] = {
        "runs": [
            _run_summary(label, source, sources, names, labelled)
            for label, source in zip(labels, sources, strict=True)
        ],
        "clips": [_clip_summary(name, sources, labelled) for name in names],
        "gold": labelled.version,
        "notes": notes,
    }
    return Report(" · ".join(labels), index, blocks, details.media, notes)


def _named(runs: Sequence[str | Path]) -> tuple[list[Path], list[str]]:
    found: dict[Path, str] = {}
    for run in map(str, runs):
        name, _, label = run.rpartition(":")
        if os.path.exists(run) or not os.path.exists(name):  # noqa: PTH110 (unlike Path.exists, it never raises)
            name, label = run, ""
        path = Path(name)
        label = label or path.resolve().name
        inner = round_folders(path) or grid_folders(path)
        found |= {sub: f"{label}/{sub.name}" for sub in inner} if inner else {path: label}
    if not found:
        raise SetupError("There is no run to view. Give the folder that `cliphive run` wrote.")
    counts = Counter(found.values())
    labels = [label if counts[label] == 1 else str(path) for path, label in found.items()]
    return list(found), [os.fsencode(label).decode(errors="replace") for label in labels]


def _read(
    paths: list[Path], gold: Path | None, columns: Columns | None
) -> tuple[list[Source], Gold, list[str]]:
    notes: list[str] = []
    runs = [run for path in paths for run in round_folders(path)[:1] or [path] if is_run(run)]
    if gold is not None or any(read_manifest(run).experiment.get("gold") for run in runs):
        try:
            return *read_with_gold(paths, gold, columns), notes
        except SetupError as error:
            # A run copied from another machine is worth viewing without its gold.
            if gold is not None:
                raise
            notes.append(f"Shown without gold. {error}")
    return [read_source(path, columns) for path in paths], _NO_GOLD, notes


def _run_summary(
    label: str, source: Source, sources: Sequence[Source], names: Sequence[str], gold: Gold
) -> dict[str, object]:
    items = all_scored_items((source.clips[name] for name in names if name in source.clips), gold)
    questions = source.manifest.ledger.questions if source.manifest else ()
    # Questions that differ by clip share an id at most, so a matrix of them would mean nothing.
    per_clip = {question.id for question in questions if question.clip is not None}
    axes = {axis: pair[0] for other in sources for axis, pair in differing_axes(source, other).items()}
    return {
        "label": label,
        "condition": source.manifest.condition_id if source.manifest else "",
        "axes": dict(sorted(axes.items())),
        "timeline": source.run is not None,
        "accuracy": accuracy(items),
        "states": Counter(item.state for item in items),
        "statuses": Counter(a.status for n in names if n in source.clips for a in source.clips[n].answers),
        "confusion": confusion_matrices(item for item in items if item.answer.question not in per_clip),
        "questions": [question for question in questions if question.clip is None],
    }


def _clip_summary(name: str, sources: Sequence[Source], gold: Gold) -> dict[str, object]:
    labels = gold.clips.get(name)
    clips = [source.clips.get(name) for source in sources]
    present = [clip for clip in clips if clip is not None]
    answers = [answer for clip in present for answer in clip.answers]
    heard = {(answer.item, said(answer)) for answer in answers if answer.status != "provider_fail"}
    verdicts = {(verdict.state, verdict.chart) for clip in present if (verdict := final_verdict(clip))}
    flags = {
        "disagree": len(verdicts) > 1 or len(heard) > len({item for item, _ in heard}),
        "verdicts": len(verdicts) > 1,
        "lost": any(fatal_turn(clip, labels) for clip in present),
        "wrong": any(item.state == "wrong" for clip in present for item in scored_items(clip, labels)),
        "format": any(answer.status in ("format_error", "truncated") for answer in answers),
        "rule": any(answer.findings for answer in answers),
        "unfinished": not all(clip.finished for clip in present),
        "excluded": labels is not None and labels.excluded is not None,
    }
    return {
        "id": name,
        "chart": labels and labels.chart,
        "excluded": labels and labels.excluded,
        "flags": [flag for flag, holds in flags.items() if holds],
        "runs": [clip and _standing(clip, gold) for clip in clips],
    }


def _standing(clip: StoredClip, gold: Gold) -> dict[str, object]:
    labels, verdict = gold.clips.get(clip.id), final_verdict(clip)
    items = [item for item in scored_items(clip, labels) if item.state != "provider_fail"]
    fatal = fatal_turn(clip, labels)
    return {
        "outcome": outcome_of(clip, labels),
        "end": clip.end.outcome if clip.end else "unfinished",
        "state": verdict and verdict.state,
        "chart": verdict and verdict.chart,
        "fatal": fatal and fatal.answer.question,
        "answers": len(clip.latest),
        "correct": sum(item.state == "correct" for item in items),
        "total": len(items),
        "confused": [
            (item.answer.question, said(item.gold), said(item.answer))
            for item in items
            if item.state != "correct"
        ],
    }

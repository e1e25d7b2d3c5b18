"""A clip's row in the list."""

from collections.abc import Sequence

from ..scoring.comparison import disagreements
from ..scoring.facts import JudgedClip
from .media import MediaFiles
from .payloads import ClipRow, Flag, Standing, Still
from .sources import Column

_LISTED = 3
"""Charts of each shortlist."""


def clip_row(
    id: str, revision: int, clips: Sequence[JudgedClip | None], columns: Sequence[Column], media: MediaFiles
) -> ClipRow:
    present = [clip for clip in clips if clip is not None]
    answers = [each for clip in present for each in clip.answers]
    has_gold = bool(columns[0].facts.gold.version)
    differences = disagreements(*present, gold=has_gold) if len(present) > 1 else []
    excluded = next((clip.excluded for clip in present if clip.excluded), None)
    flags: dict[Flag, bool] = {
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
    return ClipRow(
        id=id,
        revision=revision,
        flags=[flag for flag, holds in flags.items() if holds],
        runs=[clip and _standing(clip) for clip in clips],
        chart=present[0].gold.chart,
        excluded=excluded,
        frame=_contact_frame(clips, columns, media),
    )


def _contact_frame(
    clips: Sequence[JudgedClip | None], columns: Sequence[Column], media: MediaFiles
) -> Still | None:
    """Of the frames that the first run with a contact time was sent, the nearest to that time."""
    for clip, column in zip(clips, columns, strict=True):
        if clip and (contact := clip.stored.contact) is not None:
            windows = clip.stored.media.values()
            if sent := [each for window in windows for each in zip(window.times, window.files, strict=False)]:
                time, file = min(sent, key=lambda frame: abs(frame[0] - contact))
                name = media.add_frame(column.facts.path, file)
                return Still(time=time, file=name) if name else None
    return None


def _standing(clip: JudgedClip) -> Standing:
    verdict, scored, shortlist = clip.verdict, clip.scored, clip.stored.shortlist
    return Standing(
        end=clip.end,
        answers=sum(not each.failed for each in clip.answers),
        correct=sum(each.correct for each in scored),
        total=len(scored),
        outcome=clip.outcome,
        excluded=clip.excluded,
        state=verdict and verdict.state,
        chart=verdict and verdict.chart,
        ratio=verdict and verdict.ratio,
        reversed=clip.reversed,
        ratio_error=clip.ratio_error,
        cause=clip.cause and clip.cause.kind,
        fatal=clip.fatal and clip.fatal.answer.question,
        shortlist=shortlist and [(each.chart, each.probability) for each in shortlist.charts[:_LISTED]],
        contact=clip.stored.contact,
        weak=bool(clip.stored.jolt and clip.stored.jolt.weak),
        tags=tuple((each.answer.question, each.answer.said, each.state) for each in clip.tags),
        confused=tuple(
            (each.answer.question, each.label.said, each.answer.said)
            for each in scored
            if each.label and not each.correct
        ),
    )

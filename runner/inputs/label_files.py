"""Labels made in the browser: a file for each clip and labeler, in the form of a gold folder's files.

They outrank all other gold, label by label, but the engine's chart never outranks a reviewer's.
Among labelers, the latest label stands.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS, Abstention, Span
from ...contracts.base import Settings
from ...contracts.errors import SetupError
from ...contracts.gold import ClipGold, Gold, Row
from ...contracts.questions import Party, Question
from ...contracts.scene import SceneTable
from ...serve.names import value_key
from .clip_ids import VIDEO_SUFFIXES, clip_key
from .documents import read_document
from .known import Known
from .spelling import find_option

Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Percent = Annotated[int, Meta(ge=0, le=100)]
_SUFFIXES = {*VIDEO_SUFFIXES, *map(str.upper, VIDEO_SUFFIXES)}
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class AnswerLabel(Settings, frozen=True, tag="answer", omit_defaults=True):
    """With no value and no status, it takes the answer out of gold."""

    question_id: str
    party: Party | None = None
    value: str | None = msgspec.field(default_factory=lambda: None)
    """The factory has it written even when it is null, since any gold file must have it."""
    value_text: str | None = None
    value_number: Annotated[int, Meta(ge=1)] | None = None
    """The option's label, and its place from 1, for gold that names options so. Only in a history."""
    status: Abstention | Literal["observed"] | None = None
    evidence_start: Seconds | None = None
    evidence_end: Seconds | None = None
    asked_by: Literal["tag"] | None = None


class ChartLabel(Settings, frozen=True, tag="chart", omit_defaults=True):
    chart: str | None = None
    fault_share: Percent | None = None
    reviewed: bool = False
    """It is the labeler's own word, and stands whatever the answers give."""


class ContactLabel(Settings, frozen=True, tag="contact"):
    contact_t: Seconds | None


class RemarkLabel(Settings, frozen=True, tag="remark"):
    remark: str


Label = AnswerLabel | ChartLabel | ContactLabel | RemarkLabel


def subject(label: Label) -> object:
    """What a label is about. Only one label stands for each."""
    return (label.question_id, label.party) if isinstance(label, AnswerLabel) else type(label)


class Change(Settings, frozen=True, omit_defaults=True):
    at: Annotated[datetime, Meta(tz=True)]
    labels: tuple[Label, ...]
    was: tuple[Label, ...] = ()
    """What gold said of each before."""
    replaced: tuple[Label, ...] = ()
    """Those that the file itself held before, which an undo puts back."""
    undone_at: Annotated[datetime, Meta(tz=True)] | None = None
    new_clip: bool = False
    """The user's own files had nothing on the clip."""


class LabelFile(Settings, frozen=True, omit_defaults=True):
    """A field that is left out leaves gold as it is, and ``null`` clears it."""

    video_id: str
    labeler: str
    gold_leaf: str | UnsetType | None = UNSET
    review_leaf: str | UnsetType | None = UNSET
    fault_share: Percent | None = None
    contact_t: Seconds | UnsetType | None = UNSET
    remark: str | UnsetType = UNSET
    answers: tuple[AnswerLabel, ...] = ()
    history: tuple[Change, ...] = ()

    def labels(self) -> Iterator[Label]:
        yield from self.answers
        if (chart := self.gold_leaf if self.review_leaf is UNSET else self.review_leaf) is not UNSET:
            yield ChartLabel(
                chart=chart, fault_share=self.fault_share, reviewed=self.review_leaf is not UNSET
            )
        if self.contact_t is not UNSET:
            yield ContactLabel(contact_t=self.contact_t)
        if self.remark is not UNSET:
            yield RemarkLabel(remark=self.remark)

    def holding(self, labels: Iterable[Label], history: Iterable[Change]) -> "LabelFile":
        """The same file with these instead. A later label replaces an earlier one."""
        file = LabelFile(video_id=self.video_id, labeler=self.labeler, history=tuple(history))
        for label in {subject(label): label for label in labels}.values():
            if isinstance(label, AnswerLabel):
                file = replace(
                    file, answers=(*file.answers, replace(label, value_text=None, value_number=None))
                )
            elif isinstance(label, ChartLabel):
                review = label.chart if label.reviewed else UNSET
                file = replace(file, gold_leaf=label.chart, review_leaf=review, fault_share=label.fault_share)
            else:
                file = replace(file, **msgspec.structs.asdict(label))
        return file


def read_label_file(path: Path) -> LabelFile:
    try:
        return msgspec.convert(read_document(path), LabelFile, strict=False)
    except msgspec.ValidationError as error:
        raise SetupError(
            f"{path} cannot be read as labels ({error}). Correct it, or move it away."
        ) from error


class DatedLabel(NamedTuple):
    at: datetime
    labeler: str
    label: Label


def standing(files: Iterable[LabelFile]) -> dict[object, DatedLabel]:
    """The latest label of each subject in one clip's files."""
    files, found = list(files), list[DatedLabel]()
    # A copy of a file, such as a sync tool makes, does not know what was undone since.
    undone = {(each.at, file.labeler) for file in files for each in file.history if each.undone_at}
    for file in files:
        times = {subject(it): each.at for each in file.history if not each.undone_at for it in each.labels}
        found += (DatedLabel(times.get(subject(it), _LONG_AGO), file.labeler, it) for it in file.labels())
    in_order = sorted(found, key=lambda each: each[:2])
    return {subject(each.label): each for each in in_order if each[:2] not in undone}


def by_clip(files: Mapping[Path, LabelFile], known: Known) -> dict[str, dict[Path, LabelFile]]:
    """The clips may have been given from another folder since, which changes their ids."""
    names = {file.video_id for file in files.values()}
    real = known.clips.rename(sorted(names), str(next(iter(files)).parent)) if files else {}
    clips: dict[str, dict[Path, LabelFile]] = {}
    for path, file in files.items():
        name, clip = file.video_id, real[file.video_id]
        if clip != name and (clip in names or _has_video(known.folder, name)):
            clip = name  # it is another clip, as `1` may be beside `crash/1`
        clips.setdefault(clip, {})[path] = file
    return clips


def by_gold_clip(files: Mapping[Path, LabelFile], gold: Gold) -> dict[str, dict[Path, LabelFile]]:
    """Where no list of clips tells how they are spelled, the rest of gold does.

    A clip that gold lacked when it was labelled is not gold's namesake in another folder.
    """
    clips: dict[str, dict[Path, LabelFile]] = {}
    for clip, own in by_clip(files, Known(gold.clips)).items():
        for path, file in own.items():
            is_new = any(change.new_clip for change in file.history[-1:])
            is_other = is_new and clip_key(clip) != clip_key(file.video_id)
            clips.setdefault(file.video_id if is_other else clip, {})[path] = file
    return clips


def _has_video(folder: Path | None, clip: str) -> bool:
    return bool(folder) and any(os.path.exists(f"{folder}/{clip}{suffix}") for suffix in _SUFFIXES)


def with_label(gold: ClipGold, clip: str, label: Label, known: Known) -> ClipGold:
    if isinstance(label, AnswerLabel):
        name, party = value_key(label.question_id), label.party
        old = next((r for r in gold.answers if (value_key(r.question), r.party) == (name, party)), None)
        row = as_row(label, clip, known.questions_of(clip).get(label.question_id))
        if row and old:
            row = replace(row, question=old.question, group=old.group, asked_by=row.asked_by or old.asked_by)
        rows = [row if each is old else each for each in gold.answers] if old else [*gold.answers, row]
        return replace(gold, answers=tuple(filter(None, rows)))
    if isinstance(label, ContactLabel):
        scene = replace(gold.scene or SceneTable(), contact_t=label.contact_t)
        return replace(gold, scene=None if scene == SceneTable() else scene)
    if isinstance(label, RemarkLabel):
        return replace(gold, remark=label.remark)
    if has_reviewed_chart(gold) and not label.reviewed:  # the review came after the label
        return gold
    chart = label.chart and (known.charts.find(label.chart, f"The labels of {clip}") or label.chart)
    excluded = None if gold.excluded in ("engine_mismatch", "unknown_chart") else gold.excluded
    is_unknown = chart and known.charts.real and chart not in known.charts.real
    return replace(
        gold,
        chart=chart,
        equivalent_charts=gold.equivalent_charts if chart == gold.chart else (),
        fault_share=label.fault_share,
        reviewed=label.reviewed,
        excluded=excluded or ("unknown_chart" if is_unknown else None),
    )


def has_reviewed_chart(gold: ClipGold) -> bool:
    return gold.reviewed and gold.chart is not None


def as_row(label: AnswerLabel, clip: str, question: Question | None) -> Row | None:
    """``None`` if it gives no answer, or one that the question no longer takes."""
    said, start = label.value or label.status, label.evidence_start
    is_value = bool(label.value)
    if question and question.options:
        option = None if said in ABSTENTIONS else find_option(label.value or "", question.options)
        said = option.code if option else said
        is_value = any(each.code == said for each in question.options)
        if question.text and (question.subject == "party") != bool(label.party):
            return None
    if not (is_value or said in ABSTENTIONS):
        return None
    return Row(
        clip=clip,
        question=label.question_id,
        party=label.party,
        status=said if said in ABSTENTIONS and not is_value else "observed",
        value=said if is_value else None,
        evidence=None if start is None else Span(start=start, end=label.evidence_end or start),
        group=question.group if question else "",
        asked_by=label.asked_by,
    )

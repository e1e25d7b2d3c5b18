"""One clip held to its gold: the only place where an answer or a verdict is found right or wrong."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from ...contracts.answers import submitted
from ...contracts.gold import ClipGold, Row
from ...contracts.questions import Item, Question
from ...contracts.records import AnswerRecord
from ...serve.engine import DecisionTree
from ...serve.engine.tree import Walk
from ..folder.stored import StoredClip
from ..inputs import Known
from .blame import find_cause
from .facts import (
    Absence,
    ClipEnd,
    JudgedAnswer,
    JudgedClip,
    Target,
    is_label,
    item_state,
    share_of,
)


@dataclass(frozen=True)
class JudgingContext:
    """What all the clips of one run or file are judged by."""

    asked: Known | None
    """The questions of the run, or of the run that a file stands beside."""
    tree: DecisionTree | None
    own_tree: DecisionTree | None
    """The engine that the answers were given to. It, and never one under test, fills in what gold lacks."""
    replays: bool
    """Verdicts come from ``tree``, and not from the records."""
    is_file: bool = False
    unreadable: Collection[str] = ()
    tag_ids: Collection[str] = ()
    absences: dict[object, dict[Item, Absence]] = field(default_factory=dict[object, dict[Item, Absence]])
    """Those seen so far. Clips that take the same path lack the same items, and share one."""


def judge_clip(clip: StoredClip, gold: ClipGold, context: JudgingContext) -> JudgedClip:
    labels = {row.item: row for row in gold.answers if is_label(row) and row.question not in context.tag_ids}
    # An abstention is never a right tag, so one in gold labels nothing.
    of_tags = {row.item: row for row in gold.answers if row.value is not None}
    questions = context.asked.questions_of(clip.id) if context.asked else dict[str, Question]()
    walk = (
        context.tree.walk(submitted(clip.answers))
        if context.tree and context.replays and clip.answered
        else None
    )
    records = _as_walked(clip, walk) if walk else clip.turns
    excluded, target = _target(gold, labels, context)
    needed = (record.answer for record in records if not walk or record.answer.item in walk.steps)
    if (target.chart or target.share is not None) and any(each.withheld for each in needed):
        excluded, target = "withheld", Target()  # the engine was told unknown, which the model never said
    absent: dict[Item, Absence] = {
        item: _absence(item, clip, context, walk)
        for item in labels
        if item not in clip.latest and (context.asked is None or item.question in questions)
    }
    judged = JudgedClip(
        stored=clip,
        end=_end(clip, context),
        gold=gold,
        excluded=excluded,
        target=target,
        answers=[_judge_answer(record, labels, questions) for record in records],
        tags=[_judge_answer(clip.beside[tag.item], of_tags, questions) for tag in clip.tags],
        further=[_judge_answer(clip.beside[each.item], labels, questions) for each in clip.further],
        absent=context.absences.setdefault((*absent, *absent.values()), absent),
        verdict=walk.verdict if walk else clip.end.verdict if clip.end and clip.answered else None,
        never_asked=walk.unanswered if walk else (),
    )
    judged.cause = find_cause(judged, context.tree)
    return judged


def _end(clip: StoredClip, context: JudgingContext) -> ClipEnd:
    if clip.id in context.unreadable and not clip.finished:
        return "unreadable"
    return clip.end.outcome if clip.end else "omitted" if context.is_file else "unfinished"


def _judge_answer(
    record: AnswerRecord, labels: dict[Item, Row], questions: Mapping[str, Question]
) -> JudgedAnswer:
    answer = record.answer
    label, question = labels.get(answer.item), questions.get(answer.question)
    group = (label and label.group) or (question and question.group) or ""
    return JudgedAnswer(record, label, label and item_state(answer, label), group)


def _target(gold: ClipGold, labels: dict[Item, Row], context: JudgingContext) -> tuple[str | None, Target]:
    """The class that excludes the clip, or else what its verdict should be."""
    if gold.excluded is not None:
        return gold.excluded, Target()
    target = Target(gold.chart, gold.fault_share)
    if context.own_tree is None or gold.chart is None or not labels:
        return None, target
    answers = {item: row.said for item, row in labels.items()}
    verdict, under_test = (
        tree.walk(answers).verdict for tree in (context.own_tree, context.tree or context.own_tree)
    )
    if not (gold.reviewed or target.survives(verdict) or target.survives(under_test)):
        return "engine_mismatch", Target()  # no model could match both its labels and its chart
    if target.share is None and verdict.chart == gold.chart:
        return None, Target(gold.chart, share_of(verdict))
    return None, target


def _absence(item: Item, clip: StoredClip, context: JudgingContext, walk: Walk | None) -> Absence:
    if not context.is_file:
        return "unneeded" if clip.answered else "unfinished"
    if walk:
        return "omitted" if item in walk.steps else "unneeded"
    return "unfinished" if clip.end and not clip.answered else "omitted"


def _as_walked(clip: StoredClip, walk: Walk) -> list[AnswerRecord]:
    """The records that a run on this engine would have left, then the answers that it did not need."""
    asked = [
        replace(clip.latest[item], before=(), after=after)
        for item, after in walk.steps.items()
        if item in clip.latest
    ]
    rest = [
        replace(record, before=(), after=None)
        for record in clip.turns
        if record.answer.item not in walk.steps
    ]
    return [replace(record, turn=turn) for turn, record in enumerate([*asked, *rest])]

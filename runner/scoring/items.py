"""Layer 1: each answer against its label."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from ...contracts.base import Value
from ...contracts.gold import Gold
from .clips import ITEM_STATES, ScoredItem, confusion_matrices, is_label, said
from .intervals import Interval, Rate, rate
from .sources import Source

_IMPACT_GEOMETRY = re.compile(
    r"perpendicular|right.angle|t-bon|broadside|head-on|side.impact|(impact|collision|contact) angle"
    r"|angle of (the )?(impact|collision|contact)|직각|수직|충돌 ?각|(측면|정면) ?충돌",
    re.IGNORECASE,
)


class ItemScore(Value, frozen=True):
    """Over the items that both the model and gold answered."""

    correct: int
    total: int
    accuracy: float | None
    ci95: Interval | None
    clips: int
    states: dict[str, Rate]
    """Exclusive, and they sum to ``total``."""
    observation: Rate
    """Items answered with a value."""
    precision: Rate
    """Values that are right."""
    missing: int
    """Labelled items that an infrastructure failure or an unfinished run left without an answer."""
    unanswered: int
    """Labelled items that finished clips lack, as when an engine had no need of them. No rate has them."""
    bounds: Interval | None
    """Accuracy if every missing item were wrong, and if every one were right."""

    @property
    def agreement(self) -> Rate:
        return self.states["correct"]


class QuestionScore(Value, frozen=True):
    accuracy: Rate
    answered: dict[str, int]
    """How often the model said each thing, whether or not gold has the item."""
    confusion: dict[str, dict[str, int]]
    """By what gold says, then by what the model said."""
    wrong_citing_impact: Rate
    """Wrong values whose reason argues from the geometry of the impact."""


def accuracy(items: Iterable[ScoredItem]) -> Rate:
    return rate((item.clip, item.state == "correct") for item in items if item.state != "provider_fail")


def bounds(right: int, total: int, missing: int) -> Interval | None:
    return (right / (total + missing), (right + missing) / (total + missing)) if total + missing else None


def _never_asked(source: Source, gold: Gold, *, finished: bool) -> int:
    """Labelled items with no record, in the finished clips or in the others."""
    ledger, count = source.manifest.ledger if source.manifest else None, 0
    for clip in source.clips.values():
        # A file holds all that there will be, whatever failed.
        if (clip.finished or ledger is None) == finished and (labels := gold.clips.get(clip.id)):
            absent = [row for row in labels.answers if is_label(row) and row.item not in clip.latest]
            asked = ledger.for_clip(clip.id) if ledger and absent else None
            count += sum(asked is None or row.question in asked for row in absent)
    return count


def score_items(items: Sequence[ScoredItem], source: Source, gold: Gold) -> ItemScore:
    answered = [item for item in items if item.state != "provider_fail"]
    states = {
        state: rate((item.clip, item.state == state) for item in answered)
        for state in ITEM_STATES
        if state != "provider_fail"
    }
    right = states["correct"]
    missing = len(items) - len(answered) + _never_asked(source, gold, finished=False)
    return ItemScore(
        correct=right.count,
        total=right.total,
        accuracy=right.rate,
        ci95=right.ci95,
        clips=right.clips,
        states=states,
        observation=rate((item.clip, item.answer.value is not None) for item in answered),
        precision=accuracy(item for item in answered if item.answer.value is not None),
        missing=missing,
        unanswered=_never_asked(source, gold, finished=True),
        bounds=bounds(right.count, right.total, missing),
    )


def group_finder(source: Source) -> Callable[[ScoredItem], str]:
    """An item's group is gold's, or else its question's."""
    questions = source.run.manifest.ledger.questions if source.run else ()
    groups = {(question.clip, question.id): question.group for question in questions}
    return lambda item: (
        item.gold.group
        or groups.get((item.clip, item.gold.question))
        or groups.get((None, item.gold.question), "")
    )


def score_groups(items: Sequence[ScoredItem], source: Source) -> dict[str, Rate]:
    group_of = group_finder(source)
    groups: defaultdict[str, list[ScoredItem]] = defaultdict(list)
    for item in items:
        groups[group_of(item)].append(item)
    return {group: accuracy(members) for group, members in sorted(groups.items()) if group}


def score_questions(items: Sequence[ScoredItem], source: Source) -> dict[str, QuestionScore]:
    answered: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for clip in source.clips.values():
        for answer in clip.answers:
            if answer.status != "provider_fail":
                answered[answer.question][said(answer)] += 1
    labelled: defaultdict[str, list[ScoredItem]] = defaultdict(list)
    for item in items:
        labelled[item.answer.question].append(item)
    matrices = confusion_matrices(items)
    return {
        question: QuestionScore(
            accuracy=accuracy(labelled[question]),
            answered=dict(sorted(counts.items())),
            confusion=matrices.get(question, {}),
            wrong_citing_impact=rate(
                (item.clip, bool(_IMPACT_GEOMETRY.search(item.answer.reason)))
                for item in labelled[question]
                if item.state == "wrong" and item.answer.reason
            ),
        )
        for question, counts in sorted(answered.items())
    }

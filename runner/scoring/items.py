"""Layer 1: each answer against its label."""

import re
from collections import Counter
from collections.abc import Iterable

from ...contracts.answers import ABSTENTIONS
from ...contracts.base import Value, group_by
from .facts import ITEM_STATES, Facts, JudgedAnswer
from .rates import Accuracy, Interval, Rate, accuracy, bounds, rate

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
    blind: float | None
    """What the commonest label of each item gets, with no video."""
    states: dict[str, Rate]
    """Exclusive, and they sum to ``total``."""
    observation: Rate
    """Items answered with a value."""
    abstained: Rate
    precision: Rate
    """Values that are right."""
    missing: int
    """Labelled items with no answer, since it failed, was withheld, is yet to come or is omitted."""
    omitted: int
    """Those of the missing items that a file of answers leaves out."""
    unanswered: int
    """Labelled items that the engine had no need of. No rate has them."""
    bounds: Interval | None
    """Accuracy if every missing item were wrong, and if every one were right."""

    @property
    def agreement(self) -> Rate:
        return self.states["correct"]


class QuestionScore(Value, frozen=True):
    accuracy: Accuracy
    answered: dict[str, int]
    """How often the model said each thing, whether or not gold has the item."""
    confusion: dict[str, dict[str, int]]
    """By what gold says, then by what the model said."""
    wrong_citing_impact: Rate
    """Wrong values whose reason argues from the geometry of the impact."""


def item_accuracy(answers: Iterable[JudgedAnswer]) -> Accuracy:
    return accuracy((each.clip, each.correct, each.blind_right) for each in answers if each.scored)


def abstention_rate(answers: Iterable[JudgedAnswer]) -> Rate:
    return rate((each.clip, each.answer.status in ABSTENTIONS) for each in answers if each.scored)


def score_items(facts: Facts) -> ItemScore:
    scored, right = facts.scored, item_accuracy(facts.scored)
    others = [state for state in ITEM_STATES if state not in ("correct", "provider_fail")]
    absent = Counter(why for clip in facts.clips.values() for why in clip.absent.values())
    missing = sum(clip.missing for clip in facts.clips.values())
    return ItemScore(
        correct=right.count,
        total=right.total,
        accuracy=right.rate,
        ci95=right.ci95,
        clips=right.clips,
        blind=right.blind,
        states={
            "correct": right,
            **{state: rate((e.clip, e.state == state) for e in scored) for state in others},
        },
        observation=rate((each.clip, each.answer.value is not None) for each in scored),
        abstained=abstention_rate(scored),
        precision=rate((each.clip, each.correct) for each in scored if each.answer.value is not None),
        missing=missing,
        omitted=absent["omitted"],
        unanswered=absent["unneeded"],
        bounds=bounds(right.count, right.total, missing),
    )


def score_groups(facts: Facts) -> dict[str, Accuracy]:
    groups = group_by(facts.scored, lambda each: each.group)
    return {name: item_accuracy(answers) for name, answers in sorted(groups.items()) if name}


def confusion(answers: Iterable[JudgedAnswer]) -> dict[str, dict[str, int]]:
    """Counts by what gold says, then by what the model said."""
    pairs = Counter((each.label.said, each.answer.said) for each in answers if each.label and each.scored)
    matrix: dict[str, dict[str, int]] = {}
    for (truth, guess), count in sorted(pairs.items()):
        matrix.setdefault(truth, {})[guess] = count
    return matrix


def score_questions(facts: Facts) -> dict[str, QuestionScore]:
    questions = group_by(
        (each for each in facts.answers if not each.failed), lambda each: each.answer.question
    )
    return {
        question: QuestionScore(
            accuracy=item_accuracy(answers),
            answered=dict(sorted(Counter(each.answer.said for each in answers).items())),
            confusion=confusion(answers),
            wrong_citing_impact=rate(
                (each.clip, bool(_IMPACT_GEOMETRY.search(each.answer.reason)))
                for each in answers
                if each.state == "wrong" and each.answer.reason
            ),
        )
        for question, answers in sorted(questions.items())
    }

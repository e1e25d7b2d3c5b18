"""The tags against their labels, apart from the ledger's items."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import asdict

from ...contracts.base import Value, group_by
from .facts import Facts, JudgedAnswer
from .items import abstention_rate, confusion, item_accuracy
from .rates import Accuracy, Interval, Rate


class TagFigures(Value, frozen=True):
    """Over the answers for which gold has a value. An abstention is not right."""

    correct: int
    total: int
    accuracy: float | None
    ci95: Interval | None
    clips: int
    blind: float | None
    """What the commonest label of each tag gets, with no video."""
    abstained: Rate

    @property
    def agreement(self) -> Accuracy:
        return Accuracy(
            count=self.correct,
            total=self.total,
            clips=self.clips,
            rate=self.accuracy,
            ci95=self.ci95,
            blind=self.blind,
        )


class OneTag(TagFigures, frozen=True):
    answered: dict[str, int]
    """How often the model said each thing, whether or not gold has the tag."""
    confusion: dict[str, dict[str, int]]
    """By what gold says, then by what the model said."""


class TagScore(TagFigures, frozen=True):
    each: dict[str, OneTag]


def _figures(answers: Sequence[JudgedAnswer]) -> TagFigures:
    right = item_accuracy(answers)
    return TagFigures(
        correct=right.count,
        total=right.total,
        accuracy=right.rate,
        ci95=right.ci95,
        clips=right.clips,
        blind=right.blind,
        abstained=abstention_rate(answers),
    )


def score_tags(facts: Facts) -> TagScore:
    given = [each for each in facts.tags if not each.failed]
    each = {
        name: OneTag(
            **asdict(_figures(answers)),
            answered=dict(sorted(Counter(one.answer.said for one in answers).items())),
            confusion=confusion(answers),
        )
        for name, answers in sorted(group_by(given, lambda one: one.answer.question).items())
    }
    return TagScore(**asdict(_figures(given)), each=each)

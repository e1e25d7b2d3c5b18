"""When to abstain: error against coverage, as values below a confidence are withheld."""

from collections.abc import Sequence

from ...contracts.answers import Answer
from ...contracts.base import Value
from ...contracts.gold import Gold
from .clips import OUTCOMES, ScoredItem, final_verdict, gold_chart, verdict_outcome
from .intervals import Rate, rate
from .replay import Replayer, submitted
from .sources import Source

_GRID = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Threshold(Value, frozen=True):
    confidence: float
    """Values below it become ``unknown``."""
    coverage: Rate
    """Items that keep a value."""
    error: Rate
    """Kept values that are not right."""
    outcomes: dict[str, int] | None
    """The verdicts that would follow; ``None`` when there was no engine to replay."""


def confidence(answer: Answer) -> float | None:
    """The probability of the value, or else its share of the votes. One vote gives no confidence."""
    if answer.value is None:
        return None
    if answer.probabilities and answer.value in answer.probabilities:
        return answer.probabilities[answer.value]
    votes = answer.votes
    return sum(vote.value == answer.value for vote in votes) / len(votes) if len(votes) > 1 else None


def _withheld(answer: Answer, threshold: float) -> bool:
    sure = confidence(answer)
    return sure is not None and sure < threshold


def thresholds(source: Source) -> Sequence[float]:
    """Every level that occurs, when those are few. The first withholds nothing."""
    levels = {confidence(answer) for clip in source.clips.values() for answer in clip.answers}
    known = sorted(level for level in levels if level is not None)
    return known if len(known) <= len(_GRID) else _GRID


async def outcomes_by_threshold(
    source: Source, gold: Gold, replayer: Replayer
) -> dict[float, dict[str, int]]:
    table = {level: {str(outcome): 0 for outcome in OUTCOMES} for level in thresholds(source)}
    for name, clip in source.clips.items():
        if final_verdict(clip) and (chart := gold_chart(gold.clips.get(name))):
            answers = clip.answers
            for level, counts in table.items():
                withheld = {answer.item: "unknown" for answer in answers if _withheld(answer, level)}
                counts[verdict_outcome(await replayer.verdict(submitted(answers) | withheld), chart)] += 1
    return table


def abstention_curve(
    source: Source, items: Sequence[ScoredItem], outcomes: dict[float, dict[str, int]]
) -> list[Threshold]:
    answered = [item for item in items if item.state != "provider_fail"]
    curve: list[Threshold] = []
    for level in thresholds(source):
        kept = [(i, i.answer.value is not None and not _withheld(i.answer, level)) for i in answered]
        curve.append(
            Threshold(
                confidence=level,
                coverage=rate((item.clip, keep) for item, keep in kept),
                error=rate((item.clip, item.state != "correct") for item, keep in kept if keep),
                outcomes=outcomes.get(level),
            )
        )
    return curve

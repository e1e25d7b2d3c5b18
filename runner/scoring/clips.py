"""One clip against its gold: the state of each item, the clip's outcome, and the turn that lost it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal, get_args

from ...contracts.answers import ABSTENTIONS, Answer
from ...contracts.base import Value
from ...contracts.engine import Verdict
from ...contracts.gold import ClipGold, Gold, Row
from ...contracts.records import AnswerRecord
from ..stored import StoredClip

ItemState = Literal["correct", "wrong", "missed", "unfounded", "format_error", "truncated", "provider_fail"]
"""``missed``: the model abstained where gold has a value. ``unfounded``: the reverse."""
ITEM_STATES: tuple[ItemState, ...] = get_args(ItemState)

ClipOutcome = Literal["match", "misjudgement", "reserved", "zero_candidates", "scope_error"]
OUTCOMES: tuple[ClipOutcome, ...] = get_args(ClipOutcome)


class ScoredItem(Value, frozen=True):
    """An item that both the model and gold answered."""

    clip: str
    answer: Answer
    gold: Row
    state: ItemState


def said(answer: Answer | Row) -> str:
    """The value, or else the status."""
    return answer.status if answer.value is None else answer.value


def is_label(row: Row) -> bool:
    """An exported run may serve as gold, and its failures label nothing."""
    return row.value is not None or row.status in ABSTENTIONS


def item_state(answer: Answer, gold: Row) -> ItemState:
    """Any two abstentions agree, and an abstention is never a wrong value."""
    if answer.status in ("format_error", "truncated", "provider_fail"):
        return answer.status
    if answer.value == gold.value:
        return "correct"
    if answer.value is None:
        return "missed"
    return "unfounded" if gold.value is None else "wrong"


def scored_items(clip: StoredClip, gold: ClipGold | None) -> list[ScoredItem]:
    """The clip's answers that gold has too, in the order asked."""
    labels = {(row.question, row.party): row for row in gold.answers if is_label(row)} if gold else {}
    return [
        ScoredItem(clip=clip.id, answer=answer, gold=row, state=item_state(answer, row))
        for answer in clip.answers
        if (row := labels.get((answer.question, answer.party))) is not None
    ]


def all_scored_items(clips: Iterable[StoredClip], gold: Gold) -> list[ScoredItem]:
    return [item for clip in clips for item in scored_items(clip, gold.clips.get(clip.id))]


def confusion_matrices(items: Iterable[ScoredItem]) -> dict[str, dict[str, dict[str, int]]]:
    """Counts by question, then by what gold says, then by what the model said."""
    counts: defaultdict[str, defaultdict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for item in items:
        if item.state != "provider_fail":
            counts[item.answer.question][said(item.gold)][said(item.answer)] += 1
    return {
        question: {truth: dict(sorted(row.items())) for truth, row in sorted(matrix.items())}
        for question, matrix in sorted(counts.items())
    }


def final_verdict(clip: StoredClip) -> Verdict | None:
    """``None`` for an unfinished clip, and for a run with no engine."""
    return clip.end.verdict if clip.end and clip.finished else None


def gold_chart(gold: ClipGold | None) -> str | None:
    """The chart that a clip's verdict is held to; ``None`` when it has none, or is excluded."""
    return gold.chart if gold and gold.excluded is None else None


def verdict_outcome(verdict: Verdict, chart: str) -> ClipOutcome:
    """Strict: an equivalent chart is a misjudgement, and a right front-runner is only reserved."""
    match verdict.state:
        case "confirmed":
            return "match" if verdict.chart == chart else "misjudgement"
        case "leading" | "open":
            return "reserved"
        case "none":
            return "zero_candidates"
        case "out_of_scope":
            return "scope_error"


def outcome_of(clip: StoredClip, gold: ClipGold | None) -> ClipOutcome | None:
    """``None`` when the clip has no verdict or no gold chart, or is excluded."""
    verdict, chart = final_verdict(clip), gold_chart(gold)
    return verdict_outcome(verdict, chart) if verdict and chart else None


def survives(verdict: Verdict, chart: str) -> bool:
    """Whether the chart is confirmed, or still could be."""
    if verdict.state in ("leading", "open"):
        return chart == verdict.chart or chart in verdict.candidates
    return verdict.state == "confirmed" and verdict.chart == chart


def fatal_turn(clip: StoredClip, gold: ClipGold | None) -> AnswerRecord | None:
    """The answer that removed the gold chart, if one did."""
    chart = gold_chart(gold)
    if chart is None:
        return None
    for record in clip.turns:
        if record.after is not None and not survives(record.after, chart):
            # A chart that the engine never offered was not lost by any answer.
            return record if not record.before or chart in record.before else None
    return None

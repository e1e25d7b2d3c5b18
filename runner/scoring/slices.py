"""``--by``: the same figures for each part of the facts."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ...contracts.base import Value
from ...contracts.errors import SetupError
from ...serve.names import suggestion
from .facts import Facts, JudgedAnswer, JudgedClip, is_label, said
from .items import item_accuracy
from .rates import Accuracy
from .verdicts import VerdictScore, score_verdicts

NO_VALUE = "(none)"
_OF_ANSWER: dict[str, Callable[[JudgedAnswer], str | None]] = {
    "group": lambda each: each.group,
    "question": lambda each: each.answer.question,
    "party": lambda each: each.answer.party,
}


class Slice(Value, frozen=True):
    items: Accuracy
    verdicts: VerdictScore | None
    """Only where whole clips are sorted into slices."""


@dataclass
class Part:
    answers: list[JudgedAnswer] = field(default_factory=list[JudgedAnswer])
    clips: list[JudgedClip] = field(default_factory=list[JudgedClip])


def split(facts: Facts, by: str) -> dict[str, Part]:
    """By a property of each answer, by gold's chart, or by gold's label for the question ``by``."""
    parts: dict[str, Part] = {}
    labelled = {row.question for clip in facts.gold.clips.values() for row in clip.answers}
    if by in _OF_ANSWER:
        for each in facts.scored:
            parts.setdefault(_OF_ANSWER[by](each) or NO_VALUE, Part()).answers.append(each)
    elif by == "chart" or by in labelled:
        for clip in facts.clips.values():
            name = clip.gold.chart if by == "chart" else _label(clip, by)
            part = parts.setdefault(name or NO_VALUE, Part())
            part.answers += clip.scored
            part.clips.append(clip)
    else:
        choices = [*_OF_ANSWER, "chart", *sorted(labelled)]
        raise SetupError(
            f"--by {by}: give group, question, party, chart, or a question that gold labels. "
            f"{suggestion(by, choices)}"
        )
    return dict(sorted(parts.items()))


def _label(clip: JudgedClip, question: str) -> str:
    rows = [row for row in clip.gold.answers if row.question == question and is_label(row)]
    return ", ".join(
        sorted((f"{row.party} {said(row)}" if row.party else said(row) for row in rows), reverse=True)
    )


def score_slices(facts: Facts, by: str) -> dict[str, Slice]:
    return {
        name: Slice(items=item_accuracy(part.answers), verdicts=score_verdicts(part.clips))
        for name, part in split(facts, by).items()
    }

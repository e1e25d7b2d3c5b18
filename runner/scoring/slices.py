"""``--by``: the same figures for each part of the facts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from ...contracts.answers import Answer
from ...contracts.base import Value
from ...contracts.errors import SetupError
from ...contracts.gold import Row
from ...serve.names import suggestion
from .facts import Facts, JudgedAnswer, JudgedClip, is_label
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
    tags: Accuracy
    verdicts: VerdictScore | None
    """Like ``tags``, only where whole clips are sorted into slices."""


Basis = Literal["gold", "model"]


@dataclass(frozen=True)
class Cut:
    """How the facts are parted. One cut serves every run of a comparison, so that their parts agree."""

    by: str
    basis: Basis | None = None
    """Whose word sorts the clips; ``None`` when answers are sorted, by a property of their own."""
    name_of: Callable[[JudgedClip], str | None] = lambda clip: None


@dataclass
class Part:
    answers: list[JudgedAnswer] = field(default_factory=list[JudgedAnswer])
    clips: list[JudgedClip] = field(default_factory=list[JudgedClip])


def find_cut(by: str | None, *runs: Facts) -> Cut | None:
    """By a property of each answer, by gold's chart or label, or else by the first answers to that tag."""
    if not by or by in _OF_ANSWER:
        return Cut(by) if by else None
    if by == "chart":
        return Cut(by, "gold", lambda clip: clip.gold.chart)
    labelled = {row.question for clip in runs[0].gold.clips.values() for row in clip.answers}
    if by in labelled:
        return Cut(by, "gold", lambda clip: _name(filter(is_label, clip.gold.answers), by))
    for facts in runs:
        given = {
            name: [tag.answer for tag in clip.tags if not tag.failed] for name, clip in facts.clips.items()
        }
        names = {name: _name(answers, by) for name, answers in given.items()}
        if any(names.values()):
            return Cut(by, "model", lambda clip, names=names: names.get(clip.id))
    tags = {tag.answer.question for facts in runs for tag in facts.tags if not tag.failed}
    raise SetupError(
        f"--by {by}: give group, question, party, chart, a tag, or a question that gold labels. "
        + suggestion(by, [*_OF_ANSWER, "chart", *sorted(labelled | tags)])
    )


def _name(rows: Iterable[Row | Answer], question: str) -> str:
    own = (row for row in rows if row.question == question)
    return ", ".join(
        sorted((f"{row.party} {row.said}" if row.party else row.said for row in own), reverse=True)
    )


def split(facts: Facts, cut: Cut) -> dict[str, Part]:
    parts: dict[str, Part] = {}
    if cut.basis is None:
        for each in facts.scored:
            parts.setdefault(_OF_ANSWER[cut.by](each) or NO_VALUE, Part()).answers.append(each)
    else:
        for clip in facts.clips.values():
            part = parts.setdefault(cut.name_of(clip) or NO_VALUE, Part())
            part.answers += clip.scored
            part.clips.append(clip)
    return dict(sorted(parts.items()))


def score_slices(facts: Facts, cut: Cut) -> dict[str, Slice]:
    return {
        name: Slice(
            items=item_accuracy(part.answers),
            tags=item_accuracy(tag for clip in part.clips for tag in clip.tags),
            verdicts=score_verdicts(part.clips),
        )
        for name, part in split(facts, cut).items()
    }

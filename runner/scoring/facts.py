"""The table of judged facts: a row for each answer, each clip's verdict and each call."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from ...contracts.answers import ABSTENTIONS, Answer, Outcome, Reading
from ...contracts.engine import Verdict
from ...contracts.gold import ClipGold, Gold, Row
from ...contracts.questions import Item
from ...contracts.records import AnswerRecord, CallRecord, Manifest
from ...contracts.shortlist import Shortlist
from ...serve.engine import DecisionTree
from ..folder.stored import StoredClip, StoredRun

ItemState = Literal["correct", "wrong", "missed", "unfounded", "format_error", "truncated", "provider_fail"]
"""``missed``: the model abstained where gold has a value. ``unfounded``: the reverse."""
ITEM_STATES: tuple[ItemState, ...] = get_args(ItemState)

ClipOutcome = Literal["match", "misjudgement", "reserved", "zero_candidates", "scope_error"]
OUTCOMES: tuple[ClipOutcome, ...] = get_args(ClipOutcome)

TOPS = {"top1": 1, "top3": 3, "top5": 5}
"""The measures of a shortlist, each with the places that it looks at."""

Absence = Literal["unneeded", "unfinished", "omitted"]
"""Why a labelled item has no answer: the engine had no need of it, its clip broke off, or a file lacks it."""

ClipEnd = Outcome | Literal["unfinished", "omitted"]
"""``omitted``: gold has the clip, and a file of answers lacks it."""

CauseKind = Literal["answer", "left_open", "never_asked", "gold_or_rules"]


def is_label(row: Row) -> bool:
    """An exported run may serve as gold, and its failures label nothing."""
    return row.value is not None or row.status in ABSTENTIONS


def item_state(answer: Answer | Reading, gold: Row) -> ItemState:
    """Any two abstentions agree, and an abstention is never a wrong value."""
    if answer.status in ("format_error", "truncated", "provider_fail"):
        return answer.status
    if answer.value == gold.value:
        return "correct"
    if answer.value is None:
        return "missed"
    return "unfounded" if gold.value is None else "wrong"


def share_of(verdict: Verdict | None) -> int | None:
    """The camera car's share of the fault, in percent, once a chart is confirmed."""
    return verdict.ratio[0] if verdict and verdict.state == "confirmed" and verdict.ratio else None


@dataclass(frozen=True, slots=True)
class Target:
    """What a clip's verdict is held to. An excluded clip's is empty."""

    chart: str | None = None
    share: int | None = None
    """The camera car's, in percent."""

    def outcome(self, verdict: Verdict) -> ClipOutcome:
        """Strict: an equivalent chart is a misjudgement, and a right front-runner is only reserved."""
        match verdict.state:
            case "confirmed":
                return "match" if verdict.chart == self.chart else "misjudgement"
            case "leading" | "open":
                return "reserved"
            case "none":
                return "zero_candidates"
            case "out_of_scope":
                return "scope_error"

    def survives(self, verdict: Verdict) -> bool:
        """Whether the chart is confirmed, or still could be."""
        if verdict.state in ("leading", "open"):
            return self.chart == verdict.chart or self.chart in verdict.candidates
        return self.outcome(verdict) == "match"

    def is_reversed(self, verdict: Verdict) -> bool:
        """The shares are swapped, or the gold chart lays the greater share on the wrong driver."""
        ours, theirs = share_of(verdict), self.share
        if ours is None or theirs is None or (ours - 50) * (theirs - 50) >= 0:
            return False
        return ours == 100 - theirs or verdict.chart == self.chart

    def is_lost(self, verdict: Verdict) -> bool:
        return not self.survives(verdict) or self.is_reversed(verdict)

    def is_met(self, verdict: Verdict) -> bool:
        return verdict.state == "confirmed" and not self.is_lost(verdict)


@dataclass(slots=True)
class JudgedAnswer:
    record: AnswerRecord
    label: Row | None
    state: ItemState | None
    """``None`` when gold lacks the item."""
    group: str
    blind_right: bool = False
    """The commonest label of its question would have been right here."""

    @property
    def clip(self) -> str:
        return self.record.clip

    @property
    def answer(self) -> Answer:
        return self.record.answer

    @property
    def failed(self) -> bool:
        """Lost to infrastructure or withheld, and so no answer of the model's."""
        return self.record.answer.status == "provider_fail"

    @property
    def scored(self) -> bool:
        """Both the model and gold answered."""
        return self.state not in (None, "provider_fail")

    @property
    def correct(self) -> bool:
        return self.state == "correct"


@dataclass(frozen=True)
class JudgedCall:
    record: CallRecord
    vote: Reading | None
    """What was read from it; ``None`` unless it is a vote of an answer that stands."""
    label: Row | None

    @property
    def state(self) -> ItemState | None:
        return self.vote and self.label and item_state(self.vote, self.label)


@dataclass(frozen=True, slots=True)
class Cause:
    """Why a verdict does not meet its target."""

    kind: CauseKind
    fatal: JudgedAnswer | None = None


@dataclass(slots=True)
class JudgedClip:
    stored: StoredClip
    end: ClipEnd
    gold: ClipGold
    excluded: str | None
    """The class that keeps its verdict out of the score."""
    target: Target
    answers: list[JudgedAnswer]
    """In the order asked."""
    tags: list[JudgedAnswer]
    """Apart from ``answers``, and so in no figure about items or verdicts."""
    further: list[JudgedAnswer]
    """Those that only the shortlist asked for. They too are in no figure about items or verdicts."""
    absent: dict[Item, Absence]
    verdict: Verdict | None
    """``None`` for an unfinished clip, and where there is no engine."""
    never_asked: tuple[Item, ...] = ()
    """Items that this verdict's engine needed, and for which it was told ``unknown``."""
    cause: Cause | None = None
    blind_right: bool = False
    """The commonest gold chart would have matched here."""
    shortlist: Shortlist | None = None
    """Set for an export alone. A score ranks under what it learns from the other clips."""

    @property
    def id(self) -> str:
        return self.stored.id

    @property
    def scored(self) -> list[JudgedAnswer]:
        return [each for each in self.answers if each.scored]

    @property
    def missing(self) -> int:
        """Labelled items that should have an answer, and have none."""
        failed = sum(each.state == "provider_fail" for each in self.answers)
        return failed + sum(why != "unneeded" for why in self.absent.values())

    @property
    def outcome(self) -> ClipOutcome | None:
        return self.target.outcome(self.verdict) if self.verdict and self.target.chart else None

    @property
    def exact_ratio(self) -> bool | None:
        """``None`` without a verdict or a gold share."""
        if self.verdict is None or self.target.share is None:
            return None
        return share_of(self.verdict) == self.target.share

    @property
    def reversed(self) -> bool | None:
        return (
            self.target.is_reversed(self.verdict) if self.verdict and self.exact_ratio is not None else None
        )

    @property
    def ratio_error(self) -> int | None:
        """In percentage points; ``None`` unless a chart is confirmed."""
        ours, theirs = share_of(self.verdict), self.target.share
        return None if ours is None or theirs is None else abs(ours - theirs)

    @property
    def fatal(self) -> JudgedAnswer | None:
        return self.cause and self.cause.fatal

    def drop_share(self) -> None:
        self.target = Target(self.target.chart)

    def votes(self, each: JudgedAnswer) -> tuple[Reading, ...]:
        """With those that a shortlist added to an answer whose vote had stopped early."""
        fuller = self.stored.beside.get(each.answer.item)
        return max(each.answer.votes, fuller.answer.votes if fuller else (), key=len)

    @property
    def calls(self) -> Iterator[JudgedCall]:
        answers = (*self.tags, *self.further, *self.answers)
        votes = {vote.call: (vote, each.label) for each in answers for vote in self.votes(each)}
        return (JudgedCall(call, *votes.get(key, (None, None))) for key, call in self.stored.calls.items())


@dataclass
class Facts:
    """One run or file, judged. A file has no ``run``, so no calls, times or condition."""

    path: Path
    run: StoredRun | None
    gold: Gold
    tree: DecisionTree | None
    """The engine, for as long as the judge is open."""
    clips: dict[str, JudgedClip]
    warnings: list[str] = field(default_factory=list[str])
    is_cut: bool = False
    """Only some of its clips were chosen."""
    tag_ids: Set[str] = frozenset()
    """The questions that are tags, whether or not they were asked."""

    @property
    def manifest(self) -> Manifest | None:
        return self.run.manifest if self.run else None

    @cached_property
    def answers(self) -> list[JudgedAnswer]:
        return [each for clip in self.clips.values() for each in clip.answers]

    @cached_property
    def tags(self) -> list[JudgedAnswer]:
        return [each for clip in self.clips.values() for each in clip.tags]

    @cached_property
    def scored(self) -> list[JudgedAnswer]:
        return [each for each in self.answers if each.scored]

"""What came of asking: each reply's reading, and each item's answer."""

from collections.abc import Iterable
from typing import Literal, get_args

from .base import Value
from .questions import Item, Ledger, Party, item_of

Abstention = Literal["unknown", "occluded", "off_screen", "not_applicable"]
ABSTENTIONS: tuple[Abstention, ...] = get_args(Abstention)

Status = Literal[
    "observed",
    "unknown",
    "occluded",
    "off_screen",
    "not_applicable",
    "format_error",
    "truncated",
    "provider_fail",
]

AskedBy = Literal["engine", "tag", "shortlist"]
"""Who wanted an answer. With no charts, the questions file takes the engine's place."""

Parse = Literal["clean", "loose", "out_of_vocabulary", "truncated", "unparseable", "withheld"]


class Span(Value, frozen=True, gc=False):
    """Seconds from the clip's first frame."""

    start: float
    end: float


class Reading(Value, frozen=True, omit_defaults=True, gc=False):
    """What one reply says."""

    status: Status
    parse: Parse
    value: str | None = None
    evidence: Span | None = None
    reason: str = ""
    call: str = ""
    """The key of the call that it was read from."""

    @property
    def said(self) -> str:
        """The value, or else the status."""
        return self.status if self.value is None else self.value

    @property
    def is_usable(self) -> bool:
        """Whether it gives a value or an abstention, and so casts a vote."""
        return self.parse in ("clean", "loose")


class Finding(Value, frozen=True):
    """A validation rule that fired."""

    rule: str
    action: Literal["flag", "demote"]
    detail: str


class Answer(Value, frozen=True, omit_defaults=True, gc=False):
    """The outcome for one item, after votes and validation. ``value`` is set only when observed."""

    question: str
    party: Party | None = None
    status: Status
    value: str | None = None
    evidence: Span | None = None
    reason: str = ""
    """The model's reason; for ``provider_fail``, the cause."""
    votes: tuple[Reading, ...] = ()
    """One for each sample or rotation used; empty when no call was made or none succeeded."""
    probabilities: dict[str, float] | None = None
    """For each option and abstention, under ``logprobs`` decoding."""
    findings: tuple[Finding, ...] = ()
    demoted_from: str | None = None
    """The value that validation turned into an abstention."""
    withheld: bool = False
    """It is a ``provider_fail`` because the provider kept the reply back. That is final."""
    asked_by: AskedBy = "engine"

    @property
    def said(self) -> str:
        """The value, or else the status."""
        return self.status if self.value is None else self.value

    @property
    def is_final(self) -> bool:
        """False for a failed call, which a resume makes again."""
        return self.status != "provider_fail" or self.withheld

    @property
    def item(self) -> Item:
        return item_of(self.question, self.party)

    @property
    def submitted(self) -> str:
        """What the engine is told: the value or the abstention. An unusable reply is ``unknown``."""
        if self.value is not None:
            return self.value
        return self.status if self.status in ABSTENTIONS else "unknown"


def submitted(answers: Iterable[Answer]) -> dict[Item, str]:
    """What the engine is told of each item. A failed call tells it nothing."""
    return {answer.item: answer.submitted for answer in answers if answer.is_final}


Outcome = Literal["finished", "failed", "unreadable", "set_aside"]


def unanswered(ledger: Ledger, clip: str, answers: Iterable[Answer]) -> list[Item]:
    """The clip's items that have no final answer among these."""
    have = {answer.item for answer in answers if answer.is_final}
    return [item for each in ledger.for_clip(clip).values() for item in each.items if item not in have]

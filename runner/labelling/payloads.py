"""What the pages and the server send each other about labels."""

from datetime import datetime

from ...contracts.answers import Span
from ...contracts.base import Settings, Value
from ...contracts.engine import Verdict
from ...contracts.questions import Party
from ..inputs.label_files import Label


class Undo(Settings, frozen=True):
    clip: str
    version: str
    """That of the ``EditableGold`` which the labeler saw."""


class Edit(Undo, frozen=True):
    label: Label
    """An answer's ``value`` may be an abstention."""


class Choice(Value, frozen=True):
    code: str
    label: str
    abstains: bool


class EditableAnswer(Value, frozen=True):
    """One item, in the words that a model gets, and gold's answer to it."""

    question: str
    party: Party | None
    text: str
    note: str
    part: Span | None
    """The part of the clip that it is about. An ``end`` of 0 is the clip's."""
    choices: list[Choice]
    answer: str | None
    evidence: Span | None
    by: str
    """Its labeler; empty if it comes from gold's other files."""
    model: str | None = None
    """What a model said. Only sent once the labeler has answered."""


class HistoryEntry(Value, frozen=True):
    at: datetime
    labeler: str
    text: str
    undone: bool


class ClipInList(Value, frozen=True):
    """What only ``cliphive label`` shows: where a clip stands in its list, and its video."""

    number: int
    clips: int
    labelled: int
    previous: str | None
    next: str | None
    next_unlabelled: str | None
    video: object
    """What the page's player takes."""
    problem: str
    """Why there is no video."""
    run: str
    """The one that the model's answers come from."""
    rules: tuple[str, ...]


class Refusal(Value, frozen=True):
    """Why gold cannot be changed here."""

    refusal: str


class EditableGold(Value, frozen=True):
    """One clip's gold, ready to be changed."""

    clip: str
    version: str
    labeler: str
    asked: list[EditableAnswer]
    """The engine's questions up to the first with no answer, then the tags."""
    others: list[EditableAnswer]
    verdict: Verdict | None
    """Where the answers lead, once the engine has all that it asks for."""
    charts: dict[str, str]
    """Each chart's title."""
    chart: str | None
    fault_share: int | None
    needs_chart: bool
    """The chart is yet to be confirmed or corrected."""
    excluded: str | None
    contact_t: float | None
    remark: str
    history: list[HistoryEntry]
    can_undo: bool
    in_list: ClipInList | None = None

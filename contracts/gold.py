"""The right answers, as far as people have labelled them."""

from typing import Literal

from .answers import AskedBy, Span, Status
from .base import Settings, Value
from .questions import Item, Party, Question, item_of
from .scene import SceneTable


class Row(Value, frozen=True, gc=False):
    """One line of an answers or gold file."""

    clip: str
    question: str
    party: Party | None = None
    status: Status = "observed"
    value: str | None = None
    evidence: Span | None = None
    group: str = ""
    """A category that scores are broken down by."""
    asked_by: AskedBy | None = None
    """``None`` unless the file says."""
    probabilities: dict[str, float] | None = None
    votes: dict[str, int] | None = None
    """Samples, by their value or status."""
    demoted_from: str | None = None

    @property
    def said(self) -> str:
        """The value, or else the status."""
        return self.status if self.value is None else self.value

    @property
    def item(self) -> Item:
        return item_of(self.question, self.party)


class ClipGold(Value, frozen=True):
    answers: tuple[Row, ...] = ()
    chart: str | None = None
    equivalent_charts: tuple[str, ...] = ()
    fault_share: int | None = None
    """The camera car's, in percent."""
    remark: str = ""
    excluded: str | None = None
    """The review class that keeps this clip out of verdict scoring."""
    reviewed: bool = False
    scene: SceneTable | None = None


class Gold(Value, frozen=True):
    clips: dict[str, ClipGold]
    version: str
    """A hash of the content, the same however the files were saved."""
    notes: tuple[str, ...] = ()
    """What was left out on loading, and why, for the user."""
    questions: tuple[Question, ...] = ()
    """Those whose options the gold itself lists, as a benchmark's table does."""
    legacy_encoding: bool = False
    """Some of it was not Unicode, and so may have been misread."""
    guessed_questions: bool = False
    """Columns were taken for questions, with no list of questions to confirm it."""
    guessed_abstentions: bool = False
    """A value such as ``occluded`` was taken for an abstention, with no list of options to confirm it."""


Spelling = Literal["code", "label", "letter", "index", "number"]
"""How a file names an option. The last three go by its place: from A, from 0 and from 1."""


class Columns(Settings, frozen=True):
    """The ``[columns]`` table: what the user's files call each field. ``None`` tries the usual names."""

    sheet: str | None = None
    """The worksheet to read, in a workbook that has several tables."""
    layout: str | None = None
    """The way to the rows of a JSON or TOML file, such as ``results`` or ``{clip}.{question}``."""
    only: dict[str, str] = {}
    """Reads only the rows that have this text in this column."""
    ignore: tuple[str, ...] = ()
    """Columns to pass over."""

    clip: str | None = None
    clip_prefix: str | None = None
    """A regular expression for what stands before each clip's id."""
    relative: bool | None = None
    """Clips are named from the file's own folder, wherever the video is there."""
    question: str | None = None
    """The question's id."""
    text: str | None = None
    values: str | None = None
    """The field that lists a question's values."""
    options: tuple[str, ...] = ()
    """Columns that hold one value each."""
    option_codes: Literal["auto", "cell", "column", "letter"] = "auto"
    """A value's code: its text, its column's number or letter (``auto``: if per clip), or A, B, C."""
    party: str | None = None
    status: str | None = None
    value: str | None = None
    """The right answer."""
    spelling: Spelling | None = None
    prediction: str | None = None
    """The model's answer."""
    prediction_spelling: Spelling | None = None
    group: str | None = None
    groups: dict[str, str] = {}
    """A new name for each group that matches a pattern such as ``C*``."""
    key_separator: str = "_"
    """Parts clip from question in a file that is keyed by both."""
    evidence_start: str | None = None
    evidence_end: str | None = None
    answers: str | None = None
    """The field that lists a clip's answers."""
    chart: str | None = None
    equivalent_charts: str | None = None
    fault_share: str | None = None
    remark: str | None = None
    excluded: str | None = None
    review_class: str | None = None
    included_classes: tuple[str, ...] = ("match", "corrected")
    """The review classes whose verdicts are scored. Any other excludes its clip."""
    labeler: str = "A"
    """Whose file (``006__A.json``) is read when a clip has no merged one."""
    off_ledger: Literal["refuse", "skip"] = "refuse"
    """What becomes of gold whose clip, question, value or chart looks like a mistake."""

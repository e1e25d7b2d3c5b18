"""All that the page is given. The scripts are type-checked against these structs."""

from typing import Literal

from ...contracts.answers import Answer
from ...contracts.base import Value
from ...contracts.engine import State, Verdict
from ...contracts.gold import ClipGold
from ...contracts.media import Jolt
from ...contracts.model import Purpose, Reply, Usage
from ...contracts.questions import Item, Question
from ...contracts.records import ClipRecord, FailureRecord, SceneRecord
from ..scoring.facts import CauseKind, ClipEnd, ClipOutcome, ItemState
from ..scoring.rates import Accuracy, Difference, Rate

Flag = Literal[
    "disagree", "verdicts", "lost", "reversed", "wrong", "format", "rule", "unfinished", "excluded"
]
"""What the list of clips can be filtered by."""


class VerdictFigures(Value, frozen=True):
    match: Accuracy
    exact_ratio: Rate
    reversed: Rate
    ratio_error: float | None
    missing: int
    """Clips with a gold chart and no verdict."""
    bounds: tuple[float, float] | None
    """The match rate if no missing clip matched, and if all did."""


class Figures(Value, frozen=True):
    """One run's, as ``cliphive score`` gives them."""

    accuracy: Accuracy
    missing: int
    """Labelled items that should have an answer, and have none."""
    bounds: tuple[float, float] | None
    """Accuracy if every missing item were wrong, and if every one were right."""
    tags: Accuracy
    verdicts: VerdictFigures | None
    shortlist: dict[int, Accuracy]
    """Gold charts among the first so many of the uncalibrated shortlists."""
    states: dict[str, int]
    """Answers that gold has, by their state."""
    statuses: dict[str, int]
    """All answers, by their status."""
    confusion: dict[str, dict[str, dict[str, int]]]
    """By question, then by what gold says, then by what the model said."""
    warnings: list[str]


class FailureCount(Value, frozen=True):
    kind: str
    count: int
    cause: str
    """Of the latest."""


class Run(Value, frozen=True):
    label: str
    condition: str
    axes: dict[str, str]
    """Its value of each setting that the runs differ in."""
    state: Literal["running", "finished", "incomplete"] | None
    """``None`` for a file of answers, which has no calls and no timeline."""
    stopped_by: str | None
    """Why its last try ended early."""
    failures: list[FailureCount]
    questions: list[Question]
    """Those for all clips, tags included."""
    figures: Figures | None
    """``None`` until every clip has been read."""


class PlotRow(Value, frozen=True):
    run: int
    rate: Accuracy | None
    gap: Difference | None
    claim: str


class Measure(Value, frozen=True):
    title: str
    rows: list[PlotRow]


class Plot(Value, frozen=True):
    """Each run's paired differences from the first."""

    family: int
    """The number of differences whose intervals hold together."""
    measures: list[Measure]


class Overview(Value, frozen=True):
    runs: list[Run]
    study: Plot | None
    gold: str
    """Its version; empty with no gold."""
    notes: list[str]
    clips: int
    """While they are first being read, the list has fewer."""


class Standing(Value, frozen=True, omit_defaults=True):
    """One clip in one run, as the list shows it."""

    end: ClipEnd
    answers: int
    correct: int
    total: int
    outcome: ClipOutcome | None = None
    excluded: str | None = None
    state: State | None = None
    chart: str | None = None
    ratio: tuple[int, int] | None = None
    reversed: bool | None = None
    ratio_error: int | None = None
    cause: CauseKind | None = None
    fatal: str | None = None
    """The question that lost the clip."""
    shortlist: list[tuple[str, float]] | None = None
    contact: float | None = None
    weak: bool = False
    """The contact is a jolt that ordinary driving could give."""
    tags: tuple[tuple[str, str, ItemState | None], ...] = ()
    """Each one's question, what was said, and its state."""
    confused: tuple[tuple[str, str, str], ...] = ()
    """Each error's question, what gold says, and what the model said."""


class Still(Value, frozen=True):
    time: float
    file: str


class ClipRow(Value, frozen=True, omit_defaults=True):
    id: str
    revision: int
    """It grows whenever anything about the clip changes."""
    flags: list[Flag]
    runs: list[Standing | None]
    chart: str | None = None
    """Gold's."""
    excluded: str | None = None
    frame: Still | None = None
    """The frame sent nearest to the contact."""


class Update(Value, frozen=True):
    """What has changed since the revision that the page has."""

    revision: int
    overview: Overview | None
    rows: list[ClipRow]
    whole: bool
    """The rows replace the list. Otherwise each replaces its clip's, or goes at the end."""
    problem: str
    """Why the files could not be read again. What is shown is then older than they are."""
    is_behind: bool
    """The files are still being read again."""


class Video(Value, frozen=True):
    file: str | None
    problem: Literal["moved", "changed", "damaged"] | None
    """Why there is no ``file``."""
    duration: float
    frames: int
    times: tuple[float, ...]
    """When each frame begins. Empty if they divide the duration evenly."""
    width: int
    height: int


class Turn(Value, frozen=True, omit_defaults=True):
    answer: Answer
    state: ItemState | None
    turn: int | None = None
    """From 0. ``None`` for a tag, and for an answer that only the shortlist asked for."""
    before: tuple[str, ...] = ()
    after: Verdict | None = None
    fatal: bool = False


class Call(Value, frozen=True):
    purpose: Purpose
    item: Item | None
    media: str | None
    """The key of its ``Frames``."""
    sent: list[tuple[str, list[int | None]]]
    """Each message's role and parts: a place in the clip's ``texts``, or ``None`` for media."""
    reply: Reply
    usage: Usage | None
    seed: int
    temperature: float
    constrained: bool
    attempts: int
    seconds: float
    reused: str | None
    """The run that paid for it."""


class Frames(Value, frozen=True):
    """Those that were sent for one window."""

    key: str
    window: str
    size: tuple[int, int]
    times: tuple[float, ...]
    files: list[str | None]
    """``None`` for a frame that was not kept. Empty when the clip's file was sent whole."""


class ClipInRun(Value, frozen=True):
    video: Video | None
    """The file and the cameras that this run saw."""
    end: ClipRecord | None
    error: str
    scene: SceneRecord | None
    contact: float | None
    jolt: Jolt | None
    basis: str | None
    """What its shortlist was ranked from."""
    questions: list[Question]
    """Those for this clip alone."""
    turns: list[Turn]
    """The tags, then the engine's turns, then the shortlist's answers."""
    calls: dict[str, Call]
    media: list[Frames]
    failures: list[FailureRecord]


class Clip(Value, frozen=True):
    id: str
    gold: ClipGold
    same_file: bool
    """All the runs saw the same file under this id."""
    runs: list[ClipInRun | None]
    texts: list[str]
    """The parts of its prompts, which nearly all recur."""


class Sifted(Value, frozen=True):
    """One stretch of the list, searched for a text."""

    without: list[str]
    """The clips that surely lack it."""
    next: int | None
    """Where in the list to go on; ``None`` at its end."""


class Bar(Value, frozen=True, array_like=True, gc=False):
    start: float
    before: float
    """Seconds of waiting in our limiter."""
    length: float
    after: float
    """Seconds of pause before the next attempt."""
    kind: Literal["call", "abandoned", "failure", "event", "stop"]
    clip: str | None
    label: str
    cause: str
    """Of a failure or a stop."""


class Timeline(Value, frozen=True):
    bars: list[Bar]
    """In order of their start, in seconds from the first."""
    cuts: list[tuple[float, float]]
    """Where idle time was left out, and how many seconds of it."""
    seconds: float


class Setup(Value, frozen=True):
    """What is written into the page itself."""

    folder: str
    """The relative address of media that is not embedded."""
    embedded: list[str]
    update: Update | None
    """In a file, the overview and every row. A served page asks for them."""

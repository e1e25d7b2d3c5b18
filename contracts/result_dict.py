"""A clip's result as plain JSON data. ``cliphive schema result`` and a web framework read these types."""

from typing import Literal

from typing_extensions import TypedDict  # on Python 3.11, pydantic takes no other

from .answers import Outcome, Status
from .engine import State
from .questions import Party


class EvidenceDict(TypedDict):
    """Where the model saw it, in seconds from the clip's first frame."""

    start: float
    end: float


class StatementDict(TypedDict):
    """A question's id and wording, and an option's code and label. With no label, that is the code."""

    question: str
    party: Party | None
    text: str
    value: str | None
    label: str | None


class AnswerDict(StatementDict):
    """`value` and `label` are null unless `status` is `observed`. `findings` are from validation."""

    status: Status
    evidence: EvidenceDict | None
    reason: str
    probabilities: dict[str, float] | None
    findings: list[str]


class ChartDict(TypedDict):
    """`title` is null if the engine gives none."""

    chart: str
    title: str | None


class RuledOutDict(TypedDict):
    """The charts that were left until this answer ruled them out."""

    charts: list[ChartDict]
    by: AnswerDict


class VerdictDict(TypedDict):
    """`ratio` is camera car : other. `decided_by` has the answers that the verdict rests on, and `missing`
    those without a value that kept it from being confirmed. `last_ruled_out` is for the state `none`.
    """

    state: State
    summary: str
    chart: str | None
    title: str | None
    ratio: list[int] | None
    camera_car_role: Literal["A", "B"] | None
    candidates: list[ChartDict]
    decided_by: list[AnswerDict]
    missing: list[AnswerDict]
    last_ruled_out: RuledOutDict | None


class RankedChartDict(ChartDict):
    """Advice, never the verdict. It holds if the values in `overrules` and `assumes` are the true ones."""

    ratio: list[int] | None
    probability: float
    rests_on: list[StatementDict]
    overrules: list[StatementDict]
    assumes: list[StatementDict]


class UsageDict(TypedDict):
    """Sums over replies. A figure is null unless the server stated it for each. `usd` holds no rent."""

    calls: int
    prompt_tokens: int | None
    cached_tokens: int | None
    completion_tokens: int | None
    usd: float | None


class ProvenanceDict(TypedDict):
    """`bought` counts the replies that the server gave this time, and `replayed` those from a run folder.
    `finished_at` is in ISO 8601, and `seconds` leaves out the wait to begin.
    """

    model: str | None
    condition: str
    rules_version: str
    clip_sha256: str
    finished_at: str
    seconds: float
    bought: UsageDict
    replayed: UsageDict


class ResultDict(TypedDict):
    """One clip's result. Unless `outcome` is `finished`, `error` says why not. `verdict` is null with no
    engine, or if the engine did not get to its end.
    """

    clip: str
    outcome: Outcome
    error: str | None
    retryable: bool
    verdict: VerdictDict | None
    answers: list[AnswerDict]
    tags: list[AnswerDict]
    shortlist: list[RankedChartDict] | None
    provenance: ProvenanceDict | None

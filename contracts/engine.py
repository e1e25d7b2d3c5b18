"""The rule engine: it takes all answers so far and names the next question."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Protocol, Self

from msgspec import Meta

from .base import Settings, Value
from .questions import Item, Ledger, Party

State = Literal["confirmed", "leading", "open", "none", "out_of_scope"]


class Submission(Value, frozen=True):
    """An answer as the engine gets it. ``value`` is an option's code or an abstention."""

    question: str
    party: Party | None = None
    value: str

    @classmethod
    def of(cls, item: Item, value: str) -> Self:
        return cls(question=item.question, party=item.party, value=value)


class Verdict(Value, frozen=True, omit_defaults=True):
    """Where the answers so far leave a clip."""

    state: State
    chart: str | None = None
    """The chart confirmed, or the one that leads."""
    title: str = ""
    """That chart's. Only the last verdict needs it, and records keep each."""
    ratio: tuple[int, int] | None = None
    """That chart's base ratio, as camera car : other."""
    candidates: tuple[str, ...] = ()
    next: Item | None = None
    """``None`` when the engine has nothing more to ask."""
    likely: tuple[Item, ...] = ()
    """Items that may follow ``next``, likeliest first. A hint for asking ahead."""


class Explanation(Value, frozen=True):
    """Why a clip got its verdict. ``ClipResult.to_dict`` puts it in words."""

    decided_by: tuple[Item, ...] = ()
    missing: tuple[Item, ...] = ()
    """Asked, but without the value that a confirmation needs."""
    ruled_out: tuple[str, ...] = ()
    ended_by: Item | None = None
    """In the state ``none``: the charts that were left last, and the item whose answer ruled them out."""
    camera_car_role: Literal["A", "B"] | None = None
    titles: dict[str, str] = {}
    """By chart."""


class Engine(Protocol):
    """Keeps no state between calls, so one instance serves every clip."""

    async def ledger(self) -> Ledger: ...

    async def evaluate(self, answers: Sequence[Submission]) -> Verdict:
        """Raises ``EngineError``, or ``DataVersionChanged`` once the ledger is another."""
        ...


class LedgerFields(Settings, frozen=True):
    """Where the questions and meta routes put things.

    Each is a path: ``a.b`` goes into an object, ``a.0`` into a list, ``a|b`` tries one and then the
    other, ``.`` is the thing itself and ``header:Name`` a header of the reply.
    """

    questions: str = "questions|items|data|."
    version: str = "data_version|_meta.data_version|meta.data_version"
    rules: str = "observation_rules|_meta.observation_rules|meta.observation_rules"
    rule_text: str = "text|rule|."
    eager: str = "eager"
    # Within one question:
    id: str = "question_id|id"
    text: str = "text"
    text_self: str = "text_self"
    text_other: str = "text_other"
    subject: str = "subject"
    note: str = "note"
    time_scope: str = "time_scope"
    viewpoint: str = "evidence.viewpoint|viewpoint"
    modality: str = "evidence.modality|modality"
    group: str = "group"
    options: str = "values|domain.values|domain|options"
    # Within one option:
    code: str = "code|value|id"
    label: str = "label|text"


class RequestFields(Settings, frozen=True):
    """Where the evaluate route wants things. ``a.b`` nests."""

    answers: str = "answers"
    """``.`` makes the answers the whole body."""
    question: str = "question_id"
    party: str = "party"
    value: str = "value"
    status: str | None = None
    """If set, this field says ``observed`` or names the abstention, and an abstention has no value."""
    key: str | None = None
    """If set, as in ``{question}:{party}``, the answers are one object with such keys, and not a list."""
    extra: dict[str, Any] = {}
    """Sent with every request."""


class ReplyFields(Settings, frozen=True):
    """Where the evaluate route puts things, as paths like those of ``LedgerFields``."""

    state: str = "state|status"
    chart: str = "chart|leaf|leaf_id"
    title: str = "title|chart_title|chart.title|leaf.title"
    ratio: str = "ratio"
    candidates: str = "candidates"
    chart_id: str = "chart|leaf|leaf_id|id|."
    """Within the chart or a candidate."""
    next: str = "next|next_question"
    likely: str = "likely"
    question: str = "question_id|id|."
    party: str = "party"
    """Within ``next``, or else beside it."""
    version: str = "data_version|_meta.data_version|meta.data_version"


Word = Literal[
    State,
    Party,
    "party",
    "scene",
    "relation",
    "instant",
    "span",
    "non_vision",
    "observed",
    "unknown",
    "occluded",
    "off_screen",
    "not_applicable",
]


class EngineMapping(Settings, frozen=True):
    """The ``[engine_mapping]`` table: routes and field names of an engine reached over HTTP."""

    questions: str = "GET /questions"
    meta: str = "GET /meta"
    """Empty for an engine that has no such route."""
    evaluate: str = "POST /evaluate"
    ledger: LedgerFields = LedgerFields()
    request: RequestFields = RequestFields()
    reply: ReplyFields = ReplyFields()
    words: dict[Word, str | tuple[str, ...]] = {}
    """The engine's spellings of our words. Of several, the first is sent."""
    eager: tuple[str, ...] = ()
    """Ids of questions to ask at once, beside those that the engine names."""
    data_version: str | None = None
    """Refuse any other. Without it, the version found at the start is pinned."""
    key_variable: str | None = None
    """The environment variable that holds the engine's key."""
    key_header: str = "Authorization"
    timeout: Annotated[float, Meta(gt=0, le=600)] = 15.0
    """Seconds for one attempt."""
    attempts: Annotated[int, Meta(ge=1, le=20)] = 4
    concurrency: Annotated[int, Meta(ge=1, le=256)] = 8

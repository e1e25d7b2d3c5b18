"""A clip's charts ranked by probability, and what is learned from gold to rank them better."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from .base import Settings, Value
from .engine import Submission
from .questions import Party

Source = Literal["probabilities", "votes", "answers"]
"""Where an answer's probabilities come from, best first: one token's, several samples, or an error rate."""


class Overruled(Value, frozen=True):
    """An answer that must be wrong for a chart to hold."""

    question: str
    party: Party | None = None
    answered: str
    value: str
    """What the chart takes to be true instead."""


class RankedChart(Value, frozen=True, omit_defaults=True):
    """The last three fields divide up the likeliest set of answers that confirms the chart."""

    chart: str
    ratio: tuple[int, int] | None
    """Camera car : other, under the likelier assignment of the chart's roles."""
    probability: float
    """Given that some chart holds."""
    rests_on: tuple[Submission, ...] = ()
    """The model's own answers."""
    overrules: tuple[Overruled, ...] = ()
    assumes: tuple[Submission, ...] = ()
    """Values for items on which the model gave none."""


class Shortlist(Value, frozen=True):
    """It is advice for a person, and never the engine's verdict."""

    charts: tuple[RankedChart, ...]
    """Likeliest first. Empty when the search confirmed none, or no answer was evidence."""
    out_of_scope: float
    """The share of the answers' probability that the engine ended as out of scope."""
    source: Source | None
    """That of most of the answers; ``None`` when none was evidence."""
    calibrated: bool = False
    refused: float = 0.0
    """The share of the answers' probability on combinations that the engine refused to evaluate."""


class Calibration(Settings, frozen=True):
    """A value's corrected log-probability is ``sharpness`` times the model's, less its habit."""

    condition: dict[str, Any] = {}
    """The model, prompts and ledger that it was learned on, as axes of a run's condition."""
    source: Source
    """It corrects only probabilities of this kind."""
    clips: int = 0
    answers: int = 0
    """How much gold it was learned from."""
    sharpness: Annotated[float, Meta(gt=0, le=100)] = 1.0
    """Below 1 for a model that is too sure."""
    misread: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    """The share of clips that the model misreads as a whole. That much is spread evenly over the charts."""
    habits: dict[str, dict[str, Annotated[float, Meta(ge=-100, le=100)]]] = {}
    """By question and code: the model's pull to that option, whatever the clip shows."""

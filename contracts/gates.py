"""Go/no-go thresholds, fixed before a run."""

from typing import Literal

from .base import Settings


class Gate(Settings, frozen=True, omit_defaults=True):
    """One ``[[gates]]`` entry. It says "go" when the measure keeps to every limit that is set."""

    measure: str
    question: str | None = None
    """Narrows ``accuracy`` to one question, and names the question of ``answered``."""
    value: str | None = None
    """The value or abstention that ``answered`` counts."""
    unit: Literal["rate", "count"] = "rate"
    at_least: int | float | None = None
    at_most: int | float | None = None
    above: int | float | None = None
    against_control: bool = False
    """The limits apply to this run's figure minus the control run's."""
    step: str = ""
    """Gates of one step decide together."""

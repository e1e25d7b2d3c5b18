"""Go/no-go thresholds, fixed before a run."""

from .base import Settings


class Gate(Settings, frozen=True):
    """One ``[[gates]]`` entry."""

    measure: str

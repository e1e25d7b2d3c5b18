"""Scores, comparisons and gates, computed offline from records.

Names load on first use, so that checking an experiment's gates does not import numpy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .clips import (
        OUTCOMES,
        all_scored_items,
        confusion_matrices,
        fatal_turn,
        item_state,
        outcome_of,
        scored_items,
    )
    from .gates import check_gates
    from .intervals import Rate, rate
    from .report import summary
    from .rounds import clips_to_retry
    from .scores import Score, score_run

__all__ = [
    "OUTCOMES",
    "Rate",
    "Score",
    "all_scored_items",
    "check_gates",
    "clips_to_retry",
    "confusion_matrices",
    "fatal_turn",
    "item_state",
    "outcome_of",
    "rate",
    "score_run",
    "scored_items",
    "summary",
]

_LIGHTEST_FIRST = ("clips", "gates", "intervals", "rounds", "scores", "report")


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in _LIGHTEST_FIRST:
            if found := getattr(import_module(f".{module}", __name__), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""A run's condition: all that changes what the model sees or computes, as named axes.

A setting is an axis only where it has an effect, so two conditions are compared on the axes that both
have. That also lets a folder from an earlier release, which has fewer, be resumed.
"""

from collections.abc import Mapping
from typing import Any

Condition = Mapping[str, Any]

MODEL_AXES = ("model", "weights", "server_flags", "dropped_fields")
"""These say who answers, and how. A call's key holds only the name that was asked for."""


def with_switches(condition: Condition) -> Condition:
    """A run states these only when on. A file of answers, which has no ``language``, never does."""
    return {"rotate": False, "forced_choice": False, **condition} if "language" in condition else condition


def differences(first: Condition, second: Condition) -> dict[str, tuple[object, object]]:
    """Both values of each axis on which they disagree."""
    first, second = with_switches(first), with_switches(second)
    shared = sorted(first.keys() & second.keys())
    return {axis: (first[axis], second[axis]) for axis in shared if first[axis] != second[axis]}


def varied_axes(conditions: list[Condition]) -> list[str]:
    """The axes on which any two disagree."""
    seen: dict[str, object] = {}
    axes = (pair for each in conditions for pair in with_switches(each).items())
    return sorted({axis for axis, value in axes if seen.setdefault(axis, value) != value})

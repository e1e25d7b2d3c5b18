"""A run's condition: all that changes what the model sees or computes, as named axes.

A setting is an axis only where it has an effect, so two conditions are compared on the axes that both
have. That also lets a folder from an earlier release, which has fewer, be resumed.
"""

from collections.abc import Mapping
from typing import Any

Condition = Mapping[str, Any]

MODEL_AXES = ("model", "weights", "server_flags", "dropped_fields")
"""These say who answers, and how. A call's key holds only the name that was asked for."""


def differences(first: Condition, second: Condition) -> dict[str, tuple[object, object]]:
    """Both values of each axis on which they disagree."""
    shared = sorted(first.keys() & second.keys())
    return {axis: (first[axis], second[axis]) for axis in shared if first[axis] != second[axis]}


def varied_axes(conditions: list[Condition]) -> list[str]:
    """The axes on which any two disagree."""
    seen: dict[str, object] = {}
    return sorted(
        {axis for each in conditions for axis, value in each.items() if seen.setdefault(axis, value) != value}
    )

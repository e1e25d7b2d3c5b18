"""Go/no-go gates: checked before a run, and judged on its score."""

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Literal, Protocol

from ...contracts.base import Value
from ...contracts.errors import SetupError
from ...contracts.gates import Gate
from ...serve.names import did_you_mean
from .coverage import Coverage
from .facts import OUTCOMES, TOPS
from .items import QuestionScore
from .rates import Rate

_PATHS = {
    "accuracy": "items.agreement",
    "answered": "",
    **{name: f"items.{name}" for name in ("observation", "precision")},
    **{name: f"verdicts.{name}" for name in (*OUTCOMES, "exact_ratio", "reversed", "gold_survival")},
    **{
        name: f"stage0.{name}"
        for name in ("usable", "contact", "jolt", "counterpart", "heading_rel", "static_box")
    },
    **{
        name: f"replies.{name}"
        for name in ("evidence", "format_error", "truncated", "repetition", "format_validity", "entity_swap")
    },
    **{name: f"shortlist.{name}" for name in TOPS},
    "cache_hit": "cost.cache_hit",
}
"""Where each measure stands in a score."""
MEASURES = tuple(_PATHS)

Decision = Literal["go", "no-go", "not measured", "no control given", "incomplete"]


class GateResult(Value, frozen=True):
    gate: Gate
    decision: Decision
    measured: tuple[int, int] | None = None
    """Count and total."""
    control: tuple[int, int] | None = None


def _limits(gate: Gate) -> list[tuple[str, float]]:
    limits = ((">=", gate.at_least), (">", gate.above), ("<=", gate.at_most))
    return [(sign, limit) for sign, limit in limits if limit is not None]


def _flaw(gate: Gate) -> str | None:
    if gate.measure not in MEASURES:
        hint = did_you_mean(gate.measure, MEASURES)
        return f"is no known measure. {hint}The measures are {', '.join(MEASURES)}"
    if gate.measure == "answered" and (gate.question is None or gate.value is None):
        return "needs the `question` and the `value` to count"
    if gate.measure != "answered" and gate.value is not None:
        return "takes no `value`; only 'answered' does"
    if gate.measure not in ("answered", "accuracy") and gate.question is not None:
        return "takes no `question`; only 'accuracy' and 'answered' do"
    limits = [limit for _, limit in _limits(gate)]
    if not limits or not all(map(math.isfinite, limits)):
        return "needs a number in `at_least`, `at_most` or `above`"
    if gate.unit == "rate" and max(map(abs, limits)) > 1:
        return 'is a rate, from 0 to 1. To limit the count, add unit = "count"'
    if gate.at_most is not None and (gate.at_most < max(limits) or gate.at_most == gate.above):
        return "has limits that no figure can keep to. Raise `at_most`"
    return None


def check_gates(gates: Iterable[Gate]) -> None:
    """Raises ``SetupError`` for a gate that could never be judged."""
    for number, gate in enumerate(gates, 1):
        if flaw := _flaw(gate):
            raise SetupError(f"In gate {number} of the experiment, {gate.measure!r} {flaw}.")


def describe(gate: Gate) -> str:
    """The gate as a short formula, such as ``scope_error <= control + 2``."""
    subject = gate.measure
    if gate.question:
        subject = f"{gate.question} {f'= {gate.value}' if gate.value else gate.measure}"
    limits: list[str] = []
    for sign, limit in _limits(gate):
        text = f"{limit:g}" if gate.unit == "count" else f"{limit * 100:g}%"
        if gate.against_control:
            text = f"control {'-' if limit < 0 else '+'} {text.lstrip('-')}" if limit else "control"
        limits.append(f"{sign} {text}")
    return f"{subject} {' and '.join(limits)}"


class Scored(Protocol):
    """What a gate needs of a ``Score``, besides the parts that ``_PATHS`` names."""

    @property
    def clips(self) -> Coverage: ...

    @property
    def questions(self) -> dict[str, QuestionScore]: ...


def _measure(gate: Gate, score: Scored) -> tuple[int, int] | None:
    found: Rate | None
    if gate.question is None:
        part, name = _PATHS[gate.measure].split(".")
        found = getattr(getattr(score, part), name, None)
    elif (question := score.questions.get(gate.question)) is None:
        found = None
    elif gate.value is not None:
        return question.answered.get(gate.value, 0), sum(question.answered.values())
    else:
        found = question.accuracy
    return (found.count, found.total) if found and found.total else None


_HOLDS: dict[str, Callable[[Fraction], bool]] = {
    ">=": lambda excess: excess >= 0,
    ">": lambda excess: excess > 0,
    "<=": lambda excess: excess <= 0,
}


def judge_gate(gate: Gate, score: Scored, control: Scored | None) -> GateResult:
    """A run with unfinished clips decides nothing: the missing ones could turn any gate."""
    measured = _measure(gate, score)
    baseline = _measure(gate, control) if control and gate.against_control else None

    def figure(counts: tuple[int, int] | None) -> Fraction:
        return Fraction(counts[0], 1 if gate.unit == "count" else counts[1]) if counts else Fraction(0)

    decision: Decision
    if gate.against_control and control is None:
        decision = "no control given"
    elif measured is None or (gate.against_control and baseline is None):
        decision = "not measured"
    elif not score.clips.complete or (baseline and control and not control.clips.complete):
        decision = "incomplete"
    else:
        # Exact arithmetic on the limit as it was typed, so that 17 of 20 is at least 0.85.
        gap = figure(measured) - figure(baseline)
        held = all(_HOLDS[sign](gap - Fraction(str(limit))) for sign, limit in _limits(gate))
        decision = "go" if held else "no-go"
    return GateResult(gate=gate, decision=decision, measured=measured, control=baseline)


def decide(results: Sequence[GateResult]) -> dict[str, str]:
    """By step: "no-go" if any gate says so, "go" if all do, and otherwise "undecided"."""
    steps: dict[str, set[Decision]] = {}
    for result in results:
        steps.setdefault(result.gate.step, set()).add(result.decision)
    return {
        step: "no-go" if "no-go" in decisions else "go" if decisions == {"go"} else "undecided"
        for step, decisions in steps.items()
    }

"""From an answer to a probability for each of its question's values.

An abstention favours no value, so its share is spread evenly. A failed call, an unusable reply and an
answer that validation demoted are no evidence at all.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...contracts.answers import ABSTENTIONS, Answer
from ...contracts.questions import Question
from ...contracts.shortlist import Calibration, Source

GUESSED = 0.15
"""The share of hard answers taken to be guesses, in a clip that the model reads well."""
MISREAD: dict[Source, float] = {"probabilities": 0.0, "votes": 0.5, "answers": 0.5}
"""The share of clips taken to be misread as a whole, until gold says otherwise.

A hard answer does not say how sure it is. This keeps a list modest, and changes no chart's place in it.
"""
DOUBT = 0.01
"""Spread evenly over the values last of all, so that any answer can be overruled."""
_LEAST = 1e-12


@dataclass(frozen=True)
class Evidence:
    source: Source
    logs: tuple[float, ...]
    """A log-probability for each option, in the question's order."""


def evidence_of(answer: Answer | None, question: Question) -> Evidence | None:
    """What the model said, uncorrected; ``None`` if that favours no value."""
    if answer is None or answer.demoted_from or answer.status not in ("observed", *ABSTENTIONS):
        return None
    cast = Counter(vote.said for vote in answer.votes if vote.is_usable)
    shares: Mapping[str, float]
    source: Source
    if answer.probabilities:
        source, shares, guessed = "probabilities", answer.probabilities, 0.0
    elif cast.total() > 1:
        # Samples of one model err together, so n of them are worth far fewer than n answers.
        source, shares, guessed = "votes", cast, GUESSED / math.sqrt(cast.total())
    else:
        source, shares, guessed = "answers", {answer.submitted: 1.0}, GUESSED
    weights = [shares.get(option.code, 0) for option in question.options]
    if not any(weights):
        return None
    trusted = [(1 - guessed) * weight / math.fsum(shares.values()) for weight in weights]
    even = max(0.0, 1 - math.fsum(trusted)) / len(trusted)
    return Evidence(source, tuple(math.log(max(share + even, _LEAST)) for share in trusted))


def odds_of(
    evidence: Evidence | None, question: Question, calibration: Calibration | None = None
) -> dict[str, float]:
    """A probability for each code. With no evidence they are even."""
    codes = [option.code for option in question.options]
    logs: Sequence[float] = evidence.logs if evidence else [0.0] * len(codes)
    if evidence and calibration and calibration.source == evidence.source:
        habits = calibration.habits.get(question.id, {})
        logs = [
            calibration.sharpness * x - habits.get(code, 0.0) for code, x in zip(codes, logs, strict=True)
        ]
    top = max(logs)
    weights = [math.exp(log - top) for log in logs]
    scale = (1 - DOUBT) / math.fsum(weights)
    return {code: weight * scale + DOUBT / len(codes) for code, weight in zip(codes, weights, strict=True)}

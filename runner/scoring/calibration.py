"""Learning a model's habits and overconfidence from answers whose right value is known.

An answer's log-probabilities are taken to be its question's habits, plus a lift for the right value, plus
noise. A habit is thus what is left once the truth is accounted for: how common a value is in gold is no
habit, and is not learned, since gold's mix of clips seldom holds elsewhere.

A model also misreads some clips as a whole. Their answers say nothing of how sure it should be on the
others, so expectation-maximisation weighs each clip by the chance that it was read well.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...actors.method.odds import DOUBT, MISREAD, evidence_of
from ...contracts.answers import Answer
from ...contracts.questions import Item, Question
from ...contracts.shortlist import Calibration, Source

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

HALF_TRUST_CLIPS = 5
"""With this many labelled clips, half of each correction is made."""
FOLDS = 60
_SHARPNESS = (0.02, 20.0)
_ROUNDS = 4


@dataclass(frozen=True)
class Example:
    clip: str
    question: Question
    source: Source
    logs: tuple[float, ...]
    right: int
    """The place of the right value among the options."""


def examples_of(
    clip: str, answers: Iterable[Answer], labels: Mapping[Item, str], questions: Mapping[str, Question]
) -> Iterator[Example]:
    for answer in answers:
        question, label = questions.get(answer.question), labels.get(answer.item)
        codes = [option.code for option in question.options] if question else []
        if question and label in codes and len(codes) > 1 and (evidence := evidence_of(answer, question)):
            yield Example(clip, question, evidence.source, evidence.logs, codes.index(label))


def learn(examples: Sequence[Example]) -> Calibration | None:
    """``None`` if there is nothing to learn from."""
    return _Table(examples).learn(()) if examples else None


def held_out(examples: Sequence[Example], clips: Sequence[str]) -> dict[str, Calibration | None]:
    """For each clip, a calibration learned without it: from all the others, or beyond 60, from 59 in 60."""
    table = _Table(examples) if examples else None
    found: dict[str, Calibration | None] = {}
    for fold in filter(None, (clips[start::FOLDS] for start in range(FOLDS))):
        found |= dict.fromkeys(fold, table and table.learn(fold))
    return found


class _Table:
    """The examples as arrays, with a row for each, and a column for each option of the longest question."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._questions = list(dict.fromkeys(each.question for each in examples))
        places = {question: place for place, question in enumerate(self._questions)}
        self._asked = np.array([places[each.question] for each in examples])
        self._clips = np.array([each.clip for each in examples])
        self._sources: list[Source] = [each.source for each in examples]
        sizes = np.array([len(each.logs) for each in examples])
        columns = np.arange(max(len(each.logs) for each in examples))
        self._is_option: Flags = columns < sizes[:, None]
        self._is_right: Flags = columns == np.array([each.right for each in examples])[:, None]
        self._logs = np.zeros(self._is_option.shape)
        self._logs[self._is_option] = [log for each in examples for log in each.logs]

    def learn(self, without: Sequence[str]) -> Calibration | None:
        rows = ~np.isin(self._clips, without)
        counts = Counter[Source](source for source, kept in zip(self._sources, rows, strict=True) if kept)
        if not counts:
            return None
        source = counts.most_common(1)[0][0]
        rows &= np.array(self._sources) == source
        asked, is_option, is_right = self._asked[rows], self._is_option[rows], self._is_right[rows]
        logs, truth = (_centred(each, is_option) for each in (self._logs[rows], is_right.astype(float)))
        names, clip_of = np.unique(self._clips[rows], return_inverse=True)
        clips = len(names)
        trust = clips**2 / (clips**2 + HALF_TRUST_CLIPS**2)

        read_well, misread, sharpness = np.ones(clips), 0.2, 1.0
        habits = np.zeros((len(self._questions), logs.shape[1]))
        for _ in range(_ROUNDS):
            weights = read_well[clip_of]
            habits, from_others = _habits(logs, truth, asked, is_option, weights, len(self._questions))
            # An answer's own part in its question's habits would make the model look better than it is.
            corrected = logs - trust * from_others
            corrected = (corrected - corrected.max(1, where=is_option, initial=-np.inf)[:, None]) * is_option
            sharpness = _sharpness(corrected, is_right, is_option, weights)
            odds = np.exp(sharpness * corrected) * is_option
            over_even = (1 - DOUBT) * odds[is_right] / odds.sum(1) * is_option.sum(1) + DOUBT
            against = np.exp(-np.bincount(clip_of, np.log(over_even)).clip(-10, 10))
            read_well = 1 / (1 + against * misread / (1 - misread))
            misread = float((1 - read_well).sum()) / (clips + 2)
        sharpness **= trust
        named = {
            question.id: {o.code: round(x, 2) + 0.0 for o, x in zip(question.options, row, strict=False)}
            for question, row in zip(
                self._questions, (sharpness * trust * habits).clip(-100, 100).tolist(), strict=True
            )
        }
        return Calibration(
            source=source,
            clips=clips,
            answers=len(asked),
            sharpness=round(sharpness, 3),
            misread=round(misread * trust + MISREAD[source] * (1 - trust), 3),
            habits={name: row for name, row in sorted(named.items()) if any(row.values())},
        )


def _centred(values: Floats, is_option: Flags) -> Floats:
    return (values - values.sum(1, keepdims=True) / is_option.sum(1, keepdims=True)) * is_option


def _habits(
    logs: Floats,
    truth: Floats,
    asked: NDArray[np.int_],
    is_option: Flags,
    weights: Floats,
    questions: int,
) -> tuple[Floats, Floats]:
    """Each question's habits, and for each answer, those that its question's other answers show.

    A question's mean is shrunk by how much of the spread between questions is mere noise (empirical Bayes).
    """

    def sums(values: Floats) -> Floats:
        columns = [np.bincount(asked, weights * column, questions) for column in values.T]
        return np.array(columns, dtype=float).T

    def total(values: Floats) -> float:
        return float(weights @ values.sum(1))

    answers = np.maximum(np.bincount(asked, weights, questions), 1e-12)
    # The lift shows only where a question's right value varies: elsewhere it looks just like a habit.
    varied, seen = (each - sums(each)[asked] / answers[asked, None] for each in (truth, logs))
    none = np.zeros((questions, logs.shape[1])), np.zeros(logs.shape)
    if total(varied**2) < 1e-9:
        return none
    lift = total(varied * seen) / total(varied**2)
    free = weights * (is_option.sum(1) - 1)
    free_of_means = float((free * weights / answers[asked]).sum())
    noise = total((seen - lift * varied) ** 2) / max(1.0, free.sum() - free_of_means - 1)
    rest = logs - lift * truth
    totals = sums(rest)
    # Under noise alone this is a chi-squared sum. Only what passes two standard errors counts as habit.
    between = float((totals**2 / answers[:, None]).sum())
    spread = (between - noise * (free_of_means + 2 * (2 * free_of_means) ** 0.5)) / free.sum()
    if spread <= 1e-9:
        return none
    shrunk = answers + max(1.0, noise / spread)
    own = weights[:, None]
    return totals / shrunk[:, None], (totals[asked] - own * rest) / (shrunk[asked, None] - own)


def _sharpness(logs: Floats, is_right: Flags, is_option: Flags, weights: Floats) -> float:
    """The factor that makes the right values likeliest, under a standard normal prior on its logarithm."""
    low, high = np.log(_SHARPNESS).tolist()
    for _ in range(12):
        middle = (low + high) / 2
        odds = np.exp(np.exp(middle) * logs) * is_option
        slope = weights @ (logs[is_right] - (odds * logs).sum(1) / odds.sum(1))
        low, high = (middle, high) if np.exp(middle) * slope > middle else (low, middle)
    return float(np.exp((low + high) / 2))

"""The engine that runs in this process, from a rulebook.

Each way in which a chart can hold, under each assignment of its roles, is one bit of an integer.
An answer clears the bits that it contradicts, so a turn costs a few hundred integer operations.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ...contracts.answers import ABSTENTIONS
from ...contracts.engine import Explanation, State, Submission, Verdict
from ...contracts.errors import EngineError, SetupError
from ...contracts.questions import Item, Ledger
from .conditions import Conditions, Way
from .rulebook import Rulebook, build_ledger, chart_titles, check_rulebook

_LIKELY = 6
MAX_CANDIDATES = 100_000


@dataclass(frozen=True)
class _Candidate:
    chart: str
    ratio: tuple[int, int]
    """Camera car : other."""
    role: Literal["A", "B"]
    """The camera car's."""
    priority: int
    items: int
    """A bit for each item that it tests."""


@dataclass(frozen=True)
class _Column:
    """What one item means to every candidate."""

    bit: int
    tested_by: int
    survivors: dict[str, int]
    """By value."""


class EmbeddedEngine:
    """Raises ``SetupError`` for a rulebook that is wrong, or has no wording in ``language``."""

    def __init__(self, rulebook: Rulebook, language: str = "en") -> None:
        check_rulebook(rulebook)
        conditions = Conditions(rulebook.questions)
        self.rulebook = rulebook
        self.snapshot = build_ledger(rulebook, language)
        """The ledger, for synchronous callers."""
        self._opens, self._titles = conditions.opens, chart_titles(rulebook, language)
        options = {item: question.options for question in self.snapshot.questions for item in question.items}
        in_scope = {question.question_id: question.gate for question in rulebook.questions}
        self._gates = {item: in_scope[item.question] for item in options if in_scope[item.question]}

        bits = {item: 1 << index for index, item in enumerate(options)}
        self._candidates: list[_Candidate] = []
        tests: dict[Item, dict[frozenset[str], list[int]]] = {item: {} for item in options}
        for chart in rulebook.charts:
            a, b = chart.ratio
            ways: list[tuple[Way, tuple[int, int], Literal["A", "B"]]] = [
                *((way, (a, b), "A") for way in conditions.of_chart(chart, "self")),
                *((way, (b, a), "B") for way in conditions.of_chart(chart, "other")),
            ]
            for way, ratio, role in ways:
                for item, values in way.items():
                    tests[item].setdefault(values, []).append(len(self._candidates))
                items = sum(bits[item] for item in way)
                self._candidates.append(_Candidate(chart.chart, ratio, role, chart.priority, items))
            if len(self._candidates) > MAX_CANDIDATES:
                raise SetupError(
                    f"its charts have more than the limit of {MAX_CANDIDATES // 2:,} combinations of "
                    "alternatives in all. Use fewer any_of and (any)."
                )
        self._everyone = (1 << len(self._candidates)) - 1
        self._columns = {
            item: self._column(bits[item], {option.code for option in options[item]}, tests[item], conditions)
            for item in options
        }

    def _column(
        self, bit: int, codes: set[str], tests: Mapping[frozenset[str], list[int]], conditions: Conditions
    ) -> _Column:
        """``tests`` has the candidates that allow each set of values.

        Most values are named by no test, so they share one mask, and any other is an exception to it.
        """
        strict: list[int] = []
        exceptions: dict[str, list[int]] = {}
        for values, candidates in tests.items():
            is_strict = 2 * len(values) <= len(codes)
            strict += candidates if is_strict else ()
            for code in values if is_strict else codes - values:
                conditions.spend(len(candidates) // 8)
                exceptions.setdefault(code, []).extend(candidates)
        conditions.spend(len(exceptions) * len(self._candidates) // 512)
        usual = self._everyone ^ _mask(strict)
        return _Column(
            bit,
            tested_by=_mask([index for candidates in tests.values() for index in candidates]),
            survivors=dict.fromkeys(codes, usual)
            | {code: usual ^ _mask(each) for code, each in exceptions.items()},
        )

    async def ledger(self) -> Ledger:
        return self.snapshot

    async def evaluate(self, answers: Sequence[Submission]) -> Verdict:
        return self.decide(answers)

    def decide(self, answers: Sequence[Submission]) -> Verdict:
        """``evaluate`` for synchronous callers. The order of the answers does not matter."""
        given = self._check(answers)
        seen = {item: value for item, value in given.items() if value not in ABSTENTIONS}
        if self._closed_gates(seen):
            return Verdict(state="out_of_scope")
        known = self._bits(seen)
        alive = self._alive(seen, known)
        if not alive:
            return Verdict(state="none")

        candidates = [self._candidates[index] for index in _ones(alive)]
        charts = tuple(dict.fromkeys(candidate.chart for candidate in candidates))
        decided = len({(candidate.chart, candidate.ratio) for candidate in candidates}) == 1 and any(
            not candidate.items & ~known for candidate in candidates
        )
        queue = [item for item in self._gates if item not in given]
        if not decided:
            queue += self._worth_asking(alive, given, seen)

        leaders = _leaders(candidates, known)
        one_leads = len({leader.chart for leader in leaders}) == 1
        state: State = "leading" if one_leads else "open"
        if decided and all(item in seen for item in self._gates):
            state = "confirmed"
        return Verdict(
            state=state,
            chart=leaders[0].chart if one_leads else None,
            title=self._titles[leaders[0].chart] if one_leads and not queue else "",
            ratio=leaders[0].ratio if one_leads and len({each.ratio for each in leaders}) == 1 else None,
            candidates=charts,
            next=queue[0] if queue else None,
            likely=tuple(queue[1 : 1 + _LIKELY]),
        )

    def explain(self, answers: Sequence[Submission]) -> Explanation:
        """The answers in ``decided_by`` give the same verdict without the others."""
        given = self._check(answers)
        seen = {item: value for item, value in given.items() if value not in ABSTENTIONS}
        if closed := self._closed_gates(seen):
            return Explanation(decided_by=closed, titles=self._titles)
        known = self._bits(seen)
        alive = self._alive(seen, known)
        tested = [
            item for item in given if alive and (item in self._gates or self._columns[item].tested_by & alive)
        ]
        for item in [item for item in seen if item not in tested]:  # it may have ruled a rival out
            others = {other: value for other, value in seen.items() if other != item}
            if self._alive(others, self._bits(others)) == alive:
                seen = others
        leaders = _leaders([self._candidates[index] for index in _ones(alive)], known)
        return Explanation(
            decided_by=tuple(seen),
            missing=tuple(item for item in tested if item not in seen),
            camera_car_role=leaders[0].role if len({(c.chart, c.role) for c in leaders}) == 1 else None,
            titles=self._titles,
        )

    def _closed_gates(self, seen: Mapping[Item, str]) -> tuple[Item, ...]:
        return tuple(
            item for item, passes in self._gates.items() if item in seen and seen[item] not in passes
        )

    def _bits(self, items: Collection[Item]) -> int:
        return sum(self._columns[item].bit for item in items)

    def arises(self, item: Item, values: Mapping[Item, str]) -> bool:
        """Whether these answers meet the item's precondition."""
        return any(_holds(way, values) for way in self._opens[item])

    def _check(self, answers: Sequence[Submission]) -> dict[Item, str]:
        given: dict[Item, str] = {}
        for answer in answers:
            item = Item(question=answer.question, party=answer.party)
            name = f"{answer.question}({answer.party})" if answer.party else answer.question
            if item not in self._columns:
                raise EngineError(f"The rulebook does not ask {name}. Check the question's id and party.")
            if answer.value not in self._columns[item].survivors and answer.value not in ABSTENTIONS:
                raise EngineError(f"{name} has no value {answer.value!r}. Send one that the ledger lists.")
            if given.setdefault(item, answer.value) != answer.value:
                raise EngineError(f"{name} has two different answers. Send each item once.")
        return given

    def _alive(self, seen: Mapping[Item, str], known: int) -> int:
        alive = self._everyone
        for item, value in seen.items():
            alive &= self._columns[item].survivors[value]
        candidates = {index: self._candidates[index] for index in _ones(alive)}
        met = [candidate.priority for candidate in candidates.values() if not candidate.items & ~known]
        if not met:
            return alive
        floor = max(met)
        return _mask([index for index, candidate in candidates.items() if candidate.priority >= floor])

    def _worth_asking(self, alive: int, given: Mapping[Item, str], seen: Mapping[Item, str]) -> list[Item]:
        """Items that some candidate still tests, the most discriminating first; ties in ledger order."""

        def expected_survivors(item: Item) -> float:
            # A value is taken to be as likely as the number of candidates that it leaves.
            counts = [(alive & mask).bit_count() for mask in self._columns[item].survivors.values()]
            return sum(count * count for count in counts) / sum(counts)

        return sorted(
            (
                item
                for item, column in self._columns.items()
                if column.tested_by & alive
                and item not in given
                and item not in self._gates
                and self.arises(item, seen)
            ),
            key=expected_survivors,
        )


def _leaders(candidates: Sequence[_Candidate], known: int) -> list[_Candidate]:
    """Those that have the most of their tests met."""
    most_met = max(((each.items & known).bit_count() for each in candidates), default=0)
    return [each for each in candidates if (each.items & known).bit_count() == most_met]


def _holds(way: Way, values: Mapping[Item, str]) -> bool:
    return all(values.get(item) in allowed for item, allowed in way.items())


def _ones(mask: int) -> Iterator[int]:
    """The positions of the bits that are set."""
    return (match.start() for match in re.finditer("1", f"{mask:b}"[::-1]))


def _mask(positions: Collection[int]) -> int:
    """The integer with these bits set."""
    data = bytearray(max(positions, default=0) // 8 + 1)
    for position in positions:
        data[position // 8] |= 1 << position % 8
    return int.from_bytes(data, "little")

"""A rulebook's conditions, parsed and multiplied out.

A *way* is one manner in which conditions can hold: for some items, the values that each may take.
Any list of conditions comes down to a list of ways, of which one must hold. A test of a question
brings that question's precondition with it, so a way names everything that has to be asked, and
the engine needs no logic beyond sets.

The price is that ways multiply. Real rulebooks have a few for each chart; the limits here refuse
one that would take long to load.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from ...contracts.errors import SetupError
from ...contracts.questions import Item, Party
from ..names import suggestion
from .rulebook import Chart, RuleQuestion

Way = dict[Item, frozenset[str]]
MAX_WAYS = 256
"""Of one chart or precondition."""
MAX_STEPS = 5_000_000
"""Of a whole rulebook. A step is one test in one way, or as much memory."""

_PARTIES: tuple[Party, ...] = ("self", "other")
_OPPOSITE: dict[Party, Party] = {"self": "other", "other": "self"}
_ANY_OF = re.compile(r"any_of\s*\[(.*)\]", re.DOTALL)
_TEST = re.compile(r"([^()!=]+)(?:\(([^()]*)\)\s*)?(!=|==?)(.+)", re.DOTALL)


@dataclass(frozen=True)
class _Test:
    question: RuleQuestion
    who: str | None
    values: frozenset[str]
    negated: bool


def _composed(name: str) -> str:
    """Editors on macOS may save the same Hangul composed in one place and decomposed in another."""
    return unicodedata.normalize("NFC", name)


class Conditions:
    """The conditions of one rulebook. Raises ``SetupError`` for any that is wrong."""

    def __init__(self, questions: Iterable[RuleQuestion]) -> None:
        self._questions = {question.question_id: question for question in questions}
        self._by_name = {_composed(name): question for name, question in reversed(self._questions.items())}
        self._codes = {
            name: {_composed(code): code for code in reversed(question.codes)}
            for name, question in self._questions.items()
        }
        self._others: dict[tuple[str, frozenset[str]], frozenset[str]] = {}
        self._steps = 0
        self.opens: dict[Item, list[Way]] = {}
        """The ways in which each item comes to be asked."""
        self._closes: dict[Item, list[Way]] = {}
        parsed = {
            name: self._parse(
                question.precondition or (),
                ("same", "any", *_PARTIES) if question.subject == "party" else ("any", *_PARTIES),
                f"the precondition of {name}",
            )
            for name, question in self._questions.items()
        }
        needs = {
            name: [test.question.question_id for clause in clauses for test in clause]
            for name, clauses in parsed.items()
        }
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            circle = " -> ".join(error.args[1])
            raise SetupError(f"preconditions form a circle ({circle}). Remove one of them.") from None
        for name in order:
            for party in _PARTIES if self._questions[name].subject == "party" else (None,):
                self._add(Item(question=name, party=party), parsed[name])

    def of_chart(self, chart: Chart, role_a: Party) -> list[Way]:
        """The ways in which a chart holds when ``role_a`` plays its role A."""
        where = f"chart {chart.chart}"
        roles: dict[str | None, Party] = {"A": role_a, "B": _OPPOSITE[role_a]}
        clauses = self._parse(chart.when, ("A", "B", "any"), where)
        if not clauses:
            raise SetupError(f"{where} has no conditions. List them under `when`.")
        ways: list[Way] = [{}]
        for clause in clauses:
            cases = (case for test in clause for case in self._cases(test, roles, flip=role_a == "other"))
            ways = self._both(ways, [way for case in cases for way in self._ways(*case)], where)
        if not ways:
            raise SetupError(
                f"{where} can never hold: its conditions contradict each other or a precondition. "
                "Correct or remove one."
            )
        return ways

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise SetupError(
                f"its conditions multiply out to more than the limit of {MAX_STEPS:,} tests. "
                "Use fewer any_of, (any) and preconditions."
            )

    def _add(self, item: Item, clauses: list[list[_Test]]) -> None:
        where = f"the precondition of {item.question}"
        roles: dict[str | None, Party] = {"self": "self", "other": "other", "same": item.party or "self"}
        opens: list[Way] = [{}]
        closes: list[Way] = []
        for clause in clauses:
            cases = [case for test in clause for case in self._cases(test, roles, flip=False)]
            opens = self._both(opens, [way for case in cases for way in self._ways(*case)], where)
            all_fail: list[Way] = [{}]
            for about, values, negated in cases:
                all_fail = self._both(all_fail, self._ways(about, values, not negated), where)
            closes += all_fail
        if not opens:
            raise SetupError(f"{where} can never hold, so the question is never asked. Correct it.")
        self.opens[item], self._closes[item] = opens, closes

    def _cases(
        self, test: _Test, roles: Mapping[str | None, Party], *, flip: bool
    ) -> list[tuple[Item, frozenset[str], bool]]:
        """Each item that a test may be about, with the values named and whether the test is negated."""
        flips = (test.question.flip_map if flip else None) or {}
        named = frozenset(flips.get(value, value) for value in test.values)
        parties = _PARTIES if test.who == "any" else (roles.get(test.who),)
        return [
            (Item(question=test.question.question_id, party=each), named, test.negated) for each in parties
        ]

    def _ways(self, item: Item, values: frozenset[str], negated: bool) -> list[Way]:
        """The ways in which the item has one of the values or, if ``negated``, has none."""
        if negated:
            if (key := (item.question, values)) not in self._others:
                self._others[key] = frozenset(self._questions[item.question].codes) - values
                self.spend(len(self._others[key]) // 2)
            values = self._others[key]
        ways = [{**way, item: values} for way in self.opens[item] if values]
        # A question that does not arise has none of its values.
        ways += self._closes[item] if negated else ()
        self.spend(sum(map(len, ways)))
        return ways

    def _both(self, left: list[Way], right: list[Way], where: str) -> list[Way]:
        """The ways in which one of ``left`` and one of ``right`` hold together."""
        ways: dict[frozenset[tuple[Item, frozenset[str]]], Way] = {}
        for one in left:
            self.spend(len(one) * len(right) + sum(map(len, right)))
            for another in right:
                way = one | another
                for item in one.keys() & another.keys():
                    way[item] = one[item] & another[item]
                    self.spend(len(way[item]) // 2)
                if all(way.values()):
                    ways[frozenset(way.items())] = way
                if len(ways) > MAX_WAYS:
                    raise SetupError(
                        f"{where} has more than {MAX_WAYS} combinations of alternatives. "
                        "Use fewer any_of and (any), or split it."
                    )
        return list(ways.values())

    def _parse(self, given: str | tuple[str, ...], roles: tuple[str, ...], where: str) -> list[list[_Test]]:
        clauses: list[list[_Test]] = []
        for text in (given,) if isinstance(given, str) else given:
            group = _ANY_OF.fullmatch(text.strip())
            parts = group[1].strip().removesuffix(",").split(",") if group else [text]
            clauses.append([self._parse_test(part.strip(), roles, where) for part in parts])
        return clauses

    def _parse_test(self, text: str, roles: tuple[str, ...], where: str) -> _Test:
        match = _TEST.fullmatch(text)
        if not match:
            raise SetupError(
                f"{where}: {text[:80]!r} is not a condition. "
                f"Write question=value, question({roles[0]})!=one|another or any_of[…, …]."
            )
        name, who, operator, values = match.groups()
        name = name.strip()
        question = self._questions.get(name) or self._by_name.get(_composed(name))
        if question is None:
            raise SetupError(
                f"{where} names the unknown question {name!r}. {suggestion(name, self._questions)}"
            )
        role = next((role for role in roles if role.lower() == (who or "").strip().lower()), None)
        if question.subject == "party" and role is None:
            forms = " or ".join(f"{name}({role})" for role in roles)
            raise SetupError(f"{where}: {text!r} must say which party it means. Write {forms}.")
        if question.subject != "party" and who is not None:
            raise SetupError(f"{where}: {name} is not a party question. Remove ({who}).")
        codes: set[str] = set()
        for value in values.split("|"):
            if (code := self._codes[question.question_id].get(_composed(value.strip()))) is None:
                hint = suggestion(value.strip(), question.codes)
                raise SetupError(f"{where}: {name} has no value {value.strip()!r}. {hint}")
            codes.add(code)
        return _Test(question, role, frozenset(codes), negated=operator == "!=")

"""Ranking a clip's charts, by searching the engine for the likeliest answers that confirm each.

The search does no I/O. It is a generator that says what it needs next, so a live run and an offline
score take the very same steps, whatever the memo holds and in whatever order replies arrive.
"""

import heapq
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field

import anyio
import anyio.lowlevel

from ...contracts.answers import Answer
from ...contracts.engine import Engine, Submission, Verdict
from ...contracts.errors import EngineError
from ...contracts.questions import Item, Ledger
from ...contracts.shortlist import Calibration, Overruled, RankedChart, Shortlist, Source
from ...serve.engine.memo import Memo, Path
from ..tasks import Turns, open_nursery
from .odds import Evidence, evidence_of, odds_of

BUDGET = 600
LENGTH = 10
_AT_ONCE = 16
_BLIND_BUDGETS = 8

Ask = Callable[[Item], Awaitable[Answer | None]]


@dataclass(frozen=True)
class _Node:
    items: tuple[Item, ...]
    path: Path
    mass: float

    @property
    def submissions(self) -> list[Submission]:
        pairs = zip(self.items, self.path, strict=True)
        return [Submission(question=item.question, party=item.party, value=value) for item, value in pairs]


@dataclass
class _Search:
    """One search's state. Whoever drives it fills in ``verdicts`` and ``answers`` when asked to."""

    verdicts: dict[Path, Verdict] = field(default_factory=dict[Path, Verdict])
    answers: dict[Item, Answer | None] = field(default_factory=dict[Item, Answer | None])
    evidence: dict[Item, Evidence | None] = field(default_factory=dict[Item, Evidence | None])
    leaves: dict[str, list[tuple[_Node, Verdict]]] = field(
        default_factory=dict[str, list[tuple[_Node, Verdict]]]
    )
    out_of_scope: float = 0.0


_Needs = tuple[Sequence[_Node], Sequence[Item]]


class Shortlister:
    """Serves every clip of one engine. ``budget`` is the most lists of answers evaluated for a clip."""

    def __init__(self, ledger: Ledger, *, memo: Memo | None = None, budget: int = BUDGET) -> None:
        self._questions = {question.id: question for question in ledger.questions}
        self._memo = Memo() if memo is None else memo
        self._budget = budget
        self._blind: dict[str, float] | None = None
        self._turns = Turns()

    def rank(
        self,
        evaluate: Callable[[Sequence[Submission]], Verdict],
        answers: Mapping[Item, Answer],
        calibration: Calibration | None = None,
    ) -> Shortlist:
        """From stored answers. An item with none has even odds."""

        def drive(budget: int, answers: Mapping[Item, Answer]) -> _Search:
            search = _Search()
            for nodes, items in self._steps(search, budget, calibration):
                search.verdicts |= {n.path: self._memo.put(n.path, evaluate(n.submissions)) for n in nodes}
                search.answers |= {item: answers.get(item) for item in items}
            return search

        if self._blind is None:
            self._blind = _masses(drive(self._budget * _BLIND_BUDGETS, {}))
        return _ranked(drive(self._budget, answers), self._blind, calibration)

    async def rank_live(self, engine: Engine, ask: Ask, calibration: Calibration | None = None) -> Shortlist:
        """``ask`` is called once for each item that the search needs, for several at a time.

        It returns ``None`` or a failed answer for no evidence. What it or the engine raises is raised here.
        """

        async def drive(budget: int, ask: Ask | None) -> _Search:
            search = _Search()

            async def evaluate(node: _Node) -> None:
                async with self._turns.taking(node.path):  # another clip may be on the same path
                    verdict = self._memo.get(node.path) or await engine.evaluate(node.submissions)
                    search.verdicts[node.path] = self._memo.put(node.path, verdict)

            async def answer(item: Item) -> None:
                search.answers[item] = await ask(item) if ask else None

            for nodes, items in self._steps(search, budget, calibration):
                async with open_nursery() as nursery:
                    for node in nodes:
                        nursery.start_soon(evaluate, node)
                    for item in items:
                        nursery.start_soon(answer, item)
                await anyio.lowlevel.checkpoint()
            return search

        search = await drive(self._budget, ask)
        async with self._turns.taking("blind"):
            if self._blind is None:
                self._blind = _masses(await drive(self._budget * _BLIND_BUDGETS, None))
        return _ranked(search, self._blind, calibration)

    def _steps(self, search: _Search, budget: int, calibration: Calibration | None) -> Generator[_Needs]:
        odds: dict[Item, dict[str, float]] = {}
        heap: list[tuple[float, Path, _Node]] = [(-1.0, (), _Node((), (), 1.0))]
        while heap and budget:
            nodes = [heapq.heappop(heap)[2] for _ in range(min(_AT_ONCE, len(heap), budget))]
            budget -= len(nodes)
            search.verdicts = {node.path: known for node in nodes if (known := self._memo.get(node.path))}
            yield [node for node in nodes if node.path not in search.verdicts], ()
            ahead = [(node, item) for node in nodes if (item := search.verdicts[node.path].next)]
            for node, item in ahead:
                if item in node.items or item.question not in self._questions:
                    raise EngineError(
                        f"The engine asks {item.question} out of turn and would never end. Check it."
                    )
            if new := list(dict.fromkeys(item for _, item in ahead if item not in odds)):
                yield (), new
            for item in new:
                question = self._questions[item.question]
                search.evidence[item] = evidence_of(search.answers[item], question)
                odds[item] = odds_of(search.evidence[item], question, calibration)
            for node, item in ahead:
                for value, share in odds[item].items():
                    child = _Node((*node.items, item), (*node.path, value), node.mass * share)
                    heapq.heappush(heap, (-child.mass, child.path, child))
            for node in nodes:
                verdict = search.verdicts[node.path]
                if verdict.next is None and verdict.state == "confirmed" and verdict.chart:
                    search.leaves.setdefault(verdict.chart, []).append((node, verdict))
                elif verdict.next is None and verdict.state == "out_of_scope":
                    search.out_of_scope += node.mass


def _masses(search: _Search) -> dict[str, float]:
    return {chart: sum(node.mass for node, _ in leaves) for chart, leaves in search.leaves.items()}


def _ranked(search: _Search, blind: Mapping[str, float], calibration: Calibration | None) -> Shortlist:
    sources = Counter[Source](each.source for each in search.evidence.values() if each)
    least = min(blind.values(), default=1.0)
    scores = {chart: mass / blind.get(chart, least) for chart, mass in _masses(search).items() if sources}
    total = sum(scores.values())
    return Shortlist(
        charts=tuple(
            _explained(search, chart, scores[chart] / total)
            for chart in sorted(scores, key=lambda chart: (-scores[chart], chart))[:LENGTH]
        ),
        out_of_scope=search.out_of_scope,
        source=sources.most_common(1)[0][0] if sources else None,
        calibrated=calibration is not None and calibration.source in sources,
    )


def _explained(search: _Search, chart: str, probability: float) -> RankedChart:
    leaves = search.leaves[chart]
    ratios: dict[tuple[int, int] | None, float] = {}
    for node, verdict in leaves:
        ratios[verdict.ratio] = ratios.get(verdict.ratio, 0.0) + node.mass
    ratio = max(ratios, key=lambda each: ratios[each])
    best = max((node for node, verdict in leaves if verdict.ratio == ratio), key=lambda node: node.mass)
    said = [answer.value if (answer := search.answers[item]) else None for item in best.items]
    steps = list(zip(best.submissions, said, strict=True))
    return RankedChart(
        chart=chart,
        ratio=ratio,
        probability=probability,
        rests_on=tuple(step for step, value in steps if value == step.value),
        overrules=tuple(
            Overruled(question=step.question, party=step.party, answered=value, value=step.value)
            for step, value in steps
            if value is not None and value != step.value
        ),
        assumes=tuple(step for step, value in steps if value is None),
    )

"""Ranking a clip's charts, by searching the engine for the likely answers that confirm each.

The search goes down the engine's tree a turn at a time, and weighs each path by the product of its answers'
probabilities. A chart's weight is divided by what even odds give it, or charts with short paths would win.

It does no I/O. It is a generator that says what it needs next, so a live run and an offline score take the
very same steps, whatever the memo holds and in whatever order replies arrive.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

import anyio.lowlevel

from ...contracts.answers import Answer
from ...contracts.engine import Engine, Submission, Verdict
from ...contracts.errors import AnswersRefused, EngineError
from ...contracts.questions import Item, Ledger, Question
from ...contracts.shortlist import Calibration, Overruled, RankedChart, Shortlist, Source
from ...serve.engine.memo import Memo, Path
from ..tasks import Turns, open_nursery
from .odds import MISREAD, Evidence, evidence_of, odds_of

BUDGET = 160
"""Paths that a clip's search evaluates at each turn."""
LENGTH = 10
_BLIND_BUDGETS = 6
"""The search under even odds is made once and divides every clip's figures, so it gets this many."""
_ENGINE_CALLS_AT_ONCE = 4
_LEAST_WEIGHT = 1e-250
_REFUSED = Verdict(state="none")

Ask = Callable[[Item], Awaitable[Answer | None]]


class _Node(NamedTuple):
    items: tuple[Item, ...]
    path: Path
    probability: float
    weight: float
    """Its probability, and that of the paths that were dropped in its favour."""

    @property
    def submissions(self) -> list[Submission]:
        pairs = zip(self.items, self.path, strict=True)
        return [Submission.of(item, value) for item, value in pairs]


_Groups = dict[tuple[Item, tuple[str, ...]], list[_Node]]
"""Paths by their next item and their candidates."""


class _Search:
    """Whoever runs ``steps`` adds what each step asks for to ``verdicts`` and ``answers``."""

    def __init__(
        self, questions: Mapping[str, Question], memo: Memo, budget: int, calibration: Calibration | None
    ) -> None:
        self._questions, self._memo, self._budget, self._calibration = questions, memo, budget, calibration
        self.verdicts: dict[Path, Verdict] = {}
        self.answers: dict[Item, Answer | None] = {}
        self.weights: defaultdict[str, float] = defaultdict(float)
        self._evidence: dict[Item, Evidence | None] = {}
        self._odds: dict[Item, dict[str, float]] = {}
        self._leaves: dict[str, dict[tuple[int, int] | None, list[_Node]]] = {}
        self._out_of_scope = self._refused = 0.0

    def steps(self) -> Iterator[tuple[Sequence[_Node], Sequence[Item]]]:
        nodes = [_Node((), (), 1.0, 1.0)]
        while nodes:
            self.verdicts = {node.path: known for node in nodes if (known := self._memo.get(node.path))}
            yield [node for node in nodes if node.path not in self.verdicts], ()
            groups = self._unfinished(nodes)
            new = list(dict.fromkeys(item for item, _ in groups if item not in self._odds))
            yield (), new
            for item in new:
                question = self._questions[item.question]
                self._evidence[item] = evidence_of(self.answers[item], question)
                self._odds[item] = odds_of(self._evidence[item], question, self._calibration)
            nodes = self._children(groups)

    def _unfinished(self, nodes: Sequence[_Node]) -> _Groups:
        """Count the paths that have ended, and group the rest."""
        groups: _Groups = {}
        for node in nodes:
            verdict = self.verdicts[node.path]
            if verdict is _REFUSED:
                self._refused += node.weight
            elif (item := verdict.next) is not None:
                if item.question not in self._questions or item in node.items:
                    raise EngineError(
                        f"The engine asks {item.question} out of turn and would never end. Check it."
                    )
                groups.setdefault((item, verdict.candidates or ("",)), []).append(node)
            elif verdict.state == "confirmed" and verdict.chart:
                self.weights[verdict.chart] += node.weight
                self._leaves.setdefault(verdict.chart, {}).setdefault(verdict.ratio, []).append(node)
            elif verdict.state == "out_of_scope":
                self._out_of_scope += node.weight
        return groups

    def _children(self, groups: _Groups) -> list[_Node]:
        """The next turn's paths, thinned to the budget by systematic sampling, which biases no weight.

        A path is worth its share of each candidate's weight, so a rare chart gets as many as a common one.
        Those worth a whole place are kept as they are. Like paths are adjacent, so one stands in for others.
        """
        held = self.weights.copy()
        for (_, charts), nodes in groups.items():
            each = sum(node.weight for node in nodes) / len(charts)
            for chart in charts:
                held[chart] += each
        children: list[tuple[float, _Node, Item, str, float]] = []
        for (item, charts), nodes in groups.items():
            rarity = sum(1 / held[chart] for chart in charts) / len(charts)
            for value, share in self._odds[item].items():
                children += [(node.weight * share * rarity, node, item, value, share) for node in nodes]
        place = _worth_of_a_place([child[0] for child in children], self._budget)
        kept: list[_Node] = []
        owed = place / 2
        for worth, (items, path, probability, weight), item, value, share in children:
            if worth < place:
                if (owed := owed + worth) < place:
                    continue
                owed, weight = owed - place, weight * place / worth
            if weight * share > _LEAST_WEIGHT:
                kept.append(_Node((*items, item), (*path, value), probability * share, weight * share))
        return kept

    def shortlist(self, blind: Mapping[str, float]) -> Shortlist:
        sources = Counter[Source](each.source for each in self._evidence.values() if each)
        if not sources:
            return Shortlist(charts=(), out_of_scope=0.0, source=None)
        ((source, _),) = sources.most_common(1)
        least = min(blind.values(), default=1.0)
        scores = {chart: weight / blind.get(chart, least) for chart, weight in self.weights.items()}
        calibration = self._calibration if self._calibration and self._calibration.source == source else None
        misread = calibration.misread if calibration else MISREAD[source]
        scale, even = (1 - misread) / (sum(scores.values()) or 1), misread / max(1, len({*blind, *scores}))
        # Rounded, so that charts which the answers cannot tell apart stand in the order of their names.
        shares = {chart: float(f"{score * scale + even:.9g}") for chart, score in scores.items()}
        ranked = sorted(shares, key=lambda chart: (-shares[chart], chart))[:LENGTH]
        return Shortlist(
            charts=tuple(self._explained(chart, shares[chart]) for chart in ranked),
            out_of_scope=min(1.0, self._out_of_scope),
            refused=min(1.0, self._refused),
            source=source,
            calibrated=calibration is not None,
        )

    def _explained(self, chart: str, probability: float) -> RankedChart:
        by_ratio = self._leaves[chart]
        ratio = max(by_ratio, key=lambda each: sum(node.weight for node in by_ratio[each]))
        best = max(by_ratio[ratio], key=lambda node: node.probability)
        said = [answer.value if (answer := self.answers[item]) else None for item in best.items]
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


def _worth_of_a_place(worths: Sequence[float], places: int) -> float:
    """What is worth more takes one place, and the rest share the others. 0 if there is room for all."""
    if len(worths) <= places:
        return 0.0
    from_the_top = list(accumulate(sorted(worths)))[::-1]
    return min(from_the_top[taken] / (places - taken) for taken in range(places))


class Shortlister:
    """Serves every clip of one engine, which it treats as a black box."""

    def __init__(self, ledger: Ledger, *, memo: Memo | None = None, budget: int = BUDGET) -> None:
        self._questions = {question.id: question for question in ledger.questions}
        self._memo = Memo() if memo is None else memo
        self._refusals = Memo()
        self._budget = budget
        self._blind: Mapping[str, float] | None = None
        self._turns = Turns()

    @contextmanager
    def _evaluating(self, node: _Node, search: _Search) -> Generator[bool]:
        """Says whether the engine must be asked. It may refuse answers that no clip gave: a dead end."""
        if known := self._memo.get(node.path) or self._refusals.get(node.path):
            search.verdicts[node.path] = known
        try:
            yield known is None
        except AnswersRefused:
            if not node.path:
                raise
            search.verdicts[node.path] = self._refusals.put(node.path, _REFUSED)

    def rank(
        self,
        evaluate: Callable[[Sequence[Submission]], Verdict],
        answers: Mapping[Item, Answer],
        calibration: Calibration | None = None,
    ) -> Shortlist:
        """From stored answers. An item with none has even odds."""

        def run(budget: int, answers: Mapping[Item, Answer]) -> _Search:
            search = _Search(self._questions, self._memo, budget, calibration)
            for nodes, items in search.steps():
                for node in nodes:
                    with self._evaluating(node, search) as is_needed:
                        if is_needed:
                            search.verdicts[node.path] = self._memo.put(node.path, evaluate(node.submissions))
                search.answers |= {item: answers.get(item) for item in items}
            return search

        if self._blind is None:
            self._blind = run(self._budget * _BLIND_BUDGETS, {}).weights
        return run(self._budget, answers).shortlist(self._blind)

    async def rank_live(self, engine: Engine, ask: Ask, calibration: Calibration | None = None) -> Shortlist:
        """``ask`` is called once for each item that the search needs, for all those of a turn at once.

        It returns ``None`` or a failed answer for no evidence. What it or the engine raises is raised here.
        """

        async def run(budget: int, ask: Ask | None) -> _Search:
            search = _Search(self._questions, self._memo, budget, calibration)

            async def evaluate(nodes: Iterator[_Node]) -> None:
                for node in nodes:
                    await anyio.lowlevel.checkpoint()  # an embedded engine never yields
                    async with self._turns.taking(node.path):  # another clip may be on the same path
                        with self._evaluating(node, search) as is_needed:
                            if is_needed:
                                verdict = await engine.evaluate(node.submissions)
                                search.verdicts[node.path] = self._memo.put(node.path, verdict)

            async def answer(item: Item) -> None:
                search.answers[item] = await ask(item) if ask else None

            for nodes, items in search.steps():
                waiting = iter(nodes)
                async with open_nursery() as nursery:
                    for _ in nodes[:_ENGINE_CALLS_AT_ONCE]:
                        nursery.start_soon(evaluate, waiting)
                    for item in items:
                        nursery.start_soon(answer, item)
            return search

        search = await run(self._budget, ask)  # first, while the clip's prefix is cached
        async with self._turns.taking("blind"):
            if self._blind is None:
                self._blind = (await run(self._budget * _BLIND_BUDGETS, None)).weights
        return search.shortlist(self._blind)

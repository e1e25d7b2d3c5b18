"""An engine as a decision tree, to learn where any set of answers leads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ...contracts.answers import ABSTENTIONS
from ...contracts.engine import Submission, Verdict
from ...contracts.errors import EngineError
from ...contracts.questions import Item, Ledger
from .memo import Memo


@dataclass(frozen=True)
class Walk:
    steps: dict[Item, Verdict]
    """Each item that the engine asked, in order, with the verdict after it."""
    verdict: Verdict
    unanswered: tuple[Item, ...]
    """Asked, with no answer that fits the ledger. The engine was told ``unknown``."""


class DecisionTree:
    """Remembers the paths that it has walked, and shares that ``memo``. ``evaluate`` may block."""

    def __init__(self, ledger: Ledger, evaluate: Callable[[Sequence[Submission]], Verdict]) -> None:
        self.ledger = ledger
        self.questions = {question.id: question for question in ledger.questions}
        self._codes = {name: {each.code for each in one.options} for name, one in self.questions.items()}
        self.evaluate, self.memo = evaluate, Memo()
        self._root = self.memo.put((), evaluate([]))

    @property
    def charts(self) -> tuple[str, ...]:
        """The candidates before any answer."""
        return self._root.candidates

    def misfit(self, item: Item, value: str) -> str | None:
        """Why the ledger has no place for an answer that was given under another."""
        if (question := self.questions.get(item.question)) is None:
            return "the question is gone"
        if (item.party is not None) != (question.subject == "party"):
            return "it is no longer asked for each party" if item.party else "it is now asked for each party"
        if value not in ABSTENTIONS and value not in self._codes[item.question]:
            return "the value is gone"
        return None

    def walk(self, answers: Mapping[Item, str]) -> Walk:
        """Let the engine ask in its own order, until it has nothing more to ask."""
        verdict = self._root
        sent: dict[Item, str] = {}
        steps: dict[Item, Verdict] = {}
        unanswered: list[Item] = []
        while item := verdict.next:
            if item in sent or item.question not in self.questions:
                raise EngineError(
                    f"The engine asks {item.question} out of turn and would never end. Check it."
                )
            value = answers.get(item)
            if value is None or self.misfit(item, value):
                value = "unknown"
                unanswered.append(item)
            sent[item] = value
            if (known := self.memo.get(path := tuple(sent.values()))) is None:
                given = [Submission.of(i, v) for i, v in sent.items()]
                known = self.memo.put(path, self.evaluate(given))
            steps[item] = verdict = known
        return Walk(steps, verdict, tuple(unanswered))

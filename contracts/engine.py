"""The rule engine: it takes all answers so far and names the next question."""

from collections.abc import Sequence
from typing import Literal, Protocol

from .base import Settings, Value
from .questions import Item, Ledger, Party

State = Literal["confirmed", "leading", "open", "none", "out_of_scope"]


class Submission(Value, frozen=True):
    """An answer as the engine gets it. ``value`` is an option's code or an abstention."""

    question: str
    party: Party | None = None
    value: str


class Verdict(Value, frozen=True, omit_defaults=True):
    """Where the answers so far leave a clip."""

    state: State
    chart: str | None = None
    """The chart confirmed, or the one that leads."""
    ratio: tuple[int, int] | None = None
    """That chart's base ratio, as camera car : other."""
    candidates: tuple[str, ...] = ()
    next: Item | None = None
    """``None`` when the engine has nothing more to ask."""
    likely: tuple[Item, ...] = ()
    """Items that may follow ``next``, likeliest first. A hint for asking ahead."""


class Engine(Protocol):
    """Keeps no state between calls, so one instance serves every clip."""

    async def ledger(self) -> Ledger: ...

    async def evaluate(self, answers: Sequence[Submission]) -> Verdict:
        """Raises ``EngineError``, or ``DataVersionChanged`` once the ledger is another."""
        ...


class EngineMapping(Settings, frozen=True):
    """The ``[engine_mapping]`` table: routes and field names of an engine reached over HTTP."""

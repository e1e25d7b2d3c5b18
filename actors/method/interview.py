"""Putting a clip's questions, in the engine's order or all at once.

A draft depends on its item alone (under A0), so it can be made at any time. Everything that depends
on order (validation, submission, the records) happens in one loop that takes drafts as the engine
names them. That is why neither concurrency nor asking ahead can change a result.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup, TaskStatus
from msgspec.structs import replace

from ...contracts.answers import Answer, AskedBy
from ...contracts.engine import Engine, Submission, Verdict
from ...contracts.errors import ClipError, CliphiveError, EngineError, UnreadableClip
from ...contracts.questions import Item
from ...contracts.records import AnswerRecord
from ...contracts.words import item_name
from ..tasks import open_nursery
from .asking import Asker
from .validation import Draft

Drafter = Callable[[Item, Sequence[Answer], bool], Awaitable[Draft]]
"""Takes the item, the answers submitted so far, and whether the engine has yet to ask for it."""
Checker = Callable[[Draft, Sequence[Answer]], Answer]


@dataclass
class _Pending:
    guessed: bool
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: Draft | CliphiveError | None = None


class Interview:
    """What a clip has been asked and has answered. ``errors`` are those of the calls that it needed.

    The engine's questions and the tags are two interviews, so neither sees the other's answers.
    """

    def __init__(self, asker: Asker, asked_by: AskedBy = "engine") -> None:
        self._asker, self._method = asker, asker.plan.method
        self._asked_by: AskedBy = asked_by
        self._engine = asker.plan.engine if asked_by == "engine" else None
        self._pending: dict[Item, _Pending] = {}
        self.begun = False
        self.answers: list[Answer] = []
        self.verdict: Verdict | None = None
        self.errors: list[ClipError] = []

    @property
    def unused_calls(self) -> int:
        """Samples asked ahead in vain. An item that failed or was cancelled counts its first request's."""
        return sum(
            pending.outcome.calls if isinstance(pending.outcome, Draft) else self._asker.first_calls(item)
            for item, pending in self._pending.items()
        )

    async def run(
        self, draft: Drafter, check: Checker, then: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """``then`` follows an engine's verdict, while the calls that were asked ahead are still under way."""
        self.begun = True
        if (engine := self._engine) is not None:
            async with open_nursery() as nursery:
                await self._follow(engine, nursery, draft, check)
                if then and not self.errors:
                    await then()
                nursery.cancel_scope.cancel()
        elif self._method.history == "A0":
            await self._ask_all(draft, check)
        else:
            # Each prompt shows the answers before it, so nothing can follow a failure.
            for item in self.items():
                if not self.errors:
                    self.answers.append(check(await self._needed(item, draft), self.answers))
                    await self._record(len(self.answers) - 1, self.answers[-1])

    async def start_all(self, nursery: TaskGroup, draft: Drafter, check: Checker) -> None:
        """Ask every item beside another interview. It returns once their calls are queued, in order."""
        if self._asker.questions:
            await nursery.start(self._ask_all, draft, check)

    async def asked_ahead(self, item: Item) -> Draft | None:
        """The draft of an item that the engine never wanted, if there is one. It then counts as used."""
        return await self._collect(item, (), False) if item in self._pending else None

    async def leave_gaps(self, error: ClipError) -> None:
        """A call failed before any question. Show the items that would have come first as failed."""
        engine = self._engine
        # Only what a resume is sure to ask may be marked, or the mark would stand for ever.
        items = self.items() if engine is None else filter(None, [(await engine.evaluate([])).next])
        for turn, item in enumerate(items):
            self.answers.append(self._marked(failed(item, error)))
            await self._record(turn, self.answers[-1])

    def _marked(self, answer: Answer) -> Answer:
        return replace(answer, asked_by=self._asked_by)

    def items(self) -> list[Item]:
        return [item for question in self._asker.questions.values() for item in question.items]

    async def _ask_all(
        self, draft: Drafter, check: Checker, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
    ) -> None:
        drafts: dict[int, Draft] = {}

        async def ask(turn: int, item: Item, task_status: TaskStatus[None]) -> None:
            task_status.started()
            made = await self._needed(item, draft)
            drafts[turn] = replace(made, answer=self._marked(made.answer))
            await self._record(turn, check(drafts[turn], ()))

        async with open_nursery() as nursery:
            for turn, item in enumerate(self.items()):
                await nursery.start(ask, turn, item)
            task_status.started()
        for turn in sorted(drafts):
            self.answers.append(check(drafts[turn], self.answers))
            if self.answers[-1] != check(drafts[turn], ()):
                await self._record(turn, self.answers[-1])

    async def _follow(self, engine: Engine, nursery: TaskGroup, draft: Drafter, check: Checker) -> None:
        submissions: list[Submission] = []
        self.verdict = verdict = await engine.evaluate([])
        while (item := verdict.next) is not None:
            self._refuse_runaway(item)
            await self._start(nursery, draft, item, self._guesses(item, verdict))
            answer = check(await self._needed(item, self._collect), self.answers)
            turn, before, after = len(self.answers), verdict.candidates, None
            self.answers.append(answer)
            if self.errors:
                await self._record(turn, answer, before)
                return
            submissions.append(Submission.of(item, answer.submitted))
            try:
                self.verdict = verdict = after = await engine.evaluate(tuple(submissions))
            except CliphiveError:
                await self._record(turn, answer, before)
                raise
            await self._record(turn, answer, before, after)

    def _refuse_runaway(self, item: Item) -> None:
        name = item_name(item.question, item.party)
        if item.question not in self._asker.questions:
            raise EngineError(f"The engine asked {name}, which its ledger lacks; check the engine.")
        if any(answer.item == item for answer in self.answers):
            raise EngineError(f"The engine asked {name} again after it was answered; check the engine.")
        if len(self.answers) >= self._method.max_turns:
            raise EngineError(f"The engine is not done after {len(self.answers)} turns; raise --max-turns.")

    def _guesses(self, wanted: Item, verdict: Verdict) -> dict[Item, bool]:
        """Items to ask ahead, and whether each counts against the cap."""
        if self._method.history != "A0" or self._method.ask_ahead == 0:
            return {}
        taken = {wanted, *self._pending, *(answer.item for answer in self.answers)}

        def fresh(items: Sequence[Item]) -> list[Item]:
            known = [item for item in dict.fromkeys(items) if item.question in self._asker.questions]
            return [item for item in known if item not in taken and not self._asker.unseeable(item)]

        core = self._asker.plan.ledger.eager
        eager = fresh(() if self.answers else core)
        if wanted in core:
            # The gates are among these. Until they are answered, the clip may end or go any way.
            return dict.fromkeys(eager, False)
        taken.update(eager)
        starting = len(eager) + (wanted not in self._pending)
        room = self._asker.calls.spare() // self._asker.first_calls(wanted) - starting
        at_risk = sum(pending.guessed for item, pending in self._pending.items() if item != wanted)
        likely = fresh(verdict.likely)[: max(0, min(room, self._method.ask_ahead - at_risk))]
        return dict.fromkeys(eager, False) | dict.fromkeys(likely, True)

    async def _start(
        self, nursery: TaskGroup, draft: Drafter, wanted: Item, guesses: dict[Item, bool]
    ) -> None:
        async def make(item: Item, pending: _Pending, task_status: TaskStatus[None]) -> None:
            earlier = tuple(self.answers)
            task_status.started()
            try:
                pending.outcome = await draft(item, earlier, item != wanted)
            except CliphiveError as error:  # it matters only if the engine comes to want the item
                pending.outcome = error
            pending.done.set()

        needed = {} if wanted in self._pending or self._asker.unseeable(wanted) else {wanted: False}
        # One by one, so that the needed call is first in the queue.
        for item, guessed in (needed | guesses).items():
            self._pending[item] = _Pending(guessed)
            await nursery.start(make, item, self._pending[item])

    async def _collect(self, item: Item, _earlier: Sequence[Answer], _ahead: bool) -> Draft:
        pending = self._pending.pop(item)
        await pending.done.wait()
        if isinstance(pending.outcome, Draft):
            return pending.outcome
        assert pending.outcome is not None
        raise pending.outcome

    async def _needed(self, item: Item, draft: Drafter) -> Draft:
        if answer := self._asker.unseeable(item):
            return Draft(answer=answer)
        try:
            return await draft(item, tuple(self.answers), False)
        except UnreadableClip:
            raise
        except ClipError as error:
            self.errors.append(error)
            return Draft(answer=failed(item, error))

    async def _record(
        self, turn: int, answer: Answer, before: tuple[str, ...] = (), after: Verdict | None = None
    ) -> None:
        clip = self._asker.clip.id
        await self._asker.calls.record(
            AnswerRecord(clip=clip, turn=turn, answer=answer, before=before, after=after)
        )


def failed(item: Item, cause: ClipError | str) -> Answer:
    return Answer(question=item.question, party=item.party, status="provider_fail", reason=str(cause))

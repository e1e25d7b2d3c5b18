"""One item's way through the model: samples, votes, and the checks that take calls of their own."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import anyio
from msgspec.structs import replace

from ...contracts.answers import Answer, Reading
from ...contracts.base import digest
from ...contracts.calls import Calls
from ...contracts.errors import CallError, ClipError
from ...contracts.media import ClipInfo, MediaSpec
from ...contracts.model import Purpose, Request
from ...contracts.questions import Item, Question
from ...contracts.records import EventRecord
from ..tasks import open_nursery
from .orders import Order, Read, as_given, averaged, reversal, rotations
from .parse_answer import Offer
from .parse_text import repetition
from .plan import Plan, View
from .validation import Draft, about_counterpart
from .votes import samples_needed, tally


@dataclass(frozen=True)
class _Reader:
    """Draws samples of one item, with its options in any order."""

    calls: Calls
    request: Callable[[Question], Request]
    media: MediaSpec | None
    offer: Offer
    repeats: list[float] = field(default_factory=list[float])
    """How much each reply so far repeats itself."""

    async def __call__(self, order: Order, samples: range) -> list[Read]:
        request, reads = self.request(order.shown), list[Read]()
        for call in await self.calls.sample(request, self.media, samples):
            reading, odds = order.read(call.reply, lettered=request.top_logprobs > 0, offer=self.offer)
            reads.append((replace(reading, call=call.key), odds))
            self.repeats.append(repetition(f"{call.reply.reasoning}\n{call.reply.text}"))
        return reads


@dataclass(frozen=True)
class Asker:
    plan: Plan
    clip: ClipInfo
    calls: Calls
    questions: dict[str, Question]
    _prefixes: dict[object, tuple[MediaSpec | None, str]] = field(
        default_factory=dict[object, tuple[MediaSpec | None, str]]
    )
    _turn: anyio.Lock = field(default_factory=anyio.Lock)

    def _shown(self, question: Question, view: View) -> tuple[MediaSpec | None, str]:
        """The frames and text before a question. Many questions share them, so they are worked out once."""
        key = digest(self.plan.family(self.clip.id, question), question.start, question.end, view)
        if key not in self._prefixes:
            self._prefixes[key] = self.plan.shown(self.clip, question, view)
        return self._prefixes[key]

    def unseeable(self, item: Item) -> Answer | None:
        """The answer that needs no call, for a question that no video can settle."""
        status = self.plan.method.non_vision
        if status == "ask" or self.questions[item.question].modality != "non_vision":
            return None
        return Answer(question=item.question, party=item.party, status=status, reason="No video shows this.")

    def first_calls(self, item: Item) -> int:
        """The samples that an item sends at once."""
        method = self.plan.method
        return len(self.questions[item.question].options) if method.rotate else samples_needed((), method)

    async def draft(
        self, item: Item, view: View, earlier: Sequence[Answer] = (), *, ahead: bool = False
    ) -> Draft:
        plan = self.plan
        async with self._turn if plan.profile.one_at_a_time else nullcontext():
            draft = await self.vote(item, view, earlier, ahead=ahead)
            if draft.answer.value is not None and plan.drawn(plan.order_check, self.clip, "order", item):
                again = await self.vote(
                    item, view, earlier, ahead=ahead, purpose="order_check", doubted=draft.answer.value
                )
                return replace(draft, reversed=again.answer)
            return draft

    async def vote(
        self,
        item: Item,
        view: View,
        earlier: Sequence[Answer] = (),
        *,
        ahead: bool = False,
        purpose: Purpose = "predicate",
        doubted: str | None = None,
    ) -> Draft:
        """``doubted`` is the value that an order check tests."""
        method, question = self.plan.method, self.questions[item.question]
        read = self._reader(item, view, earlier, purpose, ahead)
        if method.rotate:
            reads = await self._read_each(rotations(question), read)
            answer = averaged(item, question, reads, forced=method.forced_choice)
        else:
            order = as_given(question) if doubted is None else reversal(question, doubted)
            readings, probabilities = list[Reading](), None
            while more := samples_needed(readings, method):
                for reading, odds in await read(order, range(len(readings), len(readings) + more)):
                    readings.append(reading)
                    probabilities = odds
            answer = replace(tally(item, readings, method), probabilities=probabilities)
        media = read.media
        windowed = media is not None and media.window not in ("whole", "kept")
        return Draft(
            answer=answer,
            shown=(media.times[0], media.times[-1]) if media and windowed else (0.0, self.clip.duration),
            repetition=sum(read.repeats) / len(read.repeats),
        )

    async def finish_votes(self, view: View, answer: Answer, earlier: Sequence[Answer]) -> Answer:
        """With the samples that were spared once it was settled. They cannot change its value."""
        rest = range(len(answer.votes), self.plan.method.n)
        if not (answer.votes and rest) or answer.demoted_from or answer.withheld:
            return answer
        read = self._reader(answer.item, view, earlier, "predicate", False)
        async with self._turn if self.plan.profile.one_at_a_time else nullcontext():
            reads = await read(as_given(self.questions[answer.question]), rest)
        return replace(answer, votes=(*answer.votes, *(reading for reading, _ in reads)))

    def _reader(
        self, item: Item, view: View, earlier: Sequence[Answer], purpose: Purpose, ahead: bool
    ) -> _Reader:
        media, context = self._shown(self.questions[item.question], view)
        history = [(self.questions[answer.question], answer) for answer in earlier]

        def request(question: Question) -> Request:
            made = self.plan.question_request(self.clip, question, item, context, history, purpose)
            return replace(made, ahead=ahead)

        return _Reader(self.calls, request, media, self.plan.offer(self.questions[item.question]))

    async def _read_each(self, orders: Sequence[Order], read: _Reader) -> list[Read]:
        reads: dict[int, Read] = {}
        errors: list[ClipError] = []

        async def read_one(place: int) -> None:
            try:
                (reads[place],) = await read(orders[place], range(1))
            except ClipError as error:  # raised last, so that it wastes no other order's reply
                errors.append(error)

        async with open_nursery() as nursery:
            for place in range(len(orders)):
                if not self.plan.profile.one_at_a_time:
                    nursery.start_soon(read_one, place)
                elif not errors:
                    await read_one(place)
        if errors:
            raise errors[0]
        return [reads[place] for place in range(len(orders))]

    async def check_swap(self, view: View, answers: Sequence[Answer]) -> None:
        """Ask again about the counterpart, with a table that names another entity as the counterpart.

        If no answer changes, the model is not using the table. The check changes no answer, so its
        failures fail no clip.
        """
        table = view.table
        others = [each.id for each in table.entities if each.id != table.counterpart] if table else []
        if table is None or table.counterpart is None or not others:
            data = {"reason": "the table names no counterpart and second entity"}
            await self.calls.record(EventRecord(name="swap_skipped", clip=self.clip.id, data=data))
            return
        swapped = replace(view, table=replace(table, counterpart=others[0]))

        async def ask_again(turn: int, answer: Answer) -> None:
            data: dict[str, object] = {"question": answer.question, "party": answer.party}
            try:
                draft = await self.vote(answer.item, swapped, answers[:turn], purpose="swap_check")
                if draft.answer.withheld:
                    raise CallError(draft.answer.reason, kind="refused")
            except CallError as error:
                name, data = "swap_skipped", data | {"reason": str(error)}
            else:
                before, after = answer.demoted_from or answer.submitted, draft.answer.submitted
                name = "swap_check"
                data |= {
                    "counterpart": others[0],
                    "before": before,
                    "after": after,
                    "changed": before != after,
                }
            await self.calls.record(EventRecord(name=name, clip=self.clip.id, data=data))

        async with open_nursery() as nursery:
            for turn, answer in enumerate(answers):
                was_answered = answer.votes and not answer.withheld
                if was_answered and about_counterpart(answer, self.questions[answer.question]):
                    nursery.start_soon(ask_again, turn, answer)

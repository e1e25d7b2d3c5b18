"""The answers that a shortlist needs beyond the engine's: more items, and votes that were stopped early."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from ...contracts.answers import Answer
from ...contracts.errors import ClipError, UnreadableClip
from ...contracts.questions import Item
from ...contracts.records import AnswerRecord
from .asking import Asker
from .interview import Checker, Drafter, Interview, failed
from .validation import Draft

Finisher = Callable[[Answer, Sequence[Answer]], Awaitable[Answer]]
"""Takes an answer and the history that it was shown, and gives it with all of its votes."""


class ShortlistAnswers:
    """Serves one clip's search, once the engine's interview is over. It changes nothing of that.

    A new item is shown no history, since the search doubts the very answers that would stand there.
    """

    def __init__(
        self, asker: Asker, interview: Interview, draft: Drafter, check: Checker, finish: Finisher
    ) -> None:
        self._asker, self._interview = asker, interview
        self._draft, self._check, self._finish = draft, check, finish
        self._turns = {answer.item: turn for turn, answer in enumerate(interview.answers)}
        self._places = {item: place for place, item in enumerate(interview.items())}
        self.errors: list[ClipError] = []

    async def answer(self, item: Item) -> Answer | None:
        """Nothing is bought after a failure, since the search then strays from what a resume will need."""
        if self.errors:
            return None
        turn, given = self._turns.get(item), self._interview.answers
        try:
            if turn is None:
                answer = await self._finish(self._check(await self._new(item), ()), ())
            elif (answer := await self._finish(given[turn], given[:turn])) is given[turn]:
                return answer
        except UnreadableClip:
            raise
        except ClipError as error:
            self.errors.append(error)
            answer = failed(item, error)
        marked = replace(answer, asked_by="shortlist")
        await self._asker.calls.record(
            AnswerRecord(clip=self._asker.clip.id, turn=self._places[item], answer=marked)
        )
        return answer

    async def _new(self, item: Item) -> Draft:
        if answer := self._asker.unseeable(item):
            return Draft(answer=answer)
        return await self._interview.asked_ahead(item) or await self._draft(item, (), False)

"""The one object that a strategy is given."""

import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from typing import Concatenate

from ...contracts.answers import Answer, Finding
from ...contracts.calls import Calls
from ...contracts.errors import CallError, ClipError
from ...contracts.media import ClipInfo, MediaSpec
from ...contracts.model import Reply
from ...contracts.questions import Item, Question
from ...contracts.records import SCENE_REFUSED, EventRecord, SceneRecord
from ...contracts.scene import SceneTable
from ...contracts.shortlist import Shortlist
from ..tasks import open_nursery
from . import validation
from .asking import Asker
from .further import Further
from .interview import Interview
from .parse_scene import read_scene
from .plan import Plan, View
from .schemas import Schema
from .validation import Draft


class Clip:
    """One clip, and the ways to ask the model about it.

    Every call is limited, retried and recorded, and returns at once on a resume. So a strategy
    needs no care beyond this: given the same replies, it must make the same calls.
    """

    def __init__(self, plan: Plan, info: ClipInfo, calls: Calls) -> None:
        self.plan, self.info, self._calls = plan, info, calls
        self.id, self.duration = info.id, info.duration
        self.questions: dict[str, Question] = plan.ledger.for_clip(info.id)
        self.table: SceneTable | None = None
        """What ``scene`` returned."""
        self.n_kept: int | None = None
        """Set this to the number of frames kept, to have it recorded."""
        self.tags: dict[str, Question] = plan.tags.for_clip(info.id)
        self._asker = Asker(plan, info, calls, self.questions | self.tags)
        self.progress = Interview(dataclasses.replace(self._asker, questions=self.questions))
        self.tagging = Interview(dataclasses.replace(self._asker, questions=self.tags), "tag")
        self.shortlist: Shortlist | None = None
        self.shortlist_errors: list[ClipError] = []

    async def scene(self) -> SceneTable | None:
        """Stage 0: the scene table, or ``None`` when the model gave no usable one."""
        record = await self._stage0()
        self.table = record.table
        await self._calls.record(record)
        return self.table

    async def interview(
        self,
        *,
        table: SceneTable | None = None,
        notes: str = "",
        times: Sequence[float] | None = None,
        validate: bool = False,
        ask: Callable[[Item], Awaitable[Answer]] | None = None,
        ask_tag: Callable[[Item], Awaitable[Answer]] | None = None,
    ) -> tuple[Answer, ...]:
        """Ask the engine's questions, or with no engine all of them, and record the answers. Call it once.

        The model sees the frames at ``times`` (by default the clip, or the question's window), the
        table and the notes. ``validate`` applies Stage 2. ``ask`` answers an item your own way.
        Tags are asked meanwhile on the same frames, table and notes, unless ``ask_tag`` answers them.
        A shortlist's further items follow, and are answered as the engine's were.
        """
        if self.progress.begun:
            raise ClipError("A strategy may call clip.interview() only once: no answer is asked twice.")
        view = _view(table, notes, times)

        async def draft(item: Item, earlier: Sequence[Answer], ahead: bool) -> Draft:
            if ask is not None:
                return Draft(answer=await ask(item))
            return await self._asker.draft(item, view, earlier, ahead=ahead)

        def check(draft: Draft, earlier: Sequence[Answer]) -> Answer:
            if not validate:
                return validation.check_order(draft, self.plan.rules)
            question = self.questions[draft.answer.question]
            return validation.validate(draft, question, table, self.duration, earlier, self.plan.rules)

        async def draft_tag(item: Item, _earlier: Sequence[Answer], _ahead: bool) -> Draft:
            return Draft(answer=await ask_tag(item)) if ask_tag else await self._asker.draft(item, view)

        def check_tag(draft: Draft, _earlier: Sequence[Answer]) -> Answer:
            return validation.check_order(draft, self.plan.rules)

        async def finish(answer: Answer, earlier: Sequence[Answer]) -> Answer:
            return answer if ask else await self._asker.finish_votes(view, answer, earlier)

        async def rank() -> None:
            if self.plan.shortlisting:
                further = Further(self._asker, self.progress, draft, check, finish)
                shortlist = await self.plan.shortlisting.rank(further.answer)
                self.shortlist, self.shortlist_errors = None if further.errors else shortlist, further.errors

        async with open_nursery() as nursery:
            await self.tagging.start_all(nursery, draft_tag, check_tag)
            await self.progress.run(draft, check, then=rank)
        if self.plan.method.swap_check and not self.progress.errors:
            await self._asker.check_swap(view, self.progress.answers)
        return tuple(self.progress.answers)

    async def ask(
        self,
        item: Item,
        *,
        table: SceneTable | None = None,
        notes: str = "",
        times: Sequence[float] | None = None,
    ) -> Answer:
        """One item's answer, votes included. It is submitted only if ``interview`` gets it from ``ask=``."""
        draft = await self._asker.draft(item, _view(table, notes, times))
        return validation.check_order(draft, self.plan.rules)

    def video(self, start: float = 0.0, end: float | None = None) -> MediaSpec:
        """The frames of a span, sampled as ``--video`` says."""
        start, end = max(0.0, start), self.duration if end is None else min(end, self.duration)
        if (start, end) == (0.0, self.duration):
            return self.plan.windows.whole(self.info)
        return self.plan.windows.span(self.info, start, end)

    async def say(self, text: str, video: MediaSpec | None = None, *, schema: Schema | None = None) -> Reply:
        """The model's raw reply to any text."""
        (call,) = await self._calls.sample(self.plan.request(self.info, "writer", text, schema), video)
        return call.reply

    def release(self, video: MediaSpec) -> None:
        """Free frames that no later call shows."""
        self._calls.release(video)

    async def log(self, name: str, **data: object) -> None:
        """Put an event in the run's records."""
        await self._calls.record(EventRecord(name=name, clip=self.id, data=data))

    async def _stage0(self) -> SceneRecord:
        given, key = self.plan.scenes, None
        if given is not None:
            if self.id not in given:
                raise ClipError(f"--stage0-from has no scene for clip {self.id}; add one, or use --ids.")
            table = given[self.id]
            parse = "unparseable" if table is None else "clean"
        else:
            try:
                (call,) = await self._calls.sample(*self.plan.scene_request(self.info))
            except CallError as error:
                if error.retryable or self.plan.method.stage0_only:
                    raise
                # A server may refuse this schema alone. If it refuses all, the first question will say so.
                refusal = Finding(rule=SCENE_REFUSED, action="flag", detail=str(error))
                return SceneRecord(clip=self.id, table=None, parse="unparseable", findings=(refusal,))
            if cause := call.reply.withheld:
                refusal = Finding(rule=SCENE_REFUSED, action="flag", detail=cause)
                return SceneRecord(
                    clip=self.id, table=None, parse="withheld", findings=(refusal,), call=call.key
                )
            (table, parse), key = read_scene(call.reply), call.key
        findings = validation.check_table(table, self.duration, self.plan.rules) if table else ()
        return SceneRecord(clip=self.id, table=table, parse=parse, findings=findings, call=key)


StrategyFunction = Callable[Concatenate[Clip, ...], Awaitable[object]]


async def run_strategy(clip: Clip) -> None:
    plan = clip.plan
    if plan.method.stage0_only:
        await clip.scene()
    else:
        await plan.strategy.run(clip, **{name: plan.parameters[name] for name in plan.method.parameters})


def _view(table: SceneTable | None, notes: str, times: Sequence[float] | None) -> View:
    return View(table=table, notes=notes, times=None if times is None else tuple(sorted(set(times))))

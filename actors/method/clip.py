"""The one object that a strategy is given."""

import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Concatenate

from msgspec.structs import asdict, replace

from ...contracts.answers import Answer, Finding
from ...contracts.calls import Calls
from ...contracts.errors import CallError, ClipError
from ...contracts.media import ClipInfo, MediaSpec
from ...contracts.method import Method
from ...contracts.model import Reply
from ...contracts.questions import Item, Question
from ...contracts.records import SCENE_REFUSED, EventRecord, SceneRecord
from ...contracts.scene import SceneTable
from ...contracts.shortlist import Shortlist
from ..tasks import open_nursery
from . import validation
from .asking import Asker
from .further import ShortlistAnswers
from .interview import Interview, failed
from .memory import BYTES_PER_WORD, Chunk, Showing, Writing
from .notes import Kept, fit_notes, read_kept, room_for_notes, spread
from .parse_scene import read_scene
from .parse_text import body_of, ended_well, repetition, thinking_of, was_cut
from .plan import Plan, View
from .schemas import Schema, writer_schema
from .validation import Draft
from .wording import beside_note


class Said(Reply, frozen=True):
    """A reply to ``Clip.say``. Its ``text`` is raw."""

    @property
    def body(self) -> str:
        """Without the model's thinking, however it is marked. Empty if it never got beyond that."""
        return body_of(self).text

    @property
    def thinking(self) -> str:
        return thinking_of(self)


class Clip:
    """One clip, and the ways to ask the model about it.

    Every call is limited, retried and recorded, and returns at once on a resume. So a strategy
    needs no care beyond this: given the same replies, it must make the same calls.
    """

    def __init__(self, plan: Plan, info: ClipInfo, calls: Calls) -> None:
        self.plan, self.info, self._calls = plan, info, calls
        self.id, self.duration = info.id, info.duration
        self.settings: Method = plan.method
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
        self._walks = plan.strategy.shows == "chunks" and plan.shows_whole(info)
        self._showing, self._writing = Showing(calls), Writing()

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
        Under ``@walks_chunks`` it sees no frames by default, and the notes are cut to its room.
        A shortlist's further items follow, and are answered as the engine's were.
        """
        if self.progress.begun:
            raise ClipError("A strategy may call clip.interview() only once: no answer is asked twice.")
        view = self._view(table, notes, times)
        if cause := self._writing.withheld:  # readers would be blamed for what they were never told
            ask = ask_tag = partial(_withheld, cause)
        elif self._walks:
            await self._record_memory(notes, view, is_shown=ask is None)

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
                further = ShortlistAnswers(self._asker, self.progress, draft, check, finish)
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
        if cause := self._writing.withheld:
            return await _withheld(cause, item)
        draft = await self._asker.draft(item, self._view(table, notes, times))
        return validation.check_order(draft, self.plan.rules)

    def video(self, start: float = 0.0, end: float | None = None) -> MediaSpec:
        """The frames of a span, sampled as ``--video`` says."""
        start, end = max(0.0, start), self.duration if end is None else min(end, self.duration)
        if (start, end) == (0.0, self.duration):
            return self.plan.windows.whole(self.info)
        return self.plan.windows.span(self.info, start, end)

    def frames(self, times: Sequence[float]) -> MediaSpec:
        """The frames at these times, in order, and smaller if the model has no room for so many."""
        if not times:
            raise ClipError("clip.frames() was given no times. To show no frames, pass None as the video.")
        return self.plan.windows.fitted(self.info, sorted(set(times)))

    def chunks(self) -> list[Chunk]:
        """The clip in parts of ``--chunk-seconds``. Nothing is decoded until a call shows it."""
        if self.plan.strategy.shows != "chunks":
            raise ClipError(
                f"The strategy {self.plan.strategy.label} calls clip.chunks(): put @walks_chunks, from "
                "cliphive.runner, above its function."
            )
        spans = self.plan.windows.chunks(self.info)
        return [Chunk(start=start, end=end, video=self.video(start, end)) for start, end in spans]

    async def say(
        self,
        text: str,
        video: MediaSpec | None = None,
        *,
        schema: Schema | None = None,
        max_tokens: int | None = None,
    ) -> Said:
        """The model's reply to any text, in at most ``max_tokens``: by default, the profile's."""
        reply = await self._say(text, video, schema, max_tokens)
        self._writing.bytes_asked += (max_tokens or self.plan.profile.max_tokens) * BYTES_PER_WORD
        # To reach a limit that the strategy set is no fault, if something was said by then.
        self._count_writer(reply, reply.body, may_be_cut=max_tokens is not None and bool(reply.body))
        return reply

    async def write(
        self,
        chunk: Chunk,
        *,
        frames: int = 0,
        words: int = 0,
        beside: Sequence[float] = (),
        instruction: str = "",
    ) -> Kept:
        """Have the model keep up to that many frames and words of a chunk, and record them.

        The frames at ``beside`` are shown too, and may be kept again. ``instruction`` opens the prompt.
        """
        plan, writing, start = self.plan, self._writing, f"{chunk.start:g}"
        if min(frames, words) < 0 or not frames + words:
            raise ClipError("clip.write() was asked to keep nothing: give it frames= or words= above 0.")
        video = self.frames([*beside, *chunk.times]) if beside else chunk.video
        lines = (
            instruction,
            beside_note(plan.method.language, start) if beside else "",
            plan.prompts.render("writer", start=start, end=f"{chunk.end:g}", frames=frames, words=words),
        )
        schema = writer_schema(video.times, frames=frames, notes=words > 0, brief=plan.profile.brief)
        reply = await self._say("\n".join(filter(None, lines)), video, schema, None)
        if reply.withheld:
            return Kept(times=(), notes="")
        read = read_kept(reply, video.times, *((0, self.duration) if beside else (chunk.start, chunk.end)))
        kept = Kept(times=tuple(spread(read.times, frames)), notes=read.notes if words else "")
        writing.frames_asked += frames
        writing.most_of_one_writer = max(writing.most_of_one_writer, frames)
        writing.bytes_asked += min(words, plan.profile.max_tokens) * BYTES_PER_WORD
        self._count_writer(reply, kept.notes, may_be_cut=False)
        await self.log_kept(chunk, notes=kept.notes, times=kept.times)
        return kept

    async def log_kept(self, chunk: Chunk, *, notes: str = "", times: Sequence[float] = ()) -> None:
        """Put what is kept after a chunk in the run's records. ``write`` does so by itself."""
        await self.log("chunk", start=chunk.start, end=chunk.end, times=list(times), notes=notes)

    def room_for_notes(self, cap: int | None = None, *, frames: int = 0) -> int:
        """The bytes that fit a reader who also sees that many frames, up to ``cap`` or ``--keep-bytes``."""
        cap = self.settings.keep_bytes if cap is None else cap
        return max(0, min(cap, room_for_notes(self.plan, self.info, frames)))

    def fit_notes(self, notes: str | Sequence[str], cap: int | None = None, *, frames: int = 0) -> str:
        """The notes, a line each, within ``room_for_notes``. The longest are cut first."""
        notes = [notes] if isinstance(notes, str) else [note for note in notes if note]
        room = self._writing.byte_cap = self.room_for_notes(cap, frames=frames)
        fitted = fit_notes(notes, room)
        self._writing.cut_bytes = len("\n".join(notes).encode()) - len(fitted.encode()) if cap != 0 else 0
        return fitted

    def fit_frames(self, times: Sequence[float], cap: int | None = None) -> list[float]:
        """At most ``cap`` or ``--keep-frames`` of the times, taken evenly."""
        cap = self._writing.frame_cap = self.settings.keep_frames if cap is None else max(0, cap)
        return spread(sorted(set(times)), cap)

    def release(self, video: MediaSpec) -> None:
        """Free frames that no later call shows."""
        self._calls.release(video)

    async def log(self, name: str, **data: object) -> None:
        """Put an event in the run's records."""
        await self._calls.record(EventRecord(name=name, clip=self.id, data=data))

    async def _say(
        self, text: str, video: MediaSpec | None, schema: Schema | None, max_tokens: int | None
    ) -> Said:
        if max_tokens is not None and max_tokens < 1:
            raise ClipError(f"clip.say() was given max_tokens={max_tokens}; give 1 or more.")
        if cause := self._writing.withheld:  # the answers are lost already, so nothing more is bought
            return Said(text="", refusal=cause)
        request = self.plan.request(self.info, "writer", text, schema)
        request = replace(request, max_tokens=max_tokens or request.max_tokens)
        async with self._showing.turn(video) if self._walks and video else nullcontext():
            (call,) = await self._calls.sample(request, video)
        # Once questions have begun, calls run side by side, and which came first must decide nothing.
        if self._walks and not self.progress.begun:
            self._writing.withheld = self._writing.withheld or call.reply.withheld
        return Said(**asdict(call.reply))

    def _count_writer(self, reply: Reply, notes: str, *, may_be_cut: bool) -> None:
        loops = repetition(notes) >= self.plan.rules.repetition_limit
        self._writing.writers += 1
        self._writing.runaways += not ended_well(reply) and (loops or (was_cut(reply) and not may_be_cut))

    def _view(self, table: SceneTable | None, notes: str, times: Sequence[float] | None) -> View:
        if not self._walks:
            return View(table=table, notes=notes, times=None if times is None else tuple(sorted(set(times))))
        times = tuple(sorted(set(times or ())))
        if len(notes.encode()) > (room := room_for_notes(self.plan, self.info, len(times))):
            notes = fit_notes(notes.splitlines(), room)
        return View(table=table, notes=notes, times=times)

    async def _record_memory(self, notes: str, view: View, *, is_shown: bool) -> None:
        """A strategy with no writers, or with a memory for each question, is not said to keep nothing."""
        self._showing.clear()
        if is_shown or notes or view.times:
            self.n_kept = len(view.times or ())
            if self._writing.writers:
                await self.log("kept", **asdict(self._writing.memory(notes, view)))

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
    elif plan.strategy.shows == "chunks" and not plan.shows_whole(clip.info):
        await clip.interview()  # each question is shown its own part, and no reader would see a note
    else:
        await plan.strategy.run(clip, **{name: plan.parameters[name] for name in plan.method.parameters})


async def _withheld(cause: str, item: Item) -> Answer:
    return replace(failed(item, cause), withheld=True)

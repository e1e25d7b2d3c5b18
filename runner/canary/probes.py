"""The canary's probes. Each is a request that the strategy sent: again, filled up, or cut short."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from ...actors.method.memory import fullest_view, memory_in
from ...actors.method.parse_answer import read_answer
from ...actors.method.plan import Plan
from ...contracts.answers import Reading
from ...contracts.calls import Calls
from ...contracts.errors import ClipError
from ...contracts.media import ClipInfo, MediaSpec
from ...contracts.model import Request
from ...contracts.records import CallRecord, MediaRecord, Record
from ...serve.model.tokens import goes_as_list, has_formula, media_tokens, text_tokens
from . import counts
from .checks import Check, is_usable

_LONG_NOTES = 400
"""Characters, from which a tenth less is sure to count as fewer tokens."""
_WITHIN_FRAME = 1e-4
"""Seconds after its rounded time at which a frame is sure to be on screen."""


class Sent(NamedTuple):
    request: Request
    media: MediaSpec | None
    call: CallRecord

    @property
    def tokens(self) -> int | None:
        return (self.call.usage and self.call.usage.prompt_tokens) or None


class RecordingCalls:
    """``Calls`` that remember their requests."""

    def __init__(self, sent: list[Sent], calls: Calls) -> None:
        self._sent, self._calls = sent, calls
        self.spare, self.release, self.record = calls.spare, calls.release, calls.record
        self.jolt = calls.jolt

    async def sample(
        self, request: Request, media: MediaSpec | None, samples: range = range(1)
    ) -> Sequence[CallRecord]:
        calls = await self._calls.sample(request, media, samples)
        self._sent += (Sent(request, media, call) for call in calls if call.sample == 0)
        return calls


@dataclass
class Probed:
    """What the probes found. A probe that cannot be made leaves its check "not checked"."""

    again: Reading | None = None
    repeat: CallRecord | None = None
    fullest: CallRecord | None = None
    overflow: str = ""
    """Why the fullest request was refused."""
    video: counts.Video | None = None
    arrival: Check = field(default_factory=counts.uncounted)


@dataclass(frozen=True)
class Prober:
    plan: Plan
    clip: ClipInfo
    calls: Calls
    records: Sequence[Record]
    """All of the canary's so far. The probes' own are added as they go."""
    block_tokens: int

    async def probe(self, sent: Sequence[Sent]) -> Probed:
        probed, is_steady = Probed(), True
        if first := next((each for each in reversed(sent) if is_usable(self._read(each))), None):
            with suppress(ClipError):
                again = await self._repeat(first)
                probed.again, probed.repeat = self._read(again), again.call
                # Some servers leave what they had cached out of the count.
                is_steady = again.tokens == first.tokens
        try:
            if fullest := await self._fill(sent):
                probed.fullest, sent = fullest.call, [*sent, fullest]
        except ClipError as error:
            probed.overflow = "" if error.retryable else str(error)
        counted = sorted((each for each in sent if each.tokens and is_steady), key=self._size, reverse=True)
        with suppress(ClipError):
            videos = (each for each in counted if each.media and len(self._times(each.media)) > 1)
            if shown := next(videos, None) or next((each for each in counted if each.media), None):
                await self._count_frames(shown, probed)
            if counted and counted[0] is not shown and probed.arrival.result != "failed":
                await self._count_notes(counted[0], probed)
        return probed

    async def _repeat(self, first: Sent) -> Sent:
        """A second time after a miss, since later calls or an interruption may have emptied the cache."""
        again = await self._send(first.request, first.media)
        if has_formula(self.plan.profile) and counts.missed_cache(again.call.usage, self.block_tokens):
            return await self._send(first.request, first.media)
        return again

    async def _fill(self, sent: Sequence[Sent]) -> Sent | None:
        """A reader's request had the writers kept all that they may, as those of another clip will."""
        plan, questions = self.plan, self.plan.questions(self.clip.id)
        readers = [
            (each.request, questions[item.question])
            for each in sent
            if (item := each.request.item) and not questions[item.question].is_about_a_part
        ]
        memory = memory_in(self.records) if plan.strategy.shows == "chunks" else None
        if memory is None or not readers:
            return None
        request, question = max(readers, key=lambda reader: len(reader[0].text))
        media, context = plan.shown(self.clip, question, fullest_view(plan, self.clip, memory))
        return await self._send(replace(request, purpose="probe", context=context), media)

    async def _count_frames(self, whole: Sent, probed: Probed) -> None:
        profile, media, total = self.plan.profile, whole.media, whole.tokens
        assert media is not None and total is not None
        times = self._times(media)

        async def count(frames: int) -> int | None:
            return await self._count(whole.request, _thinned(media, times, frames))

        bare = await self._count(whole.request, None)
        labels = sum(len(part.encode()) for part in _labels(whole.call))
        if bare and has_formula(profile):
            expected = media_tokens(profile, replace(media, times=times))
            probed.video = counts.Video(counted=total - bare, expected=expected, labels=labels)
        if media.file_fps is not None:
            # Few frames, since above the pixel budget more of them give the same count.
            fewer, more = (await count(4), await count(8)) if self.clip.frames >= 8 else (None, None)
            rise = [media_tokens(profile, _thinned(media, times, frames)) for frames in (4, 8)]
            probed.arrival = counts.frame_rate(fewer, more, rise[1] - rise[0], probed.video)
            return
        step = 2 if goes_as_list(profile, len(times)) else 1  # a video's frames may be merged in pairs
        few, most = step + len(times) % step, len(times) - step
        if most < few or not bare:
            probed.arrival = counts.uncounted("that needs token counts and more frames")
            return
        # The last frames are left out and not the first, so that the server has the rest in its cache.
        of_most = await count(most)
        of_few = of_most if most == few else await count(few)
        if of_few and of_most:
            measured = counts.TokensByFrameCount(
                frames=(few, most, len(times)), tokens=(of_few, of_most, total), bare=bare, labels=labels
            )
            if len({of_few, of_most, total}) > 1 or await self._counts_text(whole.request, None, bare):
                # A model may hold a video to a pixel budget that only its profile could tell.
                probed.arrival = counts.frames_arrive(measured, sure=step == 1 or has_formula(profile))

    async def _count_notes(self, whole: Sent, probed: Probed) -> None:
        notes, total = whole.request.context, whole.tokens
        if len(notes) < _LONG_NOTES or total is None:
            return
        less = await self._count(replace(whole.request, context=notes[: -len(notes) // 10]), whole.media)
        if less and less >= total and await self._counts_text(whole.request, whole.media, total):
            probed.arrival = counts.text_is_cut(total)

    async def _counts_text(self, request: Request, media: MediaSpec | None, total: int) -> bool:
        """False for a server whose count is a placeholder, from which nothing follows."""
        return (await self._count(replace(request, context="", text="OK"), media) or total) < total

    async def _count(self, request: Request, media: MediaSpec | None) -> int | None:
        return (await self._send(replace(request, purpose="probe", max_tokens=1), media)).tokens

    async def _send(self, request: Request, media: MediaSpec | None) -> Sent:
        (call,) = await self.calls.sample(replace(request, ahead=False), media)
        return Sent(request, media, call)

    def _read(self, sent: Sent) -> Reading | None:
        if (item := sent.request.item) is None or sent.request.purpose != "predicate":
            return None
        question = self.plan.questions(self.clip.id)[item.question]
        offer = replace(self.plan.offer(question), min_mass=0)
        return read_answer(sent.call.reply, question, lettered=sent.request.top_logprobs > 0, offer=offer)[0]

    def _times(self, media: MediaSpec) -> tuple[float, ...]:
        """Of the frames that the model gets, of which a slow clip has fewer than were asked for."""
        key = media.key
        decoded = (each.times for each in self.records if isinstance(each, MediaRecord) and each.key == key)
        if media.file_fps is None and (times := next(decoded, None)):
            return times
        count = min(len(media.times), self.clip.frames)
        return tuple(media.times[index * len(media.times) // count] for index in range(count))

    def _size(self, sent: Sent) -> int:
        """Our estimate, since the count of a prompt that was cut says nothing of its size."""
        request, media = sent.request, sent.media
        shown = media_tokens(self.plan.profile, replace(media, times=self._times(media))) if media else 0
        return shown + text_tokens(request.system + request.context + request.text)


def _thinned(media: MediaSpec, times: Sequence[float], frames: int) -> MediaSpec:
    if media.file_fps is None:
        return replace(media, times=tuple(time + _WITHIN_FRAME for time in times[:frames]))
    rate = frames / media.clip.duration
    return replace(media, times=tuple(index / rate for index in range(frames)), file_fps=rate)


def _labels(call: CallRecord) -> list[str]:
    """The times written before the frames that went as images."""
    return [
        part for part, after in pairwise(call.sent[-1].parts) if after is None and part and part[0] == "["
    ]

"""Which frames a call shows. Only times and sizes are chosen here; nothing is decoded.

Each distinct window is a prefix of its own in the server's cache, so a clip has three at most: the
whole clip, which Stage 0 has already paid for, and two that end just after the estimated contact.
"""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

from msgspec.structs import replace

from ...contracts.base import Value
from ...contracts.errors import DoesNotFit, UnreadableClip
from ...contracts.media import BEFORE_JOLT, JOLT_LEAD, ClipInfo, MediaSpec
from ...contracts.method import Method
from ...contracts.profile import Profile
from ...contracts.questions import Question
from ...serve.video.sampling import parse_form, sample_times
from .fitting import Fitting

Family = Literal["whole", "dense", "sharp"]

_AFTER_CONTACT = 0.5
"""Seconds. The contact time is an estimate, and a window that ends before the contact is of little use."""
_DENSE_FPS = 8


class Windows(Value, frozen=True):
    method: Method
    profile: Profile

    def family(self, question: Question) -> Family:
        if self.method.windows == "none":
            return "whole"
        if _matches(question.id, self.method.sharp_questions):
            return "sharp"
        at_contact = question.time_scope == "instant" and question.subject != "scene"
        return "dense" if at_contact or _matches(question.id, self.method.dense_questions) else "whole"

    def around(self, clip: ClipInfo, family: Family, contact: float | None) -> MediaSpec:
        """The family's window, or the whole clip when no contact is known to lie within it.

        ``contact`` is the model's estimate, which the jolt replaces if the method says so.
        """
        whole = self.whole(clip)
        if self.method.contact == "jolt" and clip.jolt:
            contact = None if clip.jolt.weak else clip.jolt.time
        if family == "whole" or contact is None or not 0 <= contact <= clip.duration:
            return whole
        before = self.method.window_seconds * (1 if family == "dense" else 2)
        start, end = max(0.0, contact - before), min(clip.duration, contact + _AFTER_CONTACT)
        if end <= start:
            return whole
        zoom = 1
        if family == "dense":
            count = min(len(whole.times), math.ceil((end - start) * _DENSE_FPS))
        else:
            # A quarter of the frames at twice the side cost about what the whole clip does.
            count = min(len(whole.times), max(2, len(whole.times) // 4))
            zoom = 1 if self.profile.formula == "per-frame" else 2
        times = sample_times(f"frames-{count}", start, end, self.method.rate)
        return replace(self._fitting(clip).frames(times, zoom), window=family)

    def whole(self, clip: ClipInfo) -> MediaSpec:
        spec = self.span(clip, 0.0, clip.duration, "whole")
        if not self.method.send_file or clip.cameras:  # a server would read one stream, as it stands
            return spec
        usual = sample_times("full", 0.0, clip.duration, self.method.rate)
        rate = self.method.rate if spec.times == usual else round(len(spec.times) / clip.duration, 4)
        return replace(spec, file_fps=rate)

    def part(self, clip: ClipInfo, question: Question) -> MediaSpec:
        """The part of the clip that the question is about."""
        if clip.untimed:
            raise DoesNotFit(
                f"Question {question.id} is about a time in clip {clip.id}, which states no frame rate. "
                "Give it the camera's: ffmpeg -r RATE -i FILE clip.mp4"
            )
        start, end = question.start or 0.0, min(question.end or math.inf, clip.duration)
        if start >= end:
            raise DoesNotFit(
                f"Question {question.id} starts at {start:g} s, but clip {clip.id} lasts "
                f"{clip.duration:.1f} s. Give `start` and `end` in seconds from the clip's first frame."
            )
        spec = self.span(clip, start, end)
        # The frame on screen at the part's start began before it, and may show what came before.
        earliest = min(start + clip.duration / clip.frames, (start + end) / 2) if start else 0
        return replace(spec, times=tuple(dict.fromkeys(max(time, round(earliest, 6)) for time in spec.times)))

    def span(self, clip: ClipInfo, start: float, end: float, name: str = "") -> MediaSpec:
        name = name or f"{start:g}-{end:g}s"
        if (camera := self.method.camera) and len(clip.cameras) >= camera:  # it may not run throughout
            (own,) = clip.shown(camera)
            start, end = (
                max(start, round(own.start - clip.start, 6)),
                min(end, round(own.end - clip.start, 6)),
            )
            if start >= end:
                raise DoesNotFit(
                    f"Camera {camera} of clip {clip.id} is off in the part {name}. Leave out --camera."
                )
        if clip.jolt and parse_form(self.profile.video).before_jolt:
            time = min(max(start, round(clip.jolt.time - JOLT_LEAD, 6)), end)
            return self.frames(clip, [time], BEFORE_JOLT)
        return replace(self._fitting(clip).span(start, end), window=name)

    def frames(self, clip: ClipInfo, times: Sequence[float], name: str) -> MediaSpec:
        return replace(self._fitting(clip).frames(times), window=name)

    def fitted(self, clip: ClipInfo, times: Sequence[float]) -> MediaSpec:
        """Frames that a strategy chose, made smaller if the model has no room for them."""
        return replace(self._fitting(clip).shrunk(times), window="kept")

    def _fitting(self, clip: ClipInfo) -> Fitting:
        if fault := next((camera.fault for camera in clip.shown(self.method.camera) if camera.fault), None):
            raise UnreadableClip(fault)
        return Fitting(self.method, self.profile, clip)

    def chunks(self, clip: ClipInfo) -> list[tuple[float, float]]:
        """The spans that writers see. A last sliver of under a tenth of a chunk joins the one before."""
        length = self.method.chunk_seconds
        starts = [index * length for index in range(max(1, math.ceil(clip.duration / length - 0.1)))]
        return list(zip(starts, [*starts[1:], clip.duration], strict=True))


def _matches(question: str, patterns: str) -> bool:
    return any(fnmatchcase(question.lower(), pattern.strip().lower()) for pattern in patterns.split(","))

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
from ...contracts.media import ClipInfo, MediaSpec
from ...contracts.method import Method
from ...contracts.profile import Profile
from ...contracts.questions import Question
from ...serve.model.tokens import frame_size
from ...serve.video.sampling import sample_times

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
        """The family's window, or the whole clip when no contact is known to lie within it."""
        whole = self.whole(clip)
        if family == "whole" or contact is None or not 0 <= contact <= clip.duration:
            return whole
        before = self.method.window_seconds * (1 if family == "dense" else 2)
        start, end = max(0.0, contact - before), min(clip.duration, contact + _AFTER_CONTACT)
        if end <= start:
            return whole
        windows = self
        if family == "dense":
            count = min(len(whole.times), math.ceil((end - start) * _DENSE_FPS))
        else:
            # A quarter of the frames at twice the side cost about what the whole clip does.
            count = min(len(whole.times), max(2, len(whole.times) // 4))
            if self.profile.frame_side and self.profile.formula != "per-frame":
                windows = replace(self, profile=replace(self.profile, frame_side=2 * self.profile.frame_side))
        return windows.frames(clip, sample_times(f"frames-{count}", start, end, self.method.fps), family)

    def whole(self, clip: ClipInfo) -> MediaSpec:
        spec = self.span(clip, 0.0, clip.duration, "whole")
        return replace(spec, file_fps=self.method.fps) if self.method.send_file else spec

    def span(self, clip: ClipInfo, start: float, end: float, name: str) -> MediaSpec:
        return self.frames(clip, sample_times(self.profile.video, start, end, self.method.fps), name)

    def frames(self, clip: ClipInfo, times: Sequence[float], name: str) -> MediaSpec:
        width, height = frame_size(self.profile, len(times), clip.width, clip.height)
        return MediaSpec(
            clip=clip,
            times=tuple(times),
            width=width,
            height=height,
            burn_in=self.method.burn_in,
            window=name,
        )

    def chunks(self, clip: ClipInfo) -> list[tuple[float, float]]:
        """The spans that writers see. A last sliver of under a tenth of a chunk joins the one before."""
        length = self.method.chunk_seconds
        starts = [index * length for index in range(max(1, math.ceil(clip.duration / length - 0.1)))]
        return list(zip(starts, [*starts[1:], clip.duration], strict=True))


def _matches(question: str, patterns: str) -> bool:
    return any(fnmatchcase(question.lower(), pattern.strip().lower()) for pattern in patterns.split(","))

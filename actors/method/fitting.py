"""How many frames of a span to send, and how large, so that they stand for all of it and fit the model.

A profile's ``video`` suits a clip of some seconds. On a longer one, frames are added until no gap is over
``MAX_GAP``. If they then do not fit, the rate comes down to that gap first, and the size to ``LEAST_SIDE``
second. What the user chose is never changed: it fits, or it is refused.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...contracts.errors import DoesNotFit
from ...contracts.media import MAX_GAP, ClipInfo, MediaSpec
from ...contracts.method import Method
from ...contracts.profile import Profile
from ...serve.model.tokens import exact_size, frame_size, media_tokens, shrinks
from ...serve.video.layout import full_size
from ...serve.video.sampling import MAX_FRAMES, parse_form, sample_times

LEAST_SIDE = 448
"""Pixels, on the longer side. Below it a signal lamp or a lane marking is lost."""
_SHORT = 16.0
"""Seconds that go out whatever they cost in tokens, since the server's context may be longer than we know."""
_SLOWEST_RATE = 10
"""Frames a second, down to which the gap is kept in a stream that states no rate."""
_USUAL_CONTEXT = 32_768
_TEXT_TOKENS = 2048
"""Room for the system text, a scene table and a question."""


def is_as_given(method: Method, profile: Profile) -> bool:
    """Whether the frames' times stand, however long the clip."""
    has_rate = profile.video == "full" and method.fps is not None
    return profile.fixed_frames or has_rate or parse_form(profile.video).before_jolt


def needs_fitting(method: Method, profile: Profile, clip: ClipInfo) -> bool:
    """Whether the clip is long enough for its frames to depend on more than ``video``."""
    count = len(sample_times(profile.video, 0, clip.duration, method.rate))
    return clip.untimed or clip.duration > min(_SHORT, MAX_GAP * count)


@dataclass(frozen=True)
class Fitting:
    method: Method
    profile: Profile
    clip: ClipInfo

    def span(self, start: float, end: float) -> MediaSpec:
        """Raises ``DoesNotFit``."""
        method, profile = self.method, self.profile
        times = sample_times(profile.video, start, end, method.rate)
        if is_as_given(method, profile):
            return self.frames(times)
        # The times do not depend on --frame-side, so that size and rate can be changed apart.
        usual = Fitting(replace(method, frame_side=None), profile, self.clip)
        times = usual._times(times, start, end)
        return self.frames(times) if end - start <= _SHORT else self.shrunk(times)

    def shrunk(self, times: Sequence[float]) -> MediaSpec:
        """Those very frames, at a size that fits if any does. Raises ``DoesNotFit``."""
        spec = self.frames(times)
        if self._fits(spec):
            return spec
        if self.method.frame_side:
            raise self._too_large(spec)
        smaller = (
            self._at(side, times) for side in range(max(spec.width, spec.height), self._least_side, -32)
        )
        return next(filter(self._fits, smaller), self._at(self._least_side, times))

    def frames(self, times: Sequence[float], zoom: int = 1) -> MediaSpec:
        """At the size that the user chose, or else the profile's; ``zoom`` multiplies that."""
        profile, side = self.profile, self.method.frame_side
        if side is None:
            return self._at(profile.frame_side and profile.frame_side * zoom, times)
        spec = self._spec(times, exact_size(profile, side * zoom, *self._source_size))
        if shrinks(profile, len(times), spec.width, spec.height):
            if zoom == 1:
                raise self._too_large(spec)
            return self._at(side * zoom, times)
        return spec

    def _times(self, times: Sequence[float], start: float, end: float) -> Sequence[float]:
        """The profile's, or as near to them as the gap and the model allow."""

        def evenly(count: int) -> Sequence[float]:
            return sample_times(f"frames-{count}", start, end, self.method.rate)

        def fit(times: Sequence[float]) -> bool:
            spec = self.frames(times)
            return self._is_legible(spec) and (end - start <= _SHORT or self._fits(spec))

        # Frames come at whole multiples of their own interval, which must not carry a gap over the limit.
        interval = self.clip.duration / self.clip.frames
        gap = MAX_GAP * _SLOWEST_RATE * interval if self.clip.untimed else MAX_GAP
        fewest = math.ceil((end - start) / (math.floor(gap / interval + 1e-6) * interval or gap) - 1e-6)
        if end - start <= gap * len(times) and fit(times):
            return times
        if fewest <= MAX_FRAMES:
            counts = range(fewest + 1, len(times))
            times = evenly(fewest + bisect_left(counts, True, key=lambda count: not fit(evenly(count))))
            smallest = self._at(self._least_side, times)
            if fit(times) or (self._fits(smallest) and self._is_legible(smallest)):
                return times
        whole = end - start >= self.clip.duration
        less = "Cut the clip, use --strategy chunked" if whole else "Show less at once (--chunk-seconds)"
        raise DoesNotFit(
            f"Clip {self.clip.id} is too long for the model: {end - start:.0f} s takes {fewest:,} frames of "
            f"{self._least_side} pixels. {less}, or choose the frames yourself, as with --video frames-32."
        )

    @property
    def _source_size(self) -> tuple[int, int]:
        cameras = self.clip.shown(self.method.camera)
        if not cameras:
            count = len(self.clip.shown())
            raise DoesNotFit(
                f"Clip {self.clip.id} has no camera {self.method.camera}; it has {count}. Lower --camera."
            )
        return full_size(cameras)

    @property
    def _least_size(self) -> tuple[int, int]:
        return exact_size(
            self.profile, min(LEAST_SIDE, self.profile.frame_side or LEAST_SIDE), *self._source_size
        )

    @property
    def _least_side(self) -> int:
        return max(self._least_size)

    def _at(self, side: int | None, times: Sequence[float]) -> MediaSpec:
        profile = replace(self.profile, frame_side=side)
        return self._spec(times, frame_size(profile, len(times), *self._source_size))

    def _spec(self, times: Sequence[float], size: tuple[int, int]) -> MediaSpec:
        method = self.method
        return MediaSpec(
            clip=self.clip,
            times=tuple(times),
            width=size[0],
            height=size[1],
            burn_in=method.burn_in,
            camera=method.camera,
        )

    def _is_legible(self, spec: MediaSpec) -> bool:
        width, height = self._least_size
        return spec.width >= width and spec.height >= height

    def _fits(self, spec: MediaSpec) -> bool:
        profile = self.profile
        room = (profile.context or _USUAL_CONTEXT) - profile.max_tokens - _TEXT_TOKENS
        return media_tokens(profile, spec) <= min(room, profile.largest_item_tokens or room)

    def _too_large(self, spec: MediaSpec) -> DoesNotFit:
        return DoesNotFit(
            f"Clip {self.clip.id} does not fit at --frame-side {self.method.frame_side}: {len(spec.times):,} "
            f"frames of {spec.width}x{spec.height} are more than the model takes at that size. Lower "
            "--frame-side, or send fewer frames with --fps or --video."
        )

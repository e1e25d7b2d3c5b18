"""Which moments of a clip a video form asks for."""

import math
import re
from functools import lru_cache

from ...contracts.base import Value
from ...contracts.errors import SetupError
from ...contracts.media import BEFORE_JOLT

MAX_FRAMES = 768
"""The most frames in one request. A rate that would give more is lowered to give this many."""

_FORM = re.compile(r"full|frames-(?P<count>[0-9]{1,9})|frames-(?P<rate>[0-9]{1,9}(?:\.[0-9]{1,9})?)fps")


class FrameSampling(Value, frozen=True):
    """``frames-N`` has a count, ``frames-Xfps`` a rate, and ``full`` neither."""

    count: int | None = None
    rate: float | None = None
    before_jolt: bool = False
    """Its one frame is placed by the camera's jolt. ``sample_times``, which knows none, gives the middle."""

    @property
    def full(self) -> bool:
        return self.count is None and self.rate is None


@lru_cache(maxsize=64)
def parse_form(video: str) -> FrameSampling:
    """Read a ``--video`` value. Raises ``SetupError``."""
    if (name := video.strip().lower()) == BEFORE_JOLT:
        return FrameSampling(count=1, before_jolt=True)
    match = _FORM.fullmatch(name)
    if match is None:
        raise SetupError(
            f"{video!r} is not a video form; use full, a number of frames such as frames-8, "
            f"a rate such as frames-2fps, or {BEFORE_JOLT}."
        )
    form = FrameSampling(
        count=int(match["count"]) if match["count"] else None,
        rate=float(match["rate"]) if match["rate"] else None,
    )
    if form.count == 0 or form.rate == 0:
        raise SetupError(f"The video form {video!r} shows the model no frame; use a number above 0.")
    if (form.count or 0) > MAX_FRAMES:
        raise SetupError(f"The video form {video!r} asks for too many frames; use {MAX_FRAMES} at most.")
    return form


@lru_cache(maxsize=256, typed=True)  # a run's clips have few different lengths
def sample_times(video: str, start: float, end: float, fps: float) -> tuple[float, ...]:
    """The middle of each equal slice from ``start`` to ``end``; at least one. ``full`` samples at ``fps``."""
    form = parse_form(video)
    span = max(end - start, 0.0)
    if form.count is not None:
        count, step = form.count, span / form.count
    else:
        rate = form.rate or fps
        count, step = math.ceil(span * rate - 0.5), 1 / rate
        if not 1 <= count <= MAX_FRAMES:
            count = min(max(count, 1), MAX_FRAMES)
            step = span / count
    return tuple(dict.fromkeys(round(start + (index + 0.5) * step, 6) for index in range(count)))

"""The camera's jolt: the frame at which the picture's motion changes most, as it does in a collision.

Frames are read once, in order, and only the last few are held, so memory does not grow with the clip.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from ...contracts.media import ClipInfo, Jolt
from .damage import without_grey
from .frames import every_frame
from .identity import unchanged
from .source import open_source

WEAK_BELOW = 4.0
"""Pixels. ``python -m benchmarks.jolt`` shows how well this tells a contact from ordinary driving."""

_LONG_SIDE, _SHORT_SIDE = 160, 90
_LEAST_STEP = 1 / 16
"""Seconds between the frames compared. At a higher rate the same blow would move each frame less."""
_CUT = 1 / 3
"""Two frames that match less than this share of the pairs before and after them show different scenes."""

Thumbnail = tuple[float, NDArray[np.uint8]]
"""A time, and the frame in grey."""


class _Shift(NamedTuple):
    time: float
    """The later frame's."""
    pixels: tuple[float, float]
    match: float
    """From 0 for unrelated frames to 1 for a picture that only moved."""


def find_jolt(clip: ClipInfo, camera: int | None = None) -> Jolt:
    """Of that camera, or else the main one. Raises ``UnreadableClip``."""
    with unchanged(Path(clip.path), clip.sha256):
        return strongest(thumbnails(clip, camera), default=clip.duration / 2)


def thumbnails(clip: ClipInfo, camera: int | None = None) -> Iterator[Thumbnail]:
    """As stored, since turning or mirroring a picture changes the length of no shift."""
    scaler, size, last = VideoReformatter(), None, -math.inf
    with open_source(Path(clip.path), clip.shown(camera)[0].stream) as source:
        for file_time, frame in without_grey(source, every_frame(source, source.packets())):
            time = file_time - clip.start
            if frame is not None and time - last >= _LEAST_STEP:
                size = size or (_LONG_SIDE, _SHORT_SIDE)[:: 1 if frame.width >= frame.height else -1]
                small = scaler.reformat(frame, size[0], size[1], "gray", interpolation="AREA", threads=1)
                yield (last := time), np.asarray(small.to_ndarray(), np.uint8)


def strongest(frames: Iterable[Thumbnail], default: float) -> Jolt:
    """``default`` is the time to name if nothing moves."""
    time, strength = default, 0.0
    for before, after in pairwise(_without_cuts(_shifts(frames))):
        if before and after and (change := round(math.dist(before.pixels, after.pixels), 2)) > strength:
            time, strength = after.time, change
    return Jolt(time=round(time, 3), strength=strength, weak=strength < WEAK_BELOW)


def _without_cuts(shifts: Iterable[_Shift]) -> Iterator[_Shift | None]:
    """``None`` for the shift across a cut, as between joined recordings, which is noise."""
    for (before, shift), (_, after) in pairwise(pairwise(chain([None], shifts, [None]))):
        around = min(before.match, after.match) if before and after else 0
        yield shift if shift and shift.match > _CUT * around else None


def _shifts(frames: Iterable[Thumbnail]) -> Iterator[_Shift]:
    """By phase correlation, refined by the centroid of the peak's 3x3 pixels."""
    near = np.arange(-1, 2)
    spectra = ((time, _spectrum(grey), grey.shape) for time, grey in frames)
    for (_, earlier, _), (time, later, (height, width)) in pairwise(spectra):
        cross = later * earlier.conj()
        surface = np.fft.irfft2(cross / (np.abs(cross) + 1e-9), (height, width))
        row, column = divmod(int(surface.argmax()), width)
        peak = surface[np.ix_((row + near) % height, (column + near) % width)].clip(0)
        weights = peak / (peak.sum() or 1)  # a blank frame has no peak
        down = math.remainder(row, height) + float(weights.sum(1) @ near)
        right = math.remainder(column, width) + float(weights.sum(0) @ near)
        yield _Shift(time, (right, down), float(peak.max()))


def _spectrum(grey: NDArray[np.uint8]) -> NDArray[np.complex128]:
    """Faded toward the edges, which would otherwise match each other whatever the picture does."""
    height, width = grey.shape
    return np.fft.rfft2((grey - grey.mean()) * np.outer(np.hanning(height), np.hanning(width)))

"""What is said of a damaged clip, and the frames that damage has made no picture."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from av.video.frame import VideoFrame

from ...contracts.errors import UnreadableClip
from .source import Source

_GREYER = 0.2
"""The share of a frame that must have turned grey for it to be no picture."""


def cut_off(path: Path, seconds: float) -> UnreadableClip:
    return UnreadableClip(
        f"{path} is cut off after {seconds:.1f} s; copy or download it again. To use what is left, "
        f"make a clip of it: ffmpeg -i FILE -t {seconds:.1f} part.mp4"
    )


def damaged(path: Path, start: float, end: float) -> UnreadableClip:
    part = f"-t {start:.1f}" if start >= 1 else f"-ss {end:.1f}"
    return UnreadableClip(
        f"{path} is damaged: nothing from {start:.1f} to {end:.1f} s can be decoded; copy it again. To use "
        f"what is left, make a clip of it: ffmpeg -i FILE {part} part.mp4"
    )


def without_grey(
    source: Source, frames: Iterable[tuple[float, VideoFrame]]
) -> Iterator[tuple[float, VideoFrame | None]]:
    """``None`` for each frame that damage has turned grey, which is what a decoder paints for lost data."""
    good: VideoFrame | None = None
    for time, frame in frames:
        if source.is_damaged and grey_share(frame) > (grey_share(good) if good else 0) + _GREYER:
            yield time, None
        else:
            good = good if source.is_damaged else frame
            yield time, frame


def grey_share(frame: VideoFrame) -> float:
    pixels = frame.reformat(48, 48, "rgb24", interpolation="POINT", threads=1).to_ndarray().astype(int)
    return float((abs(pixels - 129) <= 8).all(-1).mean())

"""Clips as a browser can play them, on the same clock as the records."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.error import FFmpegError
from av.video.frame import VideoFrame

from ...contracts.errors import StorageError, UnreadableClip
from ...contracts.media import ClipInfo
from .frames import every_frame
from .pictures import Painter
from .source import open_source

_LONGEST_SIDE = 960
_TICK = Fraction(1, 1000)


def is_playable(clip: ClipInfo) -> bool:
    """Whether the file is 8-bit H.264 in MP4 with one video stream that starts at 0."""
    path = Path(clip.path)
    try:
        with open_source(path) as source:
            return (
                path.suffix.lower() in (".mp4", ".m4v")
                and "mp4" in source.container.format.name
                and source.codec.name == "h264"
                and source.codec.pix_fmt in ("yuv420p", "yuvj420p")
                and len(source.container.streams.video) == 1
                and abs(clip.start) < 0.001
            )
    except UnreadableClip:
        return False


def playable_copy(clip: ClipInfo, target: Path) -> None:
    """Write a silent, upright H.264 MP4 of 960 pixels at most, whole or not at all.

    Raises ``UnreadableClip`` or ``StorageError``.
    """
    part = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with av.open(f"file:{part}", "w", format="mp4", options={"movflags": "faststart"}) as output:
            _transcode(clip, output)
        part.replace(target)
    except (FFmpegError, OSError) as error:
        raise StorageError(
            f"{target} cannot be written ({error.strerror}); free some space or choose another folder."
        ) from error
    finally:
        with suppress(OSError):
            part.unlink()


def _transcode(clip: ClipInfo, output: Any) -> None:
    scale = min(_LONGEST_SIDE / max(clip.width, clip.height), 1)
    width, height = (max(round(side * scale / 2) * 2, 2) for side in (clip.width, clip.height))
    rate = max(Fraction(clip.frames / clip.duration).limit_denominator(1001), Fraction(1))
    stream = output.add_stream("libx264", rate, {"preset": "veryfast", "crf": "26"})
    stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
    stream.codec_context.time_base = _TICK
    stream.codec_context.colorspace = 5  # BT.601, which the conversion from RGB uses
    last = -1
    for time, frame in _upright_frames(clip, Painter(width, height)):
        if (pts := round(time / _TICK)) > last:
            frame.pts, frame.time_base, last = pts, _TICK, pts
            output.mux(stream.encode(frame))
    output.mux(stream.encode())


def _upright_frames(clip: ClipInfo, painter: Painter) -> Iterator[tuple[float, VideoFrame]]:
    """A generator, so that a failure to write the copy is not blamed on the clip."""
    with open_source(Path(clip.path)) as source:
        for time, frame in every_frame(source, source.packets()):
            yield time - clip.start, cast("Any", VideoFrame).from_image(painter.image(frame))

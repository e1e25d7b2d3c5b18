"""Clips as a browser can play them: H.264 in MP4, on the same clock as the records, with pictures only.

Each file is built from nothing, so no sound, tag or other track of the clip's file can come along.
Both ways raise ``UnreadableClip`` for the clip, and ``OSError`` for the file that they write.
"""

import heapq
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, cast

import av
from av.codec.context import Flags
from av.video.frame import VideoFrame
from PIL import Image
from PIL.Image import Transpose

from ...contracts.media import Camera, ClipInfo
from . import h264
from .frames import every_frame
from .layout import full_size, tiles
from .pictures import Painter, side_by_side
from .source import Packet, open_source, orientation

_LONGEST_SIDE = 960
_KEPT_WAITING = 0.2
"""Seconds."""
_TICK = Fraction(1, 1000)
_DEGREES = {None: 0, Transpose.ROTATE_90: 90, Transpose.ROTATE_180: 180, Transpose.ROTATE_270: 270}
"""The turns that every browser makes. Not all of them mirror."""
_COLOUR = ("color_range", "color_primaries", "color_trc", "colorspace")


def copy_stream(clip: ClipInfo, target: IO[bytes]) -> bool:
    """Write the clip's pictures as they are encoded. False, with nothing written, if they need converting."""
    with open_source(Path(clip.path)) as source:
        timing = None if clip.cameras else h264.timing_if_playable(source, clip)
        tick = source.stream.time_base
    if timing is None or tick is None:
        return False
    with open_source(Path(clip.path)) as source:
        _, first = next(every_frame(source, source.packets()), (0, None))
        colour = {name: getattr(source.codec, name) for name in _COLOUR}
    if first is None or (degrees := _DEGREES.get(orientation(first))) is None:
        return False
    with _new_video(target, clip, first.width, first.height, tick) as stream:
        for name, value in colour.items():
            setattr(stream.codec_context, name, value)
        if degrees:
            stream.set_display_rotation(degrees)
        ends = [*timing.decoded[1:], timing.decoded[0] + timing.end]
        for data, shown, decoded, end in zip(
            _encoded(clip), timing.shown, timing.decoded, ends, strict=False
        ):
            packet = h264.pictures_only(data, tick, shown, decoded)
            packet.duration = end - decoded
            _write(stream, packet)
    return True


def convert(clip: ClipInfo, target: IO[bytes]) -> None:
    """Write the clip's cameras upright and encoded anew, 960 pixels wide or high at most."""
    size = full_size(clip.shown())
    width, height = (max(round(side * min(_LONGEST_SIDE / max(size), 1) / 2) * 2, 2) for side in size)
    with _new_video(target, clip, width, height, _TICK) as stream:
        stream.codec_context.colorspace = 5  # BT.601, which the conversion from RGB uses

        def encode(frame: VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                _write(stream, h264.pictures_only(bytes(packet), _TICK, packet.pts, packet.dts))

        last = -1
        for time, frame in _upright_frames(clip, width, height):
            if (pts := round(time / _TICK)) > last:
                frame.pts, frame.time_base, last = pts, _TICK, pts
                encode(frame)
        encode(None)


@lru_cache(maxsize=16)
def frame_times(clip: ClipInfo) -> tuple[float, ...]:
    """When each frame of the video begins, known without making it."""
    cameras = [(number, camera) for number, camera in enumerate(clip.shown()) if not camera.fault]
    moments = {(time, -number) for number, camera in cameras for time in _times_of(clip, camera)}
    times: list[float] = []
    for time, number in sorted(moments):
        if _makes_a_frame(-number, time - (times[-1] if times else 0)):
            times.append(time)
    return tuple(round(max(time, 0), 4) for time in times)


def _times_of(clip: ClipInfo, camera: Camera) -> list[float]:
    with open_source(Path(clip.path), camera.stream) as source:
        times = [packet.pts * source.tick for packet in source.packets() if not packet.is_discard]
    return [time - clip.start for time in times if time > max(camera.start, clip.start) - 0.0005]


def _makes_a_frame(camera: int, waited: float) -> bool:
    """The first camera sets the pace, while it runs."""
    return camera == 0 or waited > _KEPT_WAITING


@contextmanager
def _new_video(target: IO[bytes], clip: ClipInfo, width: int, height: int, tick: Fraction) -> Generator[Any]:
    """The one stream of a new file. It takes packets from its own encoder, or from elsewhere."""
    rate = max(Fraction(clip.frames / clip.duration).limit_denominator(1001), Fraction(1))
    # "bitexact" leaves out the tag that names the library.
    with av.open(target, "w", format="mp4", container_options={"fflags": "bitexact"}) as output:
        stream = cast("Any", output).add_stream("libx264", rate, {"preset": "veryfast", "crf": "26"})
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        stream.codec_context.time_base = tick
        # The file's header then takes its settings from the first packet, and not from the encoder.
        stream.codec_context.flags &= ~Flags.global_header
        yield stream


def _write(stream: Any, packet: Packet) -> None:
    packet.stream = stream
    stream.container.mux(packet)


# These two are generators, so that a failure to write is not blamed on the clip.
def _encoded(clip: ClipInfo) -> Iterator[bytes]:
    with open_source(Path(clip.path)) as source:
        yield from map(bytes, h264.packets(source))


def _upright_frames(clip: ClipInfo, width: int, height: int) -> Iterator[tuple[float, VideoFrame]]:
    """Laid out as the model saw them, so that its boxes fall in the right places."""
    cameras = clip.shown()
    sizes = [tile[2:] for tile in tiles(cameras, width, height)]
    latest, last = [Image.new("RGB", size) for size in sizes], 0.0

    def pictures(number: int, camera: Camera) -> Iterator[tuple[float, int, Image.Image]]:
        painter = Painter(*sizes[number])
        with open_source(Path(clip.path), camera.stream) as source:
            for time, frame in every_frame(source, source.packets()):
                yield time - clip.start, -number, painter.image(frame)

    streams = (pictures(number, camera) for number, camera in enumerate(cameras) if not camera.fault)
    for time, number, picture in heapq.merge(*streams, key=lambda each: each[:2]):
        latest[-number] = picture
        if _makes_a_frame(-number, time - last):
            shown = [
                p if c.runs_at(clip.start + time) else Image.new("RGB", p.size)
                for c, p in zip(cameras, latest, strict=True)
            ]
            image = picture if len(cameras) == 1 else side_by_side(cameras, shown, width, height)
            yield time, cast("Any", VideoFrame).from_image(image)
            last = time

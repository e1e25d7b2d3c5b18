"""Frames as pictures: scaled, upright and encoded; and pictures for probes."""

import io
from collections.abc import Sequence

from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageDraw, ImageFont

from ...contracts.base import digest
from ...contracts.media import JPEG_QUALITY, Camera, ClipInfo, Media, MediaSpec
from .layout import tiles
from .source import SIDEWAYS, orientation


def is_hdr(frame: VideoFrame) -> bool:
    return frame.color_trc in (16, 18)  # PQ and HLG, by their numbers in H.273


class Painter:
    """Brings one clip's frames to one size, as displayed."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._scaler = VideoReformatter()  # its filter tables are built once

    def image(self, frame: VideoFrame) -> Image.Image:
        turn = orientation(frame)
        width, height = self._size[::-1] if turn in SIDEWAYS else self._size
        # Scaling to four bytes a pixel takes half the time of scaling to three.
        form = "rgb48le" if is_hdr(frame) else "rgb0"
        scaled = self._scaler.reformat(frame, width, height, form, interpolation="BICUBIC", threads=1)
        if is_hdr(frame):
            from .colour import tone_mapped  # it needs numpy

            image = tone_mapped(scaled, frame)
        else:
            plane = scaled.planes[0]
            image = Image.frombytes("RGB", (width, height), memoryview(plane), "raw", "RGBX", plane.line_size)  # pyright: ignore[reportArgumentType]
        return image if turn is None else image.transpose(turn)


def to_jpeg(image: Image.Image, burnt_time: float | None = None) -> bytes:
    if burnt_time is not None:
        draw_label(image, f"t={burnt_time:.2f}s", top=True)
    return _encode(image)


def side_by_side(
    cameras: Sequence[Camera], pictures: Sequence[Image.Image], width: int, height: int
) -> Image.Image:
    """One frame of the cameras' pictures, each of its tile's size, and labelled."""
    frame = Image.new("RGB", (width, height))
    for number, (tile, picture) in enumerate(zip(tiles(cameras, width, height), pictures, strict=True), 1):
        draw_label(picture, f"Camera {number}", top=False)
        frame.paste(picture, tile[:2])
    return frame


def probe_media() -> Media:
    """Two tiny frames of no clip, to show that a server takes media."""
    side, times = 64, (0.0, 0.5)
    jpegs = tuple(_encode(Image.new("RGB", (side, side), colour)) for colour in ("red", "blue"))
    clip = ClipInfo(
        id="probe",
        path="",
        sha256=digest("probe"),
        size=0,
        start=0,
        duration=1,
        frames=2,
        width=side,
        height=side,
    )
    return Media(spec=MediaSpec(clip=clip, times=times, width=side, height=side), times=times, jpegs=jpegs)


def draw_label(image: Image.Image, text: str, *, top: bool) -> None:
    font = ImageFont.load_default(max(min(image.size) // 14, 11))
    draw = ImageDraw.Draw(image)
    _, _, right, bottom = draw.textbbox((3, 2), text, font)
    y = 0 if top else image.height - bottom - 3
    draw.rectangle((0, y, right + 3, y + bottom + 3), "black")
    draw.text((3, y + 2), text, "white", font)  # pyright: ignore[reportUnknownMemberType]


def _encode(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()

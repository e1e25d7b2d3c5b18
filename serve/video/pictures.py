"""Frames as pictures: scaled, upright and encoded; and pictures for probes and people."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter
from msgspec.structs import replace
from PIL import Image, ImageDraw, ImageFont

from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.media import JPEG_QUALITY, Camera, ClipInfo, Media, MediaSpec
from .colour import is_hdr, tone_mapped
from .layout import tiles
from .source import SIDEWAYS, orientation

_SHEET_WIDTH = 1600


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
            image = tone_mapped(scaled, frame)
        else:
            plane = scaled.planes[0]
            image = Image.frombytes("RGB", (width, height), memoryview(plane), "raw", "RGBX", plane.line_size)  # pyright: ignore[reportArgumentType]
        return image if turn is None else image.transpose(turn)


def to_jpeg(image: Image.Image, burnt_time: float | None = None) -> bytes:
    if burnt_time is not None:
        _label(image, f"t={burnt_time:.2f}s", top=True)
    return _encode(image)


def side_by_side(
    cameras: Sequence[Camera], pictures: Sequence[Image.Image], width: int, height: int
) -> Image.Image:
    """One frame of the cameras' pictures, each of its tile's size, and labelled."""
    frame = Image.new("RGB", (width, height))
    for number, (tile, picture) in enumerate(zip(tiles(cameras, width, height), pictures, strict=True), 1):
        _label(picture, f"Camera {number}", top=False)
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


def contact_sheet(media: Media, path: Path) -> None:
    """Write the frames in a grid, each with its true time, in the format that ``path``'s suffix names."""
    if not media.jpegs:
        from .frames import decode  # which imports this module

        media = decode(replace(media.spec, file_fps=None))
    columns = math.ceil(math.sqrt(len(media.jpegs)))
    width = min(media.spec.width, _SHEET_WIDTH // columns)
    height = max(round(media.spec.height * width / media.spec.width), 1)
    rows, gap = math.ceil(len(media.jpegs) / columns), 4
    sheet = Image.new("RGB", (columns * (width + gap) + gap, rows * (height + gap) + gap), "white")
    for index, (time, jpeg) in enumerate(zip(media.times, media.jpegs, strict=True)):
        tile = Image.open(io.BytesIO(jpeg)).resize((width, height))  # pyright: ignore[reportUnknownMemberType]
        _label(tile, f"{time:.2f} s", top=False)
        row, column = divmod(index, columns)
        sheet.paste(tile, (gap + column * (width + gap), gap + row * (height + gap)))
    try:
        sheet.save(path)
    except (OSError, ValueError) as error:
        raise SetupError(
            f"The contact sheet cannot be written to {path} ({error}); name a .png or .jpg file in a "
            "folder that you can write to."
        ) from error


def _label(image: Image.Image, text: str, *, top: bool) -> None:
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

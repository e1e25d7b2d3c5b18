"""The frames of one call on one picture, for people."""

import io
import math
from pathlib import Path

from msgspec.structs import replace
from PIL import Image

from ...contracts.errors import SetupError
from ...contracts.media import Media
from .frames import decode
from .pictures import draw_label

_SHEET_WIDTH = 1600


def contact_sheet(media: Media, path: Path) -> None:
    """Write the frames in a grid, each with its true time, in the format that ``path``'s suffix names."""
    if not media.jpegs:
        media = decode(replace(media.spec, file_fps=None))
    columns = math.ceil(math.sqrt(len(media.jpegs)))
    width = min(media.spec.width, _SHEET_WIDTH // columns)
    height = max(round(media.spec.height * width / media.spec.width), 1)
    rows, gap = math.ceil(len(media.jpegs) / columns), 4
    sheet = Image.new("RGB", (columns * (width + gap) + gap, rows * (height + gap) + gap), "white")
    for index, (time, jpeg) in enumerate(zip(media.times, media.jpegs, strict=True)):
        tile = Image.open(io.BytesIO(jpeg)).resize((width, height))  # pyright: ignore[reportUnknownMemberType]
        draw_label(tile, f"{time:.2f} s", top=False)
        row, column = divmod(index, columns)
        sheet.paste(tile, (gap + column * (width + gap), gap + row * (height + gap)))
    try:
        sheet.save(path)
    except (OSError, ValueError) as error:
        raise SetupError(
            f"The contact sheet cannot be written to {path} ({error}); name a .png or .jpg file in a "
            "folder that you can write to."
        ) from error

"""Media, requests and a ready client, for tests of the model client."""

import io
import random
from contextlib import asynccontextmanager

from PIL import Image

from cliphive.contracts.hosts import Endpoint
from cliphive.contracts.media import ClipInfo, Media, MediaSpec
from cliphive.contracts.model import Delivery, Request
from cliphive.contracts.profile import Profile
from cliphive.serve.model import open_model

SCHEMA = {
    "type": "object",
    "properties": {"value": {"enum": ["rain", "snow"]}},
    "required": ["value"],
    "additionalProperties": False,
}


def spec_of(times, width=64, height=64, *, path="clip.mp4", size=1, file_fps=None):
    clip = ClipInfo(
        id="clip",
        path=str(path),
        sha256="ab" * 32,
        size=size,
        start=0,
        duration=10,
        frames=300,
        width=width,
        height=height,
    )
    return MediaSpec(clip=clip, times=tuple(times), width=width, height=height, file_fps=file_fps)


def frames(times=(0.25, 1.5), width=64, height=64, *, seed=0):
    """Smooth random pictures, which compress about as footage does."""
    pixels = random.Random(seed)
    small = (max(1, width // 8), max(1, height // 8))
    jpegs = []
    for _ in times:
        picture = Image.frombytes("RGB", small, pixels.randbytes(small[0] * small[1] * 3))
        picture.resize((width, height)).save(jpeg := io.BytesIO(), "JPEG")
        jpegs.append(jpeg.getvalue())
    return Media(spec=spec_of(times, width, height), times=tuple(times), jpegs=tuple(jpegs))


def whole_file(path, fps=4.0):
    return Media(spec=spec_of((), path=path, size=path.stat().st_size, file_fps=fps))


def ask(text="Rain or snow?", **fields):
    return Request(**{"purpose": "predicate", "text": text, "max_tokens": 16, "temperature": 0.0} | fields)


@asynccontextmanager
async def connect(url, profile=None, delivery=None, **endpoint):
    async with open_model(Endpoint(base_url=url, **endpoint), delivery or Delivery()) as model:
        model.use((await model.describe()).models[0], profile or Profile())
        yield model

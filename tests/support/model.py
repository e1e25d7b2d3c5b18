"""Media, requests and a ready client, for tests of the model client."""

import io
import random
from contextlib import asynccontextmanager
from functools import partial

import anyio
from msgspec.structs import replace
from PIL import Image

from cliphive.contracts.errors import CallError
from cliphive.contracts.hosts import Endpoint
from cliphive.contracts.media import ClipInfo, Media, MediaSpec
from cliphive.contracts.model import Delivery, Request
from cliphive.contracts.profile import Profile
from cliphive.serve.model import open_model
from cliphive.serve.model.profiles import choose_profile, load_profiles
from cliphive.serve.video.identity import file_hash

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
    spec = spec_of((), path=path, size=path.stat().st_size, file_fps=fps)
    return Media(spec=replace(spec, clip=replace(spec.clip, sha256=file_hash(path))))


def ask(text="Rain or snow?", **fields):
    return Request(**{"purpose": "predicate", "text": text, "max_tokens": 16, "temperature": 0.0} | fields)


@asynccontextmanager
async def connect(url, profile=None, delivery=None, **endpoint):
    async with open_model(Endpoint(base_url=url, **endpoint), delivery or Delivery()) as model:
        await model.describe()
        yield with_profile(model, profile or Profile())


@asynccontextmanager
async def serving(host):
    try:
        await host.prepare()
        yield await host.start()
    finally:
        with anyio.CancelScope(shield=True):
            await host.stop()


async def described(model):
    while True:
        try:
            return await model.describe()
        except CallError:
            await anyio.sleep(0.5)


def with_profile(model, profile):
    """The client, with the profile filled in for every request."""
    model.attach = partial(model.attach, profile=profile)
    model.complete = partial(model.complete, profile=profile)
    return model


def find_profile(model, name=None):
    return choose_profile(load_profiles(model, name), model)

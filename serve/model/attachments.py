"""Media as message parts, encoded once for all the calls that show it.

vLLM decodes every video that a request carries, cached or not, so a clip is uploaded once and then
named by ``uuid``. Before 0.30 a video cannot be named without data, but the data is never looked at
on a cache hit, so a stand-in of a few hundred bytes does as well. The stand-in is a frame too thin for
Qwen3-VL's processor: on a miss it is refused, and can never be taken for the clip.
"""

import base64
import hashlib
import io
import re
import secrets
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import anyio
import msgspec

from ...contracts.media import Media
from ...contracts.model import ServerInfo
from ...contracts.profile import Profile
from .probes import release
from .tokens import goes_as_list

_TICKS = 1000
"""vLLM times a listed frame as index / fps, so indices in milliseconds give any true timing."""


@dataclass(frozen=True)
class MediaParts:
    """One way to put the media in a request."""

    parts: bytes = b""
    """JSON objects, each followed by a comma."""
    fields: dict[str, Any] = field(default_factory=dict[str, Any])
    """What else the request needs for it."""

    def misnamed(self) -> "MediaParts":
        """The same, under names that no server has seen."""
        parts = re.sub(rb'(?<="uuid":")\w+', lambda _: secrets.token_hex(16).encode(), self.parts)
        return MediaParts(parts, self.fields)


@dataclass
class Uploads:
    """What one server has had of some media."""

    accepted: int = 0
    """How often it has accepted the data."""
    lost: int = 0
    """The value of ``accepted`` when it last turned out not to have it."""
    under_way: anyio.Event | None = None


@dataclass
class EncodedMedia:
    full: MediaParts
    texts: tuple[str | None, ...] = ()
    """The parts as ``Message`` records them."""
    named: MediaParts | None = None
    """A small form that works while the server has the media."""
    session: str = ""
    """The clip's hash, by which a router can keep its calls on one server."""
    uploads: dict[str, Uploads] = field(default_factory=dict[str, Uploads])
    """By the server's address, since a clip moves when its server is lost."""


def encode_frames(media: Media, profile: Profile, server: ServerInfo) -> EncodedMedia:
    """``profile`` is as served. This blocks for some milliseconds a megabyte."""
    once = profile.upload_once and server.kind == "vllm"
    if goes_as_list(profile, len(media.jpegs)):
        ticks = [max(0, round(time * _TICKS)) for time in media.times]
        # Without num_frames, vLLM silently keeps the first 32.
        timing = {
            "num_frames": -1,
            "fps": _TICKS,
            "frames_indices": ticks,
            "total_num_frames": max(max(ticks) + 1, len(ticks)),
        }
        url = b"data:video/jpeg;base64," + b",".join(map(base64.b64encode, media.jpegs))
        return _video(url, {"media_io_kwargs": {"video": timing}}, profile, server)
    full: list[bytes] = []
    named: list[bytes] = []
    texts: list[str | None] = []
    for time, jpeg in zip(media.times, media.jpegs, strict=True):
        label = f"[{time:.2f} s]"
        uuid = _uuid(jpeg) if once else None
        full += (
            text_part(label),
            b",",
            _part("image_url", b"data:image/jpeg;base64," + base64.b64encode(jpeg), uuid),
        )
        named += text_part(label), b",", _part("image_url", b"", uuid)
        texts += label, None
    return EncodedMedia(
        MediaParts(b"".join(full)), tuple(texts), MediaParts(b"".join(named)) if once else None
    )


def encode_file(media: Media, url: bytes, profile: Profile, server: ServerInfo) -> EncodedMedia:
    """A whole file for the server to sample. Only vLLM can be told the rate."""
    fields: dict[str, Any] = {}
    if server.kind == "vllm":
        # A request that gives only one of these two erases the server's setting of the other.
        fields["media_io_kwargs"] = {"video": {"fps": media.spec.file_fps, "num_frames": -1}}
        if profile.formula == "qwen3-vl":  # else a file whose every frame is kept is sampled again, at 2 fps
            fields["mm_processor_kwargs"] = {"do_sample_frames": False}
    return _video(url, fields, profile, server, content=media.spec.clip.sha256.encode())


def text_part(text: str) -> bytes:
    return msgspec.json.encode({"type": "text", "text": text})


def _video(
    url: bytes, fields: dict[str, Any], profile: Profile, server: ServerInfo, content: bytes | None = None
) -> EncodedMedia:
    if not (profile.upload_once and server.kind == "vllm"):
        return EncodedMedia(MediaParts(_part("video_url", url, None), fields), (None,))
    # Before 0.30 the server's cache key leaves the timing out, so the name must hold it.
    uuid = _uuid(content or url, msgspec.json.encode(fields))
    named = None
    if release(server) >= (0, 30):
        named = MediaParts(_part("video_url", b"", uuid), fields)
    elif server.version and profile.formula == "qwen3-vl":
        same_key = {name: value for name, value in fields.items() if name != "media_io_kwargs"}
        named = MediaParts(_part("video_url", _stand_in(), uuid), same_key)
    return EncodedMedia(MediaParts(_part("video_url", url, uuid), fields), (None,), named)


def _part(kind: str, url: bytes, uuid: str | None) -> bytes:
    """``url`` needs no escaping: it is base64, or percent-encoded."""
    name = f',"uuid":"{uuid}"' if uuid else ""
    return b"".join((f'{{"type":"{kind}","{kind}":{{"url":"'.encode(), url, f'"}}{name}}},'.encode()))


def _uuid(content: bytes, settings: bytes = b"") -> str:
    return hashlib.sha256(hashlib.sha256(content).digest() + settings).hexdigest()[:32]


@cache
def _stand_in() -> bytes:
    from PIL import Image

    jpeg = io.BytesIO()
    Image.new("L", (1024, 4)).save(jpeg, "JPEG")  # Qwen3-VL takes no side over 200 times the other
    return b"data:video/jpeg;base64," + base64.b64encode(jpeg.getvalue())

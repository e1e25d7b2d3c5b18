"""Damage that no decoder reports, found by changing a packet and decoding it again.

A sound packet's picture depends on the bytes in it, and on none after it.
"""

import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import av
from av.error import FFmpegError

from .clock import Packet

MAX_PIXELS = 8192 * 8192
PADDING = b"\0\xff"
_JUNK = b"\x55\xa7\x3c" * 16


class _Outcome(NamedTuple):
    pictures: list[int]
    failed: bool


def holds_junk(packets: Sequence[Packet], start: int, size: int) -> bool:
    """Whether the last packet is broken, or these bytes of it add nothing to its picture."""
    data = bytes(packets[-1])
    # No JPEG holds these markers. Other markers in noise make its decoder skip to a later, sound frame.
    if packets[-1].stream.codec_context.name == "mjpeg" and re.search(
        rb"\xff[\x02-\xbf]", data[start:][:size]
    ):
        return True
    outcome = _decode(packets, data)
    return outcome.failed or outcome == _decode(packets, data[:start] + data[start + size :])


def is_unfinished(packets: Sequence[Packet]) -> bool:
    """Whether the last packet stops before its picture does."""
    data = bytes(packets[-1])
    outcome, end = _decode(packets, data, "explode"), len(data.rstrip(PADDING))
    if outcome.failed:  # unless it was only the padding that failed
        return _decode(packets, data[:end], "explode").failed
    # These two decoders read past the end without a word.
    silent = packets[-1].stream.codec_context.name in ("hevc", "mjpeg")
    return silent and outcome != _decode(packets, data[: end + 2] + _JUNK, "explode")


def is_garbled(keyframe: Packet) -> bool:
    """VP8 and VP9 decode any bytes, but after damage they come to a stop short of the end, or beyond it."""
    data, codec = bytes(keyframe), keyframe.stream.codec_context.name
    end = len(data.rstrip(PADDING))
    if end <= 2 * len(_JUNK) or (codec == "vp9" and data[-1] >> 5 == 6):  # an index of several frames
        return False
    outcome = _decode([keyframe], data)
    stops_short = outcome == _decode([keyframe], data[: end - len(_JUNK)] + _JUNK + data[end:])
    return stops_short or outcome != _decode([keyframe], data + bytes(8) + _JUNK)


def _decode(packets: Sequence[Packet], data: bytes, strictness: str = "0") -> _Outcome:
    """With ``data`` in place of the last packet, and a decoder of its own."""
    own, last = packets[-1].stream.codec_context, len(packets) - 1
    codec = cast("Any", av.CodecContext.create(own.name, "r"))
    codec.extradata, codec.thread_count = own.extradata, 1
    codec.options = {"max_pixels": str(MAX_PIXELS), "err_detect": strictness}
    pictures, failures = list[int](), set[int]()
    for number, each in enumerate([*map(bytes, packets[:-1]), data, None]):
        packet: Packet = None
        if each is not None:  # a packet that is made by size ends in the zeros that decoders read ahead into
            packet = cast("Any", av.Packet(len(each)))
            packet.update(each)
            packet.pts = number
        try:
            for frame in codec.decode(packet):
                if frame.is_corrupt:
                    failures.add(frame.pts)
                if number >= last:
                    pictures.append(zlib.crc32(frame.to_ndarray(format="rgb24").tobytes()))
        except FFmpegError:
            failures.add(min(number, last))
    # What other packets have too is the camera's way of writing, and no damage.
    return _Outcome(pictures, failures == {last})

"""Measuring a clip from its packets, since headers misstate durations and frame counts."""

import heapq
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import fmean, median_low

from av.video.frame import VideoFrame
from msgspec.structs import replace
from PIL.Image import Image
from PIL.ImageChops import difference
from PIL.ImageStat import Stat

from ...contracts.errors import UnreadableClip
from ...contracts.media import MAX_GAP, OUT_OF_STEP, Camera, ClipInfo
from .clock import Packet
from .damage import cut_off, damaged
from .frames import frames_at
from .identity import file_hash, unchanged
from .pictures import Painter, is_hdr
from .source import SIDEWAYS, Source, is_blank, open_source, orientation
from .survey import Survey
from .trial import PADDING, holds_junk, is_unfinished

_PATIENCE = 2000
"""Packets that may give no picture before the clip counts as undecodable."""
_BARE = ("h264", "hevc", "mjpeg")
_UNFRAMED = (*_BARE, "m4v", "mpegvideo", "gif", "mpeg", "mpegts")
"""These state no frame's size: a packet is whatever lies before the next one, or before the end."""


def probe(path: Path, clip_id: str) -> ClipInfo:
    """Measure the visible span of each camera, and prove that a frame decodes. Raises ``UnreadableClip``."""
    with open_source(path) as source, unchanged(path, sha256 := file_hash(path)):
        size, first = path.stat().st_size, _measure(source, path, survey := Survey())
        others = [index for index in source.other_cameras if index in survey.streams]
    streams = [first]
    for index in others:
        try:
            with open_source(path, index) as source:
                stream = _measure(source, path, Survey())
        except UnreadableClip as error:
            fault = f"In camera {len(streams) + 1}: {error}. To show the main camera alone, give --camera 1."
            streams.append(_Stream(replace(first.camera, stream=index, fault=fault), 0, 0))
            continue
        is_still = stream.frames == 1 < first.frames
        if not is_still and not any(_is_copy(path, stream, other) for other in streams):
            streams.append(stream)
    # Cameras never start and stop at quite the same moment. Only a real difference moves the clip's ends.
    cameras = [each.camera for each in streams]
    start = min(camera.start for camera in cameras)
    start = start if start < first.camera.start - OUT_OF_STEP else first.camera.start
    end = max(each.camera.start + each.duration for each in streams)
    end = (
        end
        if end > first.camera.start + first.duration + OUT_OF_STEP
        else first.camera.start + first.duration
    )
    return ClipInfo(
        id=clip_id,
        path=str(path.absolute()),
        sha256=sha256,
        size=size,
        start=start,
        duration=round(end - start, 6),
        frames=first.frames,
        width=first.camera.width,
        height=first.camera.height,
        cameras=() if len(streams) == 1 and first.camera.is_plain else tuple(cameras),
    )


def is_video(path: Path) -> bool:
    """Whether a file of any name holds moving pictures."""
    try:
        with open_source(path, quick=True) as source:
            packets = chain(islice(source.packets(), 300), [None])
            return len(list(islice((frame for each in packets for frame in source.decode(each)), 2))) == 2
    except UnreadableClip:
        return False


@dataclass(frozen=True)
class _Stream:
    camera: Camera
    duration: float
    frames: int


def _measure(source: Source, path: Path, survey: Survey) -> _Stream:
    """Decode until the first picture appears, then only read packets."""
    packets, frames = source.packets(survey.note), list[VideoFrame]()
    seen: list[_Seen] = []
    for packet in chain(islice(packets, _PATIENCE), [None]):
        seen += [_Seen.of(packet)] if packet is not None and not packet.is_discard else []
        if frames := source.decode(packet):
            break
    seen += (_Seen.of(packet) for packet in (packets if frames else ()) if not packet.is_discard)
    in_file_order = list(seen)
    seen.sort(key=lambda each: each.pts)
    # A recording that begins between keyframes shows nothing before its first whole picture.
    shown = [each for each in seen if frames and each.pts >= (frames[0].pts or 0)]
    if not shown:
        raise UnreadableClip(
            f"{path} has no frame that can be decoded; copy it again or convert it to H.264."
        )
    start = shown[0].pts * source.tick
    duration = _ticks(shown) * source.tick or 1 / float(source.stream.guessed_rate or 25)
    survey.refuse_losses(source, path, start, start + duration, sum(each.size for each in shown) / duration)
    _refuse_blank_packets(path, seen, source.tick, start)
    if source.container.format.name in _UNFRAMED:
        _refuse_broken_packets(path, source.stream.index, in_file_order, duration)
    width, height = (
        max(round(frames[0].width * (source.stream.sample_aspect_ratio or 1)), 1),
        frames[0].height,
    )
    if orientation(frames[0]) in SIDEWAYS:
        width, height = height, width
    camera = Camera(
        stream=source.stream.index,
        start=round(start, 6),
        end=round(start + duration, 6),
        width=width,
        height=height,
        hdr=is_hdr(frames[0]),
        restamped=source.clock.restamped,
        untimed=source.container.format.name in _BARE and not source.codec.framerate,
    )
    return _Stream(camera, round(duration, 6), len(shown))


@dataclass(frozen=True, slots=True)
class _Seen:
    """A packet, less its data. Times are in the stream's ticks."""

    pts: int
    length: int
    size: int
    blank: bool
    key: bool

    @classmethod
    def of(cls, packet: Packet) -> "_Seen":
        return cls(packet.pts, packet.duration or 0, packet.size, is_blank(packet), packet.is_keyframe)


def _ticks(shown: list[_Seen]) -> float:
    between, last = shown[-1].pts - shown[0].pts, shown[-1].length
    mean = between / max(len(shown) - 1, 1)
    # Some muxers give the last frame no duration, or an absurd one.
    return between + (last if last > 0 and (len(shown) == 1 or last <= between + mean) else mean)


def _refuse_blank_packets(path: Path, seen: list[_Seen], tick: float, first_picture: float) -> None:
    """Packets that give no picture show without decoding: those before the first one, and those of zeros."""
    start = seen[0].pts * tick
    if seen[0].key and first_picture - start > MAX_GAP:
        raise damaged(path, 0, first_picture - start)
    sound = [-1, *(index for index, each in enumerate(seen) if not each.blank), len(seen)]
    for before, after in pairwise(sound):
        if after - before > 1:
            lost_from, lost_to = seen[before + 1].pts * tick - start, seen[after - 1].pts * tick - start
            if after == len(seen) and lost_to - lost_from > MAX_GAP / 4:
                raise cut_off(path, lost_from)
            if lost_to - lost_from > MAX_GAP:
                raise damaged(path, lost_from, lost_to)


def _refuse_broken_packets(path: Path, stream: int, seen: list[_Seen], duration: float) -> None:
    """Zeros or noise in place of frames make one huge packet, and a cut leaves the last one unfinished."""
    largest = heapq.nlargest(4, range(len(seen)), key=lambda number: seen[number].size)
    rate = (sum(each.size for each in seen) - sum(seen[number].size for number in largest)) / duration
    most = round(MAX_GAP * max(rate, 2048))
    usual = {key: median_low([each.size for each in seen if each.key == key] or [0]) for key in (False, True)}
    extra = {number: max(seen[number].size - usual[seen[number].key], 0) for number in largest}
    # Noise that looks like the start of a frame splits its packet in two.
    beside = {number: extra.get(number - 1, 0) + extra.get(number + 1, 0) for number in largest}
    least = {number: max(most - beside[number], most // 3) for number in largest}
    huge = [number for number in largest if extra[number] > least[number]]
    for number in sorted({*huge, len(seen) - 1}):
        # The few frames after a keyframe may refer to those before it.
        keys = (n for n in range(number, 0, -1) if seen[n].key and not 0 < number - n <= 8)
        with open_source(path, stream) as source:
            packets = list(islice(source.packets(), max(next(keys, 0), number - _PATIENCE), number + 1))
            is_last, at = number == len(seen) - 1, duration * number / len(seen)
            size = len(bytes(packets[-1]).rstrip(PADDING if is_last else b""))
            has_junk = (
                number in huge
                and size > least[number] + usual[seen[number].key]
                and holds_junk(packets, (size - least[number]) // 2, least[number])
            )
            if is_last and (has_junk or is_unfinished(packets)):
                raise cut_off(path, at)
            if has_junk:
                raise damaged(path, at, at + MAX_GAP * (size + beside[number]) / most)


def _is_copy(path: Path, one: _Stream, other: _Stream) -> bool:
    """Whether two streams show the same in two sizes, as a preview does. Nothing is lost by sending one."""
    same_size = (one.camera.width, one.camera.height) == (other.camera.width, other.camera.height)
    if same_size or other.camera.fault or abs(one.duration - other.duration) > 1:
        return False
    times = [min(one.duration, other.duration) * share for share in (0.2, 0.5, 0.8)]
    first, second = ([_thumbnail(path, each.camera, time) for time in times] for each in (one, other))
    # Two dark pictures are alike too, so the likeness must be far greater than their contrast explains.
    return all(
        fmean(Stat(difference(a, b)).mean) + 2 < fmean(Stat(a).stddev) / 4
        for a, b in zip(first, second, strict=True)
    )


def _thumbnail(path: Path, camera: Camera, time: float) -> Image:
    (picture,) = frames_at(
        path, camera, [camera.start + time], lambda frame, _: Painter(32, 32).image(frame)
    ).values()
    return picture

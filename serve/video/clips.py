"""Measuring a clip from its packets, since headers misstate durations and frame counts."""

import hashlib
from itertools import chain, islice
from pathlib import Path

from av.video.frame import VideoFrame

from ...contracts.errors import UnreadableClip
from ...contracts.media import ClipInfo
from .source import SIDEWAYS, Source, open_source, orientation

_PATIENCE = 2000
"""Packets that may give no picture before the clip counts as undecodable."""


def probe(path: Path, clip_id: str) -> ClipInfo:
    """Measure the visible span and prove that a frame decodes. Raises ``UnreadableClip``."""
    with open_source(path) as source, path.open("rb") as file:
        size = path.stat().st_size
        if _is_cut_off(source, size):
            raise UnreadableClip(f"{path} is cut off before its last frames; copy or download it again.")
        frame, span = _measure(source)
        if frame is None or not span.frames:
            raise UnreadableClip(
                f"{path} has no frame that can be decoded; copy it again or convert it to H.264."
            )
        aspect = source.stream.sample_aspect_ratio or 1
        width, height = max(round(frame.width * aspect), 1), frame.height
        if orientation(frame) in SIDEWAYS:
            width, height = height, width
        return ClipInfo(
            id=clip_id,
            path=str(path.absolute()),
            sha256=hashlib.file_digest(file, "sha256").hexdigest(),
            size=size,
            start=round(span.first * source.tick, 6),
            duration=round(span.ticks() * source.tick or 1 / float(source.stream.guessed_rate or 25), 6),
            frames=span.frames,
            width=width,
            height=height,
        )


class _Span:
    """The visible frames seen so far, in the stream's ticks."""

    def __init__(self) -> None:
        self.frames = self.first = self.last = self.last_shown = 0

    def add(self, pts: int, shown: int | None) -> None:
        if not self.frames or pts < self.first:
            self.first = pts
        if not self.frames or pts > self.last:
            self.last, self.last_shown = pts, shown or 0
        self.frames += 1

    def ticks(self) -> float:
        between = self.last - self.first
        mean = between / max(self.frames - 1, 1)
        # Some muxers give the last frame no duration, or an absurd one.
        plausible = self.last_shown > 0 and (self.frames == 1 or self.last_shown <= between + mean)
        return between + (self.last_shown if plausible else mean)


def _measure(source: Source) -> tuple[VideoFrame | None, _Span]:
    """Decode until the first picture appears, then only count packets."""
    packets = source.packets()
    lead: list[tuple[int, int | None]] = []
    frames: list[VideoFrame] = []
    for packet in chain(islice(packets, _PATIENCE), [None]):
        if packet is not None and not packet.is_discard:
            lead.append((packet.pts, packet.duration))
        if frames := source.decode(packet):
            break
    span = _Span()
    if not frames:
        return None, span
    rest = ((packet.pts, packet.duration) for packet in packets if not packet.is_discard)
    for pts, shown in chain(lead, rest):
        # A recording that begins between keyframes shows nothing before its first whole picture.
        if pts >= (frames[0].pts or 0):
            span.add(pts, shown)
    return frames[0], span


def _is_cut_off(source: Source, size: int) -> bool:
    """Whether the index lists a frame that lies wholly past the end of the file."""
    entries = source.stream.index_entries
    return len(entries) > 0 and entries[len(entries) - 1].pos >= size

"""Whether a file holds all the video that it should, going by where its packets lie."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from ...contracts.errors import UnreadableClip
from ...contracts.media import MAX_GAP
from .clock import Packet
from .containers import Container
from .damage import cut_off, damaged
from .source import Source

_STATE_A_DURATION = ("matroska", "flv", "asf", "mxf", "ivf", "nut", "rm")
"""An MP4's index says more, and the other containers have none."""
_OVERHEAD = {"asf": 2**13, "ogg": 2**16}
"""Bytes between two packets that may be the container's own."""
_SILENT_DECODERS = ("hevc", "vp8", "vp9")
"""These make a picture of changed bytes, and report nothing."""
_MISSING = 0.5
"""Seconds by which a sound file's header may overstate its duration."""


@dataclass
class Survey:
    """Takes note of the packets of all streams, as one camera is read."""

    streams: set[int] = field(default_factory=set[int])
    end: float = 0.0
    """Seconds, by the file's own clock."""
    _places: list[tuple[int, int]] = field(default_factory=list[tuple[int, int]])

    def note(self, packet: Packet) -> None:
        self.streams.add(packet.stream_index)
        if packet.pos is not None or self._places:  # one with no place of its own follows another
            place = self._places[-1][1] if packet.pos is None else packet.pos
            self._places.append((place, place + packet.size))
        if packet.pts is not None and packet.time_base:
            self.end = max(self.end, float((packet.pts + (packet.duration or 0)) * packet.time_base))

    def refuse_losses(self, source: Source, path: Path, start: float, end: float, rate: float) -> None:
        """The camera was seen from ``start`` to ``end``, at ``rate`` bytes a second."""
        file, entries = Container(path, source.container.format.name), source.stream.index_entries
        places = sorted(self._places) or [(0, file.size)]
        starts, reached = [place for place, _ in places], list(accumulate((stop for _, stop in places), max))
        last, is_ts = reached[-1], file.kind == "mpegts"
        a_second = max(rate, _OVERHEAD.get(file.kind, 2048))

        whole = file.is_whole()
        if whole is not False and file.goes_on(last):
            raise UnreadableClip(
                f"{path} cannot be read past {end - start:.1f} s, where it is damaged or another file "
                "was joined to it. Copy it again, or give its pieces as clips of their own."
            )
        stated = (source.container.duration or 0) / 1e6 if file.kind in _STATE_A_DURATION else 0
        if file.kind == "avi":  # its duration is scaled to the size that the file has
            stated = source.stream.frames * source.tick
        short_by = stated - max(end, self.end)
        tail = (
            file.outside_packets(last, file.size, padding=False)
            if is_ts
            else (file.data_size() if file.kind == "mpeg" else file.size) - last - 16 * len(entries)
        )
        if (
            (len(entries) > 0 and entries[len(entries) - 1].pos >= file.size)
            or (whole is False and not stated)
            # Fragments may come with an index of them all.
            or (whole and file.kind == "mov" and (source.container.duration or 0) / 1e6 > self.end + MAX_GAP)
            # A header that is merely wrong stands in a whole file, with nothing unread.
            or (short_by > _MISSING and (not whole or tail > min(short_by, 1) * a_second))
            or (file.kind in ("mpegts", "mpeg", "gif") and tail > MAX_GAP * a_second)
        ):
            raise cut_off(path, end - start)

        holes = [0, *(place - stop for place, stop in zip(starts[1:], reached, strict=False))]
        largest = max(holes)  # each is the bytes before the packet of that number
        for gap in () if file.kind == "mov" else source.clock.gaps:  # an MP4's index lists every frame
            # In MPEG-PS only some frames have a time and a place, so a gap may lie away from its hole.
            inside = holes[bisect_right(starts, gap.after) : bisect_right(starts, gap.before)]
            lost = largest if file.kind == "mpeg" else max(inside, default=0)
            lost = file.outside_packets(gap.after, gap.before) if is_ts else lost
            if lost > a_second:
                raise damaged(path, gap.start - start, gap.start - start + gap.seconds)
        # An AVI numbers its frames, so the time of those that are lost goes missing at the end.
        if short_by > MAX_GAP and largest > a_second:
            lost_at = (end - start) * holes.index(largest) / len(places)
            raise damaged(path, lost_at, lost_at + short_by)
        silent = file.kind == "matroska" and source.codec.name in _SILENT_DECODERS
        if silent and (place := file.failed_checksum()) is not None:
            at = (end - start) * bisect_left(starts, place) / len(starts)
            raise UnreadableClip(
                f"{path} is damaged: its checksum fails after {at:.1f} s; copy it again. To use it as it is, "
                "make a clip of it: ffmpeg -i FILE -c copy part.mkv"
            )

"""What a file's own bytes say of its length. The demuxer stops at trouble as it does at a sound end."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from .trial import PADDING

_TS_PACKET = 188
"""Bytes, of which the first is always "G"."""
_TS_STRIDES = (_TS_PACKET, 192, 204)
_MOST = 2**24
"""Bytes that are searched at once."""
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_CLUSTER, _SEGMENT, _CHECKSUM = b"\x1f\x43\xb6\x75", b"\x18\x53\x80\x67", b"\xbf\x84"
_MORE_VIDEO = {
    "mov": (b"moof", b"ftyp"),
    "flv": (b"FLV\x01",),
    "asf": (_ASF_HEADER,),
    "mpegts": (b"\0\0\1\xe0",),
}
"""What begins a further fragment, another file, or a frame of a stream that the demuxer does not know."""


class Container:
    def __init__(self, path: Path, format_name: str) -> None:
        self.path, self.kind, self.size = path, format_name.partition(",")[0], path.stat().st_size

    def is_whole(self) -> bool | None:
        """Whether it has the size that it states, or its proper ending. ``None`` if it has neither."""
        head = self._read(0, 4096)
        match self.kind:
            case "avi":  # one of over 1 GiB goes on in further RIFFs, of which this says nothing
                over = self.size - 8 - int.from_bytes(head[4:8], "little")
                return None if over > 2**16 else over >= 0
            case "matroska":
                return self._elements_are_whole()
            case "asf" if (place := head.find(_ASF_PROPERTIES)) >= 0:
                return int.from_bytes(head[place + 40 : place + 48], "little") <= self.size
            case "ogg":  # the last page is marked as such
                _, found, page = self._ending()[0].rpartition(b"OggS\0")
                return bool(found and page and page[0] & 4)
            case "mov":
                return self._fragments_are_whole()
            case "gif":
                return self._ending()[0].endswith(b";")
            case "mpeg":
                return False if self._ends_inside_a_packet() else None
            case "mpegts":
                # Zeros after a whole packet are sound: some cameras set a file's room aside.
                data, zeros = self._ending()
                lasts = (n for n in range(1, 205) for step in _TS_STRIDES if data[-n::-step][:4] == b"GGGG")
                last = next(lasts, None)
                return None if last is None else last >= _TS_PACKET - 8 or last + zeros in _TS_STRIDES
            case _:
                return None

    def goes_on(self, position: int) -> bool:
        """Whether more video begins after this place."""
        marks = _MORE_VIDEO.get(self.kind, ())
        position += 2 * _TS_PACKET if self.kind == "mpegts" else 0  # past the last frame's own header
        tail = self._read(position, position + _MOST) if marks else b""
        return any(mark in tail for mark in marks)

    def outside_packets(self, start: int, end: int, *, padding: bool = True) -> int:
        """The bytes of this part of an MPEG-TS that are no packet. Padding at its end may be left out."""
        import numpy as np  # here, since it takes 11 MiB that most clips have no need of

        part = self._read(start, min(end, start + _MOST))
        data = np.frombuffer(part if padding else part.rstrip(PADDING), np.uint8) == ord("G")
        packed = (
            step * np.sum(data[: -2 * step] & data[step:-step] & data[2 * step :]) for step in _TS_STRIDES
        )
        return max(len(data) - int(max(packed)) - 3 * max(_TS_STRIDES), 0)

    def _fragments_are_whole(self) -> bool | None:
        """``None`` for an MP4 that is not in fragments, whose index shows what is missing."""
        place, fragmented = 0, False
        while (head := self._read(place, place + 16))[4:8].isalnum():
            length = int.from_bytes(head[:4])
            length = int.from_bytes(head[8:]) if length == 1 else length
            place, fragmented = (
                place + length if length >= 8 else self.size,
                fragmented or head[4:8] == b"moof",
            )
        return self._ends_at(place) if fragmented else None

    def _ends_inside_a_packet(self) -> bool:
        """In MPEG-PS, the packets after a pack's header state their lengths."""
        _, found, pack = self._read(max(self.size - 2**17, 0), self.size).rpartition(b"\0\0\1\xba")
        head = pack[:10].ljust(10, b"\0")
        place = 10 + head[9] % 8 if head[0] >> 6 == 1 else 8  # MPEG-2, or MPEG-1
        while pack.startswith(b"\0\0\1", place) and pack[place + 3 : place + 4] > b"\xba":
            place += 6 + int.from_bytes(pack[place + 4 : place + 6])
        return bool(found) and place > len(pack)

    def _elements_are_whole(self) -> bool:
        """A Matroska file that was written live leaves its length open, but its parts state theirs."""
        return self._ends_at(max((end for _, _, end in self._elements(0, self.size)), default=0))

    def _elements(self, place: int, end: int) -> Iterator[tuple[bytes, int, int]]:
        """Each Matroska element's name, and where its content begins and ends. An open one has none."""
        while place < end and 16 <= (head := self._read(place, place + 13).ljust(13, b"\0"))[0] < 255:
            name = 9 - head[0].bit_length()
            width = 9 - head[name].bit_length()
            length = int.from_bytes(head[name : name + width]) & (left_open := (1 << 7 * width) - 1)
            start = place + name + width
            yield head[:name], start, (place := start + (0 if length == left_open else length))

    def failed_checksum(self) -> int | None:
        """The place of the first Matroska cluster whose frames do not match its CRC-32."""
        segment = next(
            (start for name, start, _ in self._elements(0, self.size) if name == _SEGMENT), self.size
        )
        for name, start, end in self._elements(segment, self.size):
            head = self._read(start, min(start + 6, end)) if name == _CLUSTER and end <= self.size else b""
            if head[:2] == _CHECKSUM:
                found = 0
                for place in range(start + 6, end, _MOST):
                    found = zlib.crc32(self._read(place, min(place + _MOST, end)), found)
                if found != int.from_bytes(head[2:], "little"):
                    return start
        return None

    def _ends_at(self, place: int) -> bool:
        """After its last part a camera may leave a short trailer, or padding that begins no earlier."""
        return place == self.size or (place < self.size and -16 < self.data_size() - place < 4096)

    def data_size(self) -> int:
        """Less the padding at its end."""
        return self.size - self._ending(PADDING)[1]

    def _read(self, start: int, end: int) -> bytes:
        with self.path.open("rb") as file:
            return os.pread(file.fileno(), max(min(end, self.size) - start, 0), start)

    def _ending(self, padding: bytes = b"\0") -> tuple[bytes, int]:
        """The last of its data, and the number of bytes of padding after that."""
        data, start = b"", self.size
        while start and len(data) < 2**16:
            start, end = max(start - 2**16, 0), start
            data = (self._read(start, end) + data).rstrip(padding)
        return data, self.size - start - len(data)

"""What one pass over a record file learns: its small records, and where the large ones lie. Blocking."""

import os
import struct
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from ...actors.journal import open_records, read_line, read_records, whole_lines
from ...contracts.errors import SetupError
from ...contracts.events import ClipStarted, Closed, Opened, typed
from ...contracts.records import AnswerRecord, CallRecord, EventRecord, MediaRecord, Record, SceneRecord
from ...contracts.scene import SceneTable
from ...serve.derived import Derived, stamp
from .money import Money

Large = TypeVar("Large", bound=CallRecord | AnswerRecord | MediaRecord | SceneRecord)

WORTH_KEEPING = 4 * 2**20
"""Fewer new bytes than this are read again by the next command."""

PLACE = struct.Struct("<Q")
PURCHASE = struct.Struct("<8sdd")
"""A hash of the call's key, when its reply came, and its seconds at the server."""


@dataclass(slots=True)
class Places:
    """Where one clip's large records start in a file. Packed, since there is one for each of them."""

    calls: bytearray = field(default_factory=bytearray)
    answers: bytearray = field(default_factory=bytearray)
    """And scenes."""
    media: bytearray = field(default_factory=bytearray)
    purchases: bytearray = field(default_factory=bytearray)
    """The calls that were not borrowed."""


@dataclass
class Outline:
    length: int = 0
    """The bytes that it covers, which end with a whole line."""
    checksum: int = 0
    """Of those bytes."""
    stamp: str = ""
    """The file's, when it was last read to its end."""
    records: list[Record] = field(default_factory=list[Record])
    """All but calls, answers and media. Tags are here too, since they decide whether a clip is finished.

    A scene table has only its contact time.
    """
    places: dict[str, Places] = field(default_factory=dict[str, Places])
    frames: dict[str, MediaRecord] = field(default_factory=dict[str, MediaRecord])
    """By key, without their times and files."""
    frames_shown: set[str] = field(default_factory=set[str])
    charts: dict[str, None] = field(default_factory=dict[str, None])
    """The candidates before a clip's first answer."""
    condition: str | None = None
    """That of the latest ``Opened``."""
    worked_under: list[str] = field(default_factory=list[str])
    spans: list[list[datetime]] = field(default_factory=list[list[datetime]])
    last_activity: datetime | None = None
    money: Money = field(default_factory=Money)
    is_lean: bool = False

    def make_lean(self) -> None:
        """Drops what only a resume needs, for a reader that stays open."""
        self.records = [record for record in self.records if not isinstance(typed(record), ClipStarted)]
        self.frames, self.frames_shown, self.is_lean = {}, set(), True

    def add(self, record: Record, start: int) -> None:
        if isinstance(event := typed(record), Opened):
            self.condition = event.condition
            self.spans.append([record.at, record.at])
        elif self.condition is not None and self.condition not in self.worked_under and is_work(record):
            self.worked_under.append(self.condition)
        if self.spans and (record.clip or isinstance(event, Closed)):
            self.spans[-1][1] = max(self.spans[-1][1], record.at)
        self.last_activity = max(record.at, self.last_activity or record.at)
        if isinstance(record, (CallRecord, EventRecord)):
            self.money.add(record)
        if isinstance(record, (CallRecord, MediaRecord, AnswerRecord)) and not _is_tag(record):
            self._add_large(record, PLACE.pack(start))
        elif isinstance(record, SceneRecord):
            self._places_of(record.clip).answers += PLACE.pack(start)
            table = record.table and SceneTable(contact_t=record.table.contact_t)
            self.records.append(replace(record, table=table, findings=(), call=None) if table else record)
        else:
            self.records.append(record)

    def _places_of(self, clip: str) -> Places:
        return self.places.get(clip) or self.places.setdefault(clip, Places())

    def _add_large(self, record: CallRecord | MediaRecord | AnswerRecord, place: bytes) -> None:
        places = self._places_of(record.clip)
        match record:
            case CallRecord():
                places.calls += place
                self.frames_shown.add(record.media or "")
                if record.reused_from is None:
                    key = blake2b(record.key.encode(), digest_size=8).digest()
                    places.purchases += PURCHASE.pack(key, record.at.timestamp(), record.server_seconds)
            case MediaRecord():
                places.media += place
                self.frames[record.key] = replace(record, times=(), files=())
            case AnswerRecord():
                places.answers += place
                if record.turn == 0:
                    self.charts |= dict.fromkeys(record.before)


def _is_tag(record: Record) -> bool:
    return isinstance(record, AnswerRecord) and record.answer.asked_by == "tag"


def is_work(record: Record) -> bool:
    """Whether the record depends on the run's condition. A folder with none may take another condition."""
    if isinstance(record, AnswerRecord):
        return record.answer.is_final
    return isinstance(record, CallRecord) or (isinstance(record, SceneRecord) and record.table is not None)


def outline_of(path: Path, earlier: Outline | None = None) -> Outline:
    """Goes on from ``earlier``, or from the last command's, if the file still begins with the same bytes.

    Raises ``SetupError`` for a damaged file.
    """
    kept = Derived("outline", path, Outline)
    with open_records(path, 2**18) as file:
        now, outline = stamp(os.fstat(file.fileno())), earlier or kept.get() or Outline()
        if outline.stamp == now:
            return outline
        checksum = 0
        for start in range(0, outline.length, 2**20):
            checksum = zlib.crc32(file.read(min(2**20, outline.length - start)), checksum)
        if (checksum, file.tell()) != (outline.checksum, outline.length):
            outline = Outline()
        known = file.seek(outline.length)
        for line in whole_lines(file):
            if record := read_line(path, outline.length, line):
                outline.add(record, outline.length)
            outline.length += len(line)
            outline.checksum = zlib.crc32(line, outline.checksum)
    outline.stamp = now
    if outline.length - known >= WORTH_KEEPING and not outline.is_lean:
        kept.put(outline)
    return outline


def fetch(clip: str, kinds: tuple[type[Large], ...], places: Sequence[tuple[Path, bytes]]) -> Iterator[Large]:
    """The records at these places. Raises ``SetupError`` if something else lies there now."""
    for path, packed in places:
        with open_records(path) as file:
            for (start,) in PLACE.iter_unpack(packed):
                file.seek(start)
                try:
                    record = read_line(path, start, next(whole_lines(file), b"\n"))
                except SetupError:
                    deque(read_records(path), maxlen=0)  # names the line, unless lines have only moved
                    record = None
                if not isinstance(record, kinds) or record.clip != clip:
                    raise SetupError(f"{path} was changed while it was being read. Run the command again.")
                yield record

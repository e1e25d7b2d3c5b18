"""The bookkeeping behind a strategy that walks a long video a chunk at a time."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal, TypeVar

import anyio
import msgspec

from ...contracts.base import Value
from ...contracts.calls import Calls
from ...contracts.media import ClipInfo, MediaSpec
from ...contracts.records import EventRecord, Record
from .notes import cut, room_for_notes, spread
from .plan import Plan, View

F = TypeVar("F")

WALKS_CHUNKS = "__cliphive_walks_chunks__"
BYTES_PER_WORD = 7
_FILLER = "At 12.5 s a white van in lane 2 slows, and turns left. "


def walks_chunks(strategy: F) -> F:
    """Marks a strategy that shows a video a chunk at a time, so that it is planned for as ``chunked`` is."""
    setattr(strategy, WALKS_CHUNKS, True)
    return strategy


class Chunk(Value, frozen=True):
    """A part of a clip, from ``start`` to ``end`` in seconds, with its frames."""

    start: float
    end: float
    video: MediaSpec

    @property
    def times(self) -> tuple[float, ...]:
        return self.video.times

    @property
    def label(self) -> str:
        """As in ``[30-60 s]``, to put before a note."""
        return f"[{self.start:.0f}-{self.end:.0f} s]"


class Showing:
    """Holds the frames of one call at a time in memory, in whatever order a strategy makes its calls."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._video: MediaSpec | None = None
        self._users = 0
        self._idle = anyio.Event()

    @asynccontextmanager
    async def turn(self, video: MediaSpec) -> AsyncGenerator[None]:
        while self._users and self._video != video:
            await self._idle.wait()
        if self._video != video:
            self.clear()
        self._video, self._users = video, self._users + 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._idle.set()
                self._idle = anyio.Event()

    def clear(self) -> None:
        if self._video is not None and not self._users:
            self._calls.release(self._video)
            self._video = None


class Memory(Value, frozen=True):
    """What readers were left with. It is a clip's ``kept`` event."""

    keep: Literal["notes", "frames", "both"]
    """What the writers were asked for."""
    times: tuple[float, ...]
    written_bytes: int
    note_bytes: int
    """What fitted."""
    writers: int
    runaways: int
    most_frames: int
    most_bytes: int
    """Both are upper bounds, for when every writer keeps as much as it may."""


@dataclass
class Writing:
    """A tally of one clip's writer calls."""

    writers: int = 0
    runaways: int = 0
    withheld: str = ""
    """Why the provider kept back a reply, if it did."""
    frames_asked: int = 0
    most_of_one_writer: int = 0
    bytes_asked: int = 0
    frame_cap: int = 0
    byte_cap: int = 0
    cut_bytes: int = 0
    """The last three as of the strategy's latest fitting."""

    def memory(self, given: str, shown: View) -> Memory:
        """``given`` are the notes before they were fitted to the reader."""
        times, note_bytes = shown.times or (), len(shown.notes.encode())
        frames = min(self.frame_cap, self.frames_asked) if self.frame_cap else self.most_of_one_writer
        return Memory(
            keep="notes" if not self.frames_asked else "both" if self.bytes_asked else "frames",
            times=times,
            written_bytes=len(given.encode()) + self.cut_bytes,
            note_bytes=note_bytes,
            writers=self.writers,
            runaways=self.runaways,
            most_frames=max(len(times), frames),
            most_bytes=max(note_bytes, min(self.byte_cap, self.bytes_asked)),
        )


def memory_in(records: Iterable[Record]) -> Memory | None:
    """Of one clip's records, in the run at hand."""
    events = (each for each in records if isinstance(each, EventRecord) and each.name == "kept")
    return next((msgspec.convert(each.data, Memory) for each in events), None)


def writer_faults(memory: Memory) -> list[str]:
    """What is wrong with one clip's writers, a sentence each."""
    faults: list[str] = []
    # Under --keep both, either is enough for a reader, and the choice is the model's.
    if not memory.times and not memory.written_bytes:
        lacks = {"notes": "kept no frame", "frames": "left no notes"}
        faults += [
            f"The writers {lack}; try --decoding schema and --temperature 0."
            for excused, lack in lacks.items()
            if memory.keep != excused
        ]
    if memory.written_bytes and not memory.note_bytes:
        faults.append("The context has no room for the notes; lower --keep-frames or --max-tokens.")
    if memory.runaways:
        faults.append(
            f"{memory.runaways} of {memory.writers} writers repeated themselves or wrote up to "
            "max_tokens; read their replies, and raise --max-tokens if they were still making sense."
        )
    return faults


def fullest_view(plan: Plan, clip: ClipInfo, memory: Memory) -> View:
    """What readers see if every writer keeps all that it may. The notes are filler."""
    shown = [time for span in plan.windows.chunks(clip) for time in plan.windows.span(clip, *span).times]
    times = spread(shown, memory.most_frames)
    size = min(memory.most_bytes, room_for_notes(plan, clip, len(times)))
    return View(notes=cut(_FILLER * (size // len(_FILLER) + 1), size), times=tuple(times))

"""Finding the frame on screen at each of a few times, while decoding as little as possible.

Decoding costs far more than reading, so packets are read ahead and held back until a wanted frame
needs them. A keyframe makes those held before it needless; a frame that nothing refers to is skipped
unless it is wanted; a long gap is crossed by seeking.

Those short cuts trust the container's keyframe marks and times. So frames are always picked by the
times that come out of the decoder, and if they are not the ones that the packets promised, the span
is read again the plain way.
"""

import heapq
import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, dropwhile
from pathlib import Path
from typing import TypeVar

from av.error import FFmpegError
from av.video.frame import VideoFrame
from PIL import Image

from ...contracts.errors import UnreadableClip
from ...contracts.media import MAX_GAP, Camera, Media, MediaSpec
from .clock import Packet
from .damage import damaged, without_grey
from .identity import unchanged
from .layout import tiles
from .pictures import Painter, side_by_side, to_jpeg
from .source import Source, open_source

T = TypeVar("T")

_SEEK_GAP = 10.0
"""Seconds of packets that are cheaper to seek over than to read."""
_HELD = 600
"""Packets held back at most, so that a file with few keyframes does not fill memory."""
_SLACK = 1e-4
"""Seconds by which rounding may put a frame after a time that means it."""

Timed = tuple[float, VideoFrame]


def decode(spec: MediaSpec) -> Media:
    """The frames that a spec asks for, upright, as JPEGs. Raises ``UnreadableClip``."""
    if not spec.times:
        return Media(spec=spec)
    with unchanged(Path(spec.clip.path), spec.clip.sha256):
        return _decode(spec)


def _decode(spec: MediaSpec) -> Media:
    clip, path, cameras = spec.clip, Path(spec.clip.path), spec.clip.shown(spec.camera)
    times = sorted(clip.start + max(time, 0) for time in spec.times)

    if spec.file_fps is not None:  # the server would sample across damage, and say nothing
        frames_at(
            path,
            cameras[0],
            [clip.start + t for t in range(0, math.ceil(clip.duration), 2)],
            lambda _, time: time,
        )
        return Media(spec=spec)

    def since_start(file_time: float) -> float:
        return round(file_time - clip.start, 6) + 0.0  # never -0.0

    def finish(image: Image.Image, file_time: float) -> bytes:
        return to_jpeg(image, since_start(file_time) if spec.burn_in else None)

    if len(cameras) == 1:
        painter = Painter(spec.width, spec.height)
        jpegs = frames_at(path, cameras[0], times, lambda frame, time: finish(painter.image(frame), time))
    else:
        jpegs = {time: finish(image, time) for time, image in _together(spec, cameras, times)}
    return Media(spec=spec, times=tuple(map(since_start, jpegs)), jpegs=tuple(jpegs.values()))


def _together(
    spec: MediaSpec, cameras: Sequence[Camera], times: Sequence[float]
) -> Iterator[tuple[float, Image.Image]]:
    """The cameras in one frame, whose time is that of its newest picture. One that is off is black."""

    def pictures(camera: Camera, painter: Painter) -> dict[float, bytes]:
        def keep(frame: VideoFrame, _: float) -> bytes:
            painter.image(frame).save(buffer := io.BytesIO(), "JPEG", quality=95)  # bitmaps would fill memory
            return buffer.getvalue()

        running = [time for time in times if camera.runs_at(time)]
        return frames_at(Path(spec.clip.path), camera, running, keep) if running else {}

    places = tiles(cameras, spec.width, spec.height)
    found = [pictures(camera, Painter(*tile[2:])) for camera, tile in zip(cameras, places, strict=True)]
    for time in times:
        moment = [
            max((t for t in each if t <= time + _SLACK), default=min(each)) if camera.runs_at(time) else None
            for camera, each in zip(cameras, found, strict=True)
        ]
        images = [
            Image.new("RGB", tile[2:]) if at is None else Image.open(io.BytesIO(each[at])).convert("RGB")
            for each, at, tile in zip(found, moment, places, strict=True)
        ]
        newest = max((at for at in moment if at is not None), default=time)
        yield min(newest, max(time, spec.clip.start)), side_by_side(cameras, images, spec.width, spec.height)


def frames_at(
    path: Path, camera: Camera, times: Sequence[float], paint: Callable[[VideoFrame, float], T]
) -> dict[float, T]:
    """One camera's frames at these sorted times of the file's, painted, by their true times."""
    times = [max(time, camera.start) + _SLACK for time in times]
    with open_source(path, camera.stream) as source:
        timed = not _times_are_in_decoding_order(source)
        if timed:
            shortcut = _Shortcut(source, times, camera.start, may_seek=not camera.restamped)
            found = {time: paint(frame, time) for time, frame in _on_screen(shortcut.frames(), times)}
            if found and list(found) == shortcut.promised and not source.met_damage:
                return found

    # Without presentation times, a frame is known only by counting from the start. After damage, the
    # decoder needs the pictures before it to patch with.
    leads = (30.0,) if source.met_damage else (1.0, 30.0)
    for lead in (*(leads if timed and not camera.restamped else ()), math.inf):
        start = times[0] - lead
        with open_source(path, camera.stream) as source:
            packets = _seek(source, start) if start > camera.start else source.packets()
            frames = _unbroken(
                source, packets, times, lambda a, b: damaged(path, a - camera.start, b - camera.start)
            )
            found = {time: paint(frame, time) for time, frame in _on_screen(frames, times)}
        if found and (start <= camera.start or min(found) <= times[0]):
            return found
    raise UnreadableClip(f"{path} has no frame that can be decoded; copy it again or convert it to H.264.")


def _unbroken(
    source: Source,
    packets: Iterable[Packet],
    times: Sequence[float],
    error: Callable[[float, float], UnreadableClip],
) -> Iterator[Timed]:
    """The pictures that come of the packets. Raises ``error`` where none comes for long, among ``times``."""
    due: list[float] = []

    def noted() -> Iterator[Packet]:
        for packet in packets:
            if not packet.is_discard:
                heapq.heappush(due, packet.pts * source.tick)
            yield packet

    def check(until: float) -> None:
        lost = [heapq.heappop(due) for _ in range(sum(time < until for time in due))]
        if lost and lost[-1] - lost[0] > MAX_GAP and lost[-1] > times[0] and lost[0] <= times[-1]:
            raise error(lost[0], lost[-1])

    for time, frame in without_grey(source, every_frame(source, noted())):
        if frame is not None:
            check(time - _SLACK)
            if due and due[0] <= time + _SLACK:
                heapq.heappop(due)
            yield time, frame
    check(math.inf)


def _on_screen(frames: Iterable[Timed], times: Sequence[float]) -> Iterator[Timed]:
    """The last frame at or before each time, each frame once."""
    index = 0
    shown: Timed | None = None
    for coming in frames:
        if shown is not None:
            if coming[0] <= shown[0]:
                continue
            if times[index] < coming[0]:
                yield shown
                while times[index] < coming[0]:
                    index += 1
                    if index == len(times):
                        return
        shown = coming
    if shown is not None:
        yield shown


def _times_are_in_decoding_order(source: Source) -> bool:
    """Some containers store no presentation times, which matters once frames are reordered."""
    return source.container.format.name in ("avi", "asf", "h264", "hevc") and source.codec.has_b_frames


def every_frame(source: Source, packets: Iterable[Packet]) -> Iterator[Timed]:
    """All frames of the packets, in order of display, with their times in the file."""
    by_rank = _times_are_in_decoding_order(source)
    ranks: list[int] = []
    for packet in chain(packets, [None]):
        if by_rank and packet is not None:
            heapq.heappush(ranks, packet.pts)
        for frame in source.decode(packet):
            yield (heapq.heappop(ranks) if ranks else frame.pts or 0) * source.tick, frame


def _seek(source: Source, time: float) -> Iterator[Packet]:
    """Packets from a keyframe near ``time``, which may lie after it; none if the file cannot seek."""
    try:
        source.container.seek(int(time / source.tick), stream=source.stream)
    except FFmpegError:
        return iter(())
    return dropwhile(lambda packet: not packet.is_keyframe, source.packets())


class _Shortcut:
    """Decodes only what the frames at ``times`` depend on."""

    def __init__(self, source: Source, times: Sequence[float], start: float, *, may_seek: bool) -> None:
        self.promised: list[float] = []
        """The times of the frames that should come out, going by the packets."""
        self._source = source
        self._times = times
        self._packets = source.packets()
        self._position = start
        self._seeking_pays = may_seek
        self._held: list[Packet] = []
        self._ahead: list[float] = []
        """Frames that were decoded early, because an earlier one refers to them."""
        self._latest = -math.inf
        # In H.264 nothing ever refers to a non-reference frame. In HEVC a higher temporal layer may.
        self._may_skip = source.codec.name == "h264"

    def frames(self) -> Iterator[Timed]:
        for time in self._times:
            if self._seeking_pays and time - self._position > _SEEK_GAP:
                yield from self._restart()
                self._jump(time)
            yield from self._read(time)
            yield from self._release(time, len(self._held))
            if not self.promised or self._latest > self.promised[-1]:
                self.promised.append(self._latest)
        yield from self._restart()

    def _jump(self, time: float) -> None:
        """Go to a keyframe at or before ``time``. Seeking is approximate in streams without an index."""
        for lead in (0, 2, 16, 128):
            packets = _seek(self._source, time - lead)
            first = next(packets, None)
            self._packets = packets if first is None else chain([first], packets)
            if first is not None and self._time(first) <= time:
                self._seeking_pays = self._time(first) > self._position
                self._latest, self._ahead = -math.inf, []
                return
        self._packets, self._latest = iter(()), math.inf  # a promise that no frame keeps
        self._seeking_pays = False

    def _read(self, time: float) -> Iterator[Timed]:
        """Hold every packet that could be on screen at ``time``: none is shown before it is decoded."""
        for packet in self._packets:
            if packet.is_keyframe and self._time(packet) <= time and self._held:
                yield from self._restart()
            self._held.append(packet)
            if len(self._held) > _HELD:
                yield from self._release(time, _HELD // 2)
            if packet.dts is not None:
                self._position = packet.dts * self._source.tick
                if self._position > time:
                    return

    def _release(self, time: float, most: int) -> Iterator[Timed]:
        """Decode held packets up to the last one that is shown by ``time``, but ``most`` at most."""
        visible = ((self._time(p), i) for i, p in enumerate(self._held) if not p.is_discard)
        last, index = max((pair for pair in visible if pair[0] <= time), default=(-math.inf, -1))
        self._latest = max([self._latest, last, *(early for early in self._ahead if early <= time)])
        count = min(index + 1, most) if last == self._latest else 0
        batch, self._held = self._held[:count], self._held[count:]
        decoded = (self._time(packet) for packet in batch if not packet.is_discard)
        self._ahead = [early for early in chain(self._ahead, decoded) if early > time]
        for packet in batch:
            if self._may_skip:
                self._source.codec.skip_frame = "NONREF" if self._time(packet) < self._latest else "DEFAULT"
            yield from self._decode(packet)

    def _restart(self) -> Iterator[Timed]:
        """Drop what is held, and take the last frames out of the decoder."""
        self._held = []
        yield from self._decode(None)
        self._source.codec.flush_buffers()

    def _decode(self, packet: Packet | None) -> Iterator[Timed]:
        for frame in self._source.decode(packet):
            yield (frame.pts or 0) * self._source.tick, frame

    def _time(self, packet: Packet) -> float:
        return packet.pts * self._source.tick

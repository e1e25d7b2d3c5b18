"""Opening a file's video stream, safely, with the library's errors turned into ours."""

import stat
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer
from av.error import FFmpegError, InvalidDataError
from av.format import Flags
from av.stream import Disposition
from av.video.frame import VideoFrame
from av.video.stream import VideoStream
from PIL.Image import Transpose

from ...contracts.errors import UnreadableClip
from .clock import Clock, Packet
from .trial import MAX_PIXELS, is_garbled

MAX_BYTES = 64 * 2**30

# Containers that hold their own data. Playlists (HLS, DASH, concat) would open other files or addresses.
_CONTAINERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,rm,dv,dhav,wtv,ivf,yuv4mpegpipe,gif,apng,"
    "h264,hevc,m4v,mpegvideo,mjpeg,obu,av1"
)
_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}

# By the signs of the display matrix's first two rows.
_TURNS = {
    (0, 1, -1, 0): Transpose.ROTATE_270,
    (0, -1, 1, 0): Transpose.ROTATE_90,
    (-1, 0, 0, -1): Transpose.ROTATE_180,
    (-1, 0, 0, 1): Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Transpose.TRANSPOSE,
    (0, -1, -1, 0): Transpose.TRANSVERSE,
}
SIDEWAYS = (Transpose.ROTATE_90, Transpose.ROTATE_270, Transpose.TRANSPOSE, Transpose.TRANSVERSE)


class Source:
    """One video stream of a file, by default its main one. Times here are the file's own."""

    def __init__(self, path: Path, container: InputContainer, index: int | None = None) -> None:
        self.container = container
        streams = _video_streams(path, container)
        self.stream = next((stream for stream in streams if stream.index == index), streams[0])
        self.other_cameras = [
            s.index for s in streams if s is not self.stream and cast("object", s.codec_context)
        ]
        """Less those with no codec, which are data."""
        if cast("object", self.stream.codec_context) is None:
            raise UnreadableClip(f"{path} uses a codec that cannot be decoded; convert it to H.264.")
        self.codec = self.stream.codec_context
        if self.codec.width * self.codec.height > MAX_PIXELS:
            raise UnreadableClip(
                f"{path} is {self.codec.width}x{self.codec.height}, more pixels than 8192x8192; "
                "scale it down."
            )
        # Several clips decode at once, and one thread each costs the least CPU.
        self.codec.thread_count = 1
        self.codec.options = {"max_pixels": str(MAX_PIXELS)}
        self.tick = float(self.stream.time_base or 1)
        self.clock = self._new_clock()
        self.is_damaged = False
        """Something was lost since the last sound keyframe came out of the decoder."""
        self.met_damage = False

    def _new_clock(self) -> Clock:
        step = max(round(1 / min(float(self.stream.guessed_rate or 25), 1000) / self.tick), 1)
        return Clock(self.tick, step, may_jump=bool(self.container.format.flags & Flags.ts_discont.value))

    def packets(self, note: Callable[[Packet], None] | None = None) -> Iterator[Packet]:
        """From the present position, in decoding order, each with a presentation time.

        ``note`` is shown those of all streams.
        """
        clock = self.clock = self._new_clock()
        for packet in self._demux():
            if packet.size and note:
                note(packet)
            if packet.size and packet.stream_index == self.stream.index:
                clock.stamp(packet)
                yield packet

    def _demux(self) -> Iterator[Packet]:
        """MPEG-TS says "try again" after each 64 KiB in which it finds no packet."""
        for _ in range((self.container.size or 0) // 2**15 + 1):
            with suppress(BlockingIOError):
                with suppress(IndexError):  # PyAV's, at the end of a file in which a new stream turned up
                    yield from cast("Iterator[Packet]", self.container.demux())  # pyright: ignore[reportUnknownMemberType]
                return

    def decode(self, packet: Packet | None) -> list[VideoFrame]:
        """The frames that a packet completes; None drains the decoder. A damaged packet gives none."""
        frames: list[VideoFrame] = []
        try:
            frames = self.codec.decode(packet)  # pyright: ignore[reportUnknownMemberType]
            lost = packet is not None and (packet.is_corrupt or is_blank(packet))
        except InvalidDataError:
            lost = True
        lost = lost or any(frame.is_corrupt for frame in frames)
        # These carry their tables from frame to frame, so all that follows damage is noise, up to a keyframe.
        fragile = packet is not None and self.codec.name in ("vp8", "vp9")
        lost = lost or (fragile and any(frame.key_frame for frame in frames) and is_garbled(packet))
        self.is_damaged = lost or (self.is_damaged and not any(frame.key_frame for frame in frames))
        self.met_damage |= lost
        return [] if fragile and self.is_damaged else frames


def is_blank(packet: Packet) -> bool:
    """Whether it is zeros, as in a file whose room was set aside and never filled. Lossless video may be."""
    return packet.size >= 8 and not any(memoryview(packet)[:32]) and packet.stream.codec_context.codec.lossy


@contextmanager
def open_source(path: Path, stream: int | None = None, *, quick: bool = False) -> Generator[Source]:
    """Raises ``UnreadableClip``, also for whatever goes wrong with the file inside the block.

    ``quick`` gives up on a file whose kind does not show in its first kilobytes.
    """
    options = _OPTIONS | ({"formatprobesize": "32768"} if quick else {})
    try:
        _check_file(path)
        # The prefix keeps a name such as "12:30.mp4" from being read as a protocol.
        with av.open(f"file:{path}", container_options=options, metadata_errors="ignore") as container:
            yield Source(path, container, stream)
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableClip(
            f"{path} cannot be read ({error.strerror}); check its path and permissions."
        ) from error
    except (FFmpegError, OSError) as error:
        raise UnreadableClip(f"{path} {_diagnose(path, error.strerror)}.") from error


def orientation(frame: VideoFrame) -> Transpose | None:
    """The turn or flip that shows the frame as a player would, to the nearest right angle."""
    matrix = cast("Any", frame.side_data).get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    kept = (a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)
    a, b, c, d = ((entry > 0) - (entry < 0) for entry in kept)
    return _TURNS.get((a, b, c, d))


def _check_file(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise UnreadableClip(f"{path} is not an ordinary file; name a video file.")
    if status.st_size == 0:
        raise UnreadableClip(f"{path} is empty (0 bytes); copy or download it again.")
    if status.st_size > MAX_BYTES:
        raise UnreadableClip(f"{path} is larger than {MAX_BYTES >> 30} GiB; cut it into shorter clips.")


def _video_streams(path: Path, container: InputContainer) -> list[VideoStream]:
    """Those marked default come first. A cover picture is none."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        holds = "sound but no video" if container.streams.audio else "no video stream"
        raise UnreadableClip(f"{path} holds {holds}; replace it or leave it out.")
    return sorted(streams, key=lambda stream: not stream.disposition & Disposition.default)


def _diagnose(path: Path, reason: str | None) -> str:
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        return f"cannot be read ({error.strerror}); check the disk that holds it"
    if head[4:8] == b"ftyp":
        return "is cut off or damaged, so that its MP4 index cannot be read; copy or download it again"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the video; run `git lfs pull`"
    if head.startswith((b"#EXTM3U", b"ffconcat")):
        return "is a playlist, and those are not followed; give the video file itself"
    return f"is damaged or is not a video file ({reason}); copy it again or convert it to MP4"

"""Opening a file's video stream, safely, with the library's errors turned into ours."""

import stat
import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer
from av.error import FFmpegError, InvalidDataError
from av.stream import Disposition
from av.video.frame import VideoFrame
from av.video.stream import VideoStream
from PIL.Image import Transpose

from ...contracts.errors import UnreadableClip

MAX_BYTES = 64 * 2**30
MAX_PIXELS = 8192 * 8192

Packet = Any
"""``av.Packet``, which is generic in some versions of PyAV and not in others."""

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
    """One file's main video stream. Times here are the file's own."""

    def __init__(self, path: Path, container: InputContainer) -> None:
        self.container = container
        self.stream = _main_stream(path, container)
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

    def packets(self) -> Iterator[Packet]:
        """From the present position, in decoding order, each with a presentation time."""
        following = 0
        step = max(round(1 / float(self.stream.guessed_rate or 25) / self.tick), 1)
        for packet in cast("Iterator[Packet]", self.container.demux(self.stream)):  # pyright: ignore[reportUnknownMemberType]
            if packet.size:
                if packet.pts is None:  # a bare stream has only a rate
                    packet.pts = following if packet.dts is None else packet.dts
                following = packet.pts + (packet.duration or step)
                yield packet

    def decode(self, packet: Packet | None) -> list[VideoFrame]:
        """The frames that a packet completes; None drains the decoder. A damaged packet gives none."""
        try:
            return self.codec.decode(packet)  # pyright: ignore[reportUnknownMemberType]
        except InvalidDataError:
            return []


@contextmanager
def open_source(path: Path) -> Generator[Source]:
    """Raises ``UnreadableClip``, also for whatever goes wrong with the file inside the block."""
    try:
        _check_file(path)
        # The prefix keeps a name such as "12:30.mp4" from being read as a protocol.
        with av.open(f"file:{path}", container_options=_OPTIONS, metadata_errors="ignore") as container:
            yield Source(path, container)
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


def _main_stream(path: Path, container: InputContainer) -> VideoStream:
    """The first stream marked default, else the first; never a cover picture."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        holds = "sound but no video" if container.streams.audio else "no video stream"
        raise UnreadableClip(f"{path} holds {holds}; replace it or leave it out.")
    stream = min(streams, key=lambda stream: not stream.disposition & Disposition.default)
    if cast("object", stream.codec_context) is None:
        raise UnreadableClip(f"{path} uses a codec that cannot be decoded; convert it to H.264.")
    return stream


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

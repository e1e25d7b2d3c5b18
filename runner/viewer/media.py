"""The frames and videos that a page refers to. Each is named by its content, never by its clip."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from ...contracts.base import digest
from ...contracts.errors import UnreadableClip
from ...contracts.media import ClipInfo
from ...serve import video
from .payloads import Video
from .videos import is_unchanged, open_video, video_key

OUR_NAME = re.compile(r"cliphive-[0-9a-f]{32}\.(jpg|mp4|part)")
"""Tells our files from the user's, in the folder beside a page."""
_ROUNDING = 0.0006
"""Seconds. Many files keep times to the millisecond."""


class MediaFiles:
    def __init__(self) -> None:
        self.frames: dict[str, tuple[Path, str]] = {}
        """Each one's run folder, and its name among that run's media."""
        self.videos: dict[str, ClipInfo] = {}

    def add_frame(self, run: Path, file: str) -> str | None:
        """Its name in the page, or ``None`` when the run does not hold it."""
        name = f"cliphive-{digest(file)}.jpg"
        if name not in self.frames and _frame_path(run, file):
            self.frames[name] = run, file
        return name if name in self.frames else None

    def add_video(self, places: Sequence[ClipInfo]) -> Video:
        """One clip, from the first of these files that is still the one that the run saw."""
        found = next(filter(is_unchanged, places), None)
        clip = found or places[0]
        absent = Video(
            file=None,
            problem="moved" if all(_size(Path(each.path)) is None for each in places) else "changed",
            duration=clip.duration,
            frames=clip.frames,
            times=(),
            width=clip.width,
            height=clip.height,
        )
        if found is None:
            return absent
        try:
            times = video.frame_times(found)
        except UnreadableClip:
            return replace(absent, problem="damaged")
        name = f"cliphive-{video_key(found)}.mp4"
        self.videos[name] = found
        is_even = all(abs(time - n * clip.duration / len(times)) < _ROUNDING for n, time in enumerate(times))
        return replace(absent, file=name, problem=None, frames=len(times), times=() if is_even else times)

    def open(self, name: str) -> IO[bytes] | None:
        """A file that browsers can show, for the caller to close. Raises ``OSError``."""
        if name in self.videos:
            return open_video(self.videos[name])
        # Looked up anew: a folder may change while its page is served.
        path = _frame_path(*self.frames[name]) if name in self.frames else None
        return path and path.open("rb")


def leads_out(run: Path, path: Path) -> bool:
    """A run folder may come from someone else, and an archive keeps links."""
    return not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(run))


def _frame_path(run: Path, file: str) -> Path | None:
    media = run / "media"
    path = media / file
    if not re.fullmatch(r"\w[\w.-]*", file, re.ASCII) or not _size(path):
        return None
    return None if (media.is_symlink() or path.is_symlink()) and leads_out(run, path) else path


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size if path.is_file() else None
    except (OSError, ValueError):
        return None

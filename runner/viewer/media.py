"""The frames and videos that a page refers to. Each is named by its content, never by its clip."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ...contracts.base import digest
from ...contracts.media import ClipInfo
from .payloads import Video
from .videos import open_video, video_key

OUR_NAME = re.compile(r"cliphive-[0-9a-f]{32}\.(jpg|mp4|part)")
"""Tells our files from the user's, in the folder beside a page."""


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
        """One clip, from the first of these files that is still there with the size that the run saw."""
        found = next((clip for clip in places if _size(Path(clip.path)) == clip.size), None)
        name = found and f"cliphive-{video_key(found)}.mp4"
        if name and found:
            self.videos.setdefault(name, found)
        clip = found or places[0]
        return Video(
            file=name, duration=clip.duration, frames=clip.frames, width=clip.width, height=clip.height
        )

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

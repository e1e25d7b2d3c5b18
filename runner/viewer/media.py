"""The frames and videos that a page refers to. Each is named by its content, never by its clip."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path

from ...contracts.base import digest
from ...contracts.errors import UnreadableClip
from ...contracts.media import ClipInfo
from ...serve import video


class MediaFiles:
    def __init__(self) -> None:
        self.frames: dict[str, Path] = {}
        self.videos: dict[str, ClipInfo] = {}
        self._converting: dict[str, threading.Lock] = {}

    def add_frame(self, run: Path, name: str) -> str | None:
        """Its name in the page, or ``None`` when the file is gone."""
        # A run folder may come from someone else, and must not name files outside itself.
        if name not in self.frames and re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            path = run / "media" / name
            if _size(path):
                self.frames[name] = path
        return name if name in self.frames else None

    def add_video(self, places: Sequence[ClipInfo]) -> str | None:
        """The name of the first of these files that is still there, with the size that the run saw."""
        for clip in places:
            if _size(Path(clip.path)) == clip.size:
                name = f"{digest(clip.sha256)}.mp4"
                self.videos.setdefault(name, clip)
                return name
        return None

    def path(self, name: str, copies: Path) -> Path | None:
        """A file that browsers can show. Any other video is converted, once, into ``copies``."""
        if name not in self.videos:
            return self.frames.get(name)
        clip, copy = self.videos[name], copies / name
        with self._converting.setdefault(name, threading.Lock()):
            try:
                if copy.exists():
                    return copy
                if video.is_playable(clip):
                    return Path(clip.path)
                video.playable_copy(clip, copy)
            except UnreadableClip:
                return None
        return copy


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size if path.is_file() else None
    except (OSError, ValueError):
        return None

"""The video that a page shows for a clip. It is never the clip's own file, which may hold sound and tags."""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from ...contracts.base import digest
from ...contracts.errors import UnreadableClip
from ...contracts.media import ClipInfo
from ...serve import video
from ...serve.cache_folder import cache_folder, evict
from ...serve.files import replacing
from ...serve.video.identity import file_hash

_RECIPE = "pictures-1"
"""Names how videos are made. It changes when that does, so that earlier ones are not taken for them."""
_KEPT_BYTES = 2 * 2**30


def video_key(clip: ClipInfo) -> str:
    """Stands for the video's content, wherever the clip lies and whatever it is called."""
    return digest(replace(clip, id="", path=""), _RECIPE)


def open_video(clip: ClipInfo) -> IO[bytes] | None:
    """``None`` when the file is not the one that the run saw. Raises ``OSError`` if there is no room.

    Converting is slow, so its result is kept. Any other copy is in no folder, and lasts until it is closed.
    """
    kept = _folder() / f"{video_key(clip)}.mp4"
    with suppress(OSError):
        os.utime(kept)
    with suppress(OSError):
        return kept.open("rb")
    if not is_unchanged(clip):
        return None
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        try:
            if not video.copy_stream(clip, file):
                video.convert(clip, file)
                _keep(file, kept)
        except UnreadableClip:
            return None
        file.seek(0)
        stack.pop_all()
    return file


def trim_kept_videos(since: float) -> None:
    """Drop the least recently used down to the bound, but none that was used since that time."""
    with suppress(OSError):
        evict(_folder(), r"[0-9a-f]{32}\.mp4", _KEPT_BYTES, since - 2)  # some file systems round times down


def _folder() -> Path:
    return cache_folder() / "videos"


def is_unchanged(clip: ClipInfo) -> bool:
    """A dashcam reuses its names and sizes, and a run from someone else may name any video of ours."""
    try:
        path = Path(clip.path)
        return path.is_file() and path.stat().st_size == clip.size and file_hash(path) == clip.sha256
    except (OSError, ValueError):
        return False


def _keep(file: IO[bytes], kept: Path) -> None:
    """A cache that cannot be written costs only time."""
    file.seek(0)
    with suppress(OSError):
        kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(kept) as copy:
            shutil.copyfileobj(file, copy)

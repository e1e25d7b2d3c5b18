"""The report as a file that needs no server."""

import base64
import io
import os
import threading
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from urllib.parse import quote

from ...contracts.base import digest
from ...contracts.errors import SetupError, StorageError
from ...serve.names import some
from .beside import Beside
from .media import MediaFiles
from .page import render_with, script_json
from .report import Report
from .state import Json
from .videos import trim_kept_videos

EMBED_MB = 50.0
"""Megabytes of frames and video that one file may hold."""

_PLAIN_CHARACTERS = 2_000_000
_OUR_PAGE = ' · cliphive</title>\n<link rel="icon" href="data:,">'.encode()
"""In the head of every page that any version has written."""


def _render(
    report: Report, blocks: Iterable[tuple[str, str]], folder: str, embedded: Mapping[str, bytes]
) -> Iterator[str]:
    setup = {"folder": quote(os.fsencode(folder)), "embedded": list(embedded), "update": report.update(0)}
    media = ((f"media-{name}", base64.b64encode(content).decode()) for name, content in embedded.items())
    return render_with(report.title, "main.js", setup, chain(blocks, media))


def _packed(report: Report) -> Iterator[tuple[str, str]]:
    """A small page stays searchable as text. The rest of a large one is deflated, so that it opens sooner."""
    clips = ((f"clip-{place}", report.clip(id)) for place, id in enumerate(report.ids))
    timelines = ((f"timeline-{place}", Json(report.timeline(place))) for place in report.timelines)
    room = _PLAIN_CHARACTERS
    for name, block in chain(clips, timelines):
        text = script_json(block)
        room -= len(text)
        yield name, text if room >= 0 else base64.b64encode(zlib.compress(text.encode())).decode()


def write_page(report: Report, out: Path, *, embed_mb: float = EMBED_MB) -> Path | None:
    """Write the page, whole or not at all. Returns the folder beside it, if some media went there.

    Frames are embedded if they all fit in ``embed_mb``, and videos if they then all fit too.
    What the user should know of the result is added to the report's notes.
    """
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise SetupError(f"{out} is not an HTML file. Give --out a name that ends in .html.")
    if not embed_mb >= 0:
        raise SetupError(f"--embed-mb is {embed_mb}. Give zero or more.")
    beside, began = Beside(out), time.time()
    # Always the same name, so that the next try takes away what a killed one left.
    part = out.with_name(f".cliphive-{digest(os.fsencode(out.name))}.part")
    try:
        _check_replaceable(out)
        report.refresh()
        out.parent.mkdir(parents=True, exist_ok=True)
        blocks = list(_packed(report))  # which names the media
        placer = _Placer(report.media, beside, embed_mb * 1e6)
        embedded = placer.place(report.media.frames, threads=1)
        embedded |= placer.place(report.media.videos, threads=min(4, os.cpu_count() or 1))
        part.unlink(missing_ok=True)
        with part.open("x", encoding="utf-8") as file:
            file.writelines(_render(report, blocks, beside.path.name, embedded))
        part.replace(out)
        foreign = beside.sweep({clip.sha256 for each in report.manifests for clip in each.clips.values()})
    except OSError as error:
        raise StorageError(
            f"{out} cannot be written ({error.strerror}). "
            "Free some space there and in TMPDIR, or choose another folder."
        ) from error
    finally:
        with suppress(OSError):
            part.unlink()
        trim_kept_videos(began)
    if foreign:
        report.notes[f"{beside.path} also holds {some(foreign)}, which the page does not need."] = None
    return beside.path if beside.names else None


def _check_replaceable(out: Path) -> None:
    if not out.exists():
        return
    if out.is_file():
        with out.open("rb") as file:
            head = file.read(2**20)
        if not head or _OUR_PAGE in head:
            return
    raise SetupError(f"{out} is not a page that cliphive wrote. Move it, or give --out another name.")


class _Placer:
    """Holds one kind of media in memory while all of it fits the room, and else puts all of it beside."""

    def __init__(self, media: MediaFiles, beside: Beside, room: float) -> None:
        self._media, self._beside, self._room = media, beside, room
        self._held: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def place(self, names: Collection[str], *, threads: int) -> dict[str, bytes]:
        """Returns the files to embed."""
        self._held = {}
        pool = ThreadPoolExecutor(threads)
        try:
            list(pool.map(self._place, names))
        finally:
            pool.shutdown(cancel_futures=True)
        if self._room >= 0:
            return {name: self._held[name] for name in names if name in self._held}
        for name, content in self._held.items():
            self._beside.put(name, io.BytesIO(content))
        return {}

    def _place(self, name: str) -> None:
        if self._room < 0 and self._beside.keep(name):
            return
        if (file := self._media.open(name)) is None:
            return
        with file:
            with self._lock:
                self._room -= os.fstat(file.fileno()).st_size
            if self._room >= 0:
                self._held[name] = file.read()
            else:
                self._beside.put(name, file)

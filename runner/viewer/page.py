"""The report as HTML, and as a file that needs no server."""

import base64
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import jinja2
import msgspec

from ...contracts.errors import SetupError, StorageError
from .report import Report

EMBED_MB = 50.0
"""Megabytes of frames and video that one file may hold."""

_PLAIN_CHARACTERS = 2_000_000


def render(report: Report, folder: str, embedded: Mapping[str, Path]) -> Iterator[str]:
    """The page, in pieces. Media that is not embedded is loaded from ``folder``, a relative address."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("assets")), autoescape=True
    )
    return templates.get_template("page.html").generate(
        title=report.title,
        index=_json({**report.index, "folder": quote(os.fsencode(folder)), "embedded": list(embedded)}),
        blocks=_packed(report.blocks),
        media=((name, base64.b64encode(path.read_bytes()).decode()) for name, path in embedded.items()),
    )


def _packed(blocks: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """A small page stays searchable as text. The rest of a large one is deflated, so that it opens sooner."""
    room = _PLAIN_CHARACTERS
    for name, block in blocks.items():
        text = _json(block)
        room -= len(text)
        yield name, text if room >= 0 else f'"{base64.b64encode(zlib.compress(text.encode())).decode()}"'


def _json(data: object) -> str:
    """With no ``<`` in it, no text can end its script element. NaN becomes null."""
    return msgspec.json.encode(data).decode().replace("<", "\\u003c")


def write_page(report: Report, out: Path, *, embed_mb: float = EMBED_MB) -> Path | None:
    """Write the page, whole or not at all. Returns the folder beside it, if some media went there.

    Frames are embedded if they all fit in ``embed_mb``, and videos if they then all fit too.
    """
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise SetupError(f"{out} is not an HTML file. Give --out a name that ends in .html.")
    if not embed_mb >= 0:
        raise SetupError(f"--embed-mb is {embed_mb}. Give zero or more.")
    folder = out.with_name(f"{out.stem}_files")
    part = out.with_name(f".{secrets.token_hex(8)}.part")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".cliphive-", dir=out.parent) as copies:
            embedded: dict[str, Path] = {}
            beside: dict[str, Path] = {}
            room = embed_mb * 1e6
            for files in (report.media.frames, _videos(report, folder, Path(copies))):
                room -= sum(path.stat().st_size for path in files.values())
                (embedded if room >= 0 else beside).update(files)
            for name, path in beside.items():
                _place(path, folder / name)
            with part.open("w", encoding="utf-8") as file:
                file.writelines(render(report, folder.name, embedded))
        part.replace(out)
    except OSError as error:
        raise StorageError(
            f"{out} cannot be written ({error.strerror}). Free some space or choose another folder."
        ) from error
    finally:
        with suppress(OSError):
            part.unlink()
    return folder if beside else None


def _videos(report: Report, folder: Path, copies: Path) -> dict[str, Path]:
    def playable(name: str) -> Path | None:
        earlier = folder / name
        return earlier if earlier.is_file() else report.media.path(name, copies)

    pool = ThreadPoolExecutor(min(4, os.cpu_count() or 1))
    try:
        paths = zip(report.media.videos, pool.map(playable, report.media.videos), strict=True)
        return {name: path for name, path in paths if path is not None}
    finally:
        pool.shutdown(cancel_futures=True)


def _place(source: Path, target: Path) -> None:
    """A name stands for its content, so a file that an earlier page put there is kept."""
    if not target.exists():
        target.parent.mkdir(exist_ok=True)
        Path(shutil.copyfile(source, target.with_suffix(".part"))).replace(target)

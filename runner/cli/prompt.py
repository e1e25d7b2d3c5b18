"""``cliphive prompt``."""

import json as jsonlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anyio

from ...contracts.errors import SetupError
from ...contracts.media import Media
from ...contracts.questions import Party
from ...contracts.words import counted, plain
from ...serve.files import storage_errors
from ...serve.names import slug
from ...serve.video import contact_sheet
from ..experiment import Experiment
from .common_flags import Flag
from .flags import with_settings
from .preview import preview_call

_MARK = b"cliphive contact sheet"
"""Follows the picture in a sheet's file. Viewers ignore it, and it is gone once the user edits the sheet."""


@with_settings
def prompt(
    experiment: str | None = None,
    /,
    *,
    clip: str | None = None,
    question: str | None = None,
    party: Party = "self",
    sheet: Path | None = None,
    json: Flag = False,
    **settings: Any,
) -> None:
    """Print exactly what one call would send, and write a contact sheet of its frames.

    Parameters
    ----------
    experiment
        As for `run`.
    clip
        A clip's id. Default: the first.
    question
        A question's id. Default: the clip's first call.
    party
        Whom a party question is about.
    sheet
        Where to write the frames. Default: ./CLIP-frames.jpg. Only an earlier sheet is replaced.
    json
        Print the request's body whole, frames included.
    """
    found = anyio.run(
        preview_call, Experiment.load(experiment, **settings), clip, question, party, backend="trio"
    )
    print(found.body.decode() if json else plain("\n".join(_readable(jsonlib.loads(found.body)))))
    for note in found.notes:
        print(f"\n{plain(note)}", file=sys.stderr)
    if found.media is None:
        return
    spec = found.media.spec
    sheet = sheet or Path(f"{slug(spec.clip.id)}-frames.jpg")
    _write_sheet(found.media, sheet)
    frames = counted(len(found.media.times or spec.times), "frame")
    shown = f"{sheet} shows the {frames} of {spec.width}x{spec.height}: about {found.media_tokens:,} tokens."
    print(f"\n{plain(shown)}", file=sys.stderr)


def _write_sheet(media: Media, path: Path) -> None:
    with storage_errors(path):
        if path.is_file() and (size := path.stat().st_size):
            with path.open("rb") as file:
                file.seek(max(0, size - len(_MARK)))
                if file.read() != _MARK:
                    raise SetupError(
                        f"{path} was not written by cliphive. Move it, or give --sheet another name."
                    )
        contact_sheet(media, path)
        with path.open("ab") as file:
            file.write(_MARK)


def _readable(body: dict[str, Any]) -> Iterator[str]:
    for message in body.pop("messages"):
        yield f"--- {message['role']} ---"
        content = message["content"]
        parts: list[dict[str, Any]] = (
            [{"type": "text", "text": content}] if isinstance(content, str) else content
        )
        for part in parts:
            kind = part["type"]
            yield part["text"] if kind == "text" else f"<{kind}: {len(part[kind]['url']):,} bytes>"
    yield "--- settings ---"
    for name, value in body.items():
        yield f"{name}: {jsonlib.dumps(value, ensure_ascii=False)}"

"""A served page finds a search's hits itself, as a file does. This spares it the clips that have none."""

import time
import unicodedata
from collections.abc import Iterator

from ..folder.stored import StoredClip
from .payloads import Sifted
from .state import ReportState

_SECONDS, _MOST_FOUND = 0.5, 20
"""One stretch of the list ends at either, so that the page can show its hits meanwhile."""


def sift(state: ReportState, text: str, start: int) -> Sifted:
    sought, without, found = _folded(text), list[str](), 0
    names, deadline = list(state.names.items()), time.monotonic() + _SECONDS
    for place in range(max(start, 0), len(names)):
        id, name = names[place]
        texts = {text for clip in state.load(name) for text in _said(clip)}
        if sought in _folded("\n".join(map(state.paths.text, texts))):
            found += 1
        else:
            without.append(id)
        if found == _MOST_FOUND or time.monotonic() > deadline:
            return Sifted(without=without, next=place + 1)
    return Sifted(without=without, next=None)


def _said(clip: StoredClip) -> Iterator[str]:
    """At least every field that ``hits.js`` looks in."""
    for call in clip.calls.values():
        yield from (call.reply.text, call.reply.reasoning, call.reply.refusal)
        yield call.item.question if call.item else ""
    for answer in (record.answer for record in (*clip.latest.values(), *clip.beside.values())):
        yield from (answer.question, answer.demoted_from or "")
        for each in (answer, *answer.votes):
            yield from (each.status, each.value or "", each.reason)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()

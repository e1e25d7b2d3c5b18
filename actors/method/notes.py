"""What a writer's reply keeps, and how much of it a reader has room for."""

import re
import string
import sys
from collections.abc import Sequence

from ...contracts.base import Value
from ...contracts.media import ClipInfo
from ...contracts.model import Reply
from ...serve.model.tokens import media_tokens, text_tokens
from .parse_text import as_list, as_number, body_of, objects, string_or_empty
from .plan import LONGEST_PAST_REASON, Plan, View

_KEEP = re.compile(r"(?:^[ *]{0,4}[Kk]eep[ *]{0,4}:|\bKEEP:)(.*)", re.MULTILINE)
_KEEP_IN_CUT_JSON = re.compile(r'"keep":\s{0,32}\[([^\]]*)\]?')
_NOTES = re.compile(r"""^[\s*{,]*"?notes["*]* ?:[ *"]*""", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\d.])\d{1,6}(?:\.\d{1,6})?")
_ESTIMATE_MARGIN = 1.25
_TEMPLATE_TOKENS = 64


class Kept(Value, frozen=True):
    """What a writer keeps: the times of frames, in order, and notes."""

    times: tuple[float, ...]
    notes: str


def read_kept(reply: Reply, shown: Sequence[float], start: float, end: float) -> Kept:
    """A time keeps the nearest frame that was shown; one outside the chunk keeps nothing."""
    text = body_of(reply).text
    fields = next((each for each, _ in objects(text) if "keep" in each or "notes" in each), None)
    if fields is not None:
        wanted, notes = map(as_number, as_list(fields.get("keep"))), string_or_empty(fields.get("notes"))
    else:
        keep = _KEEP_IN_CUT_JSON if _KEEP_IN_CUT_JSON.search(text) else _KEEP
        lists = (match[1].partition("NOTES:")[0] for match in keep.finditer(text))
        wanted = (float(number) for each in lists for number in _NUMBER.findall(each))
        rest = keep.sub(lambda match: match[1].partition("NOTES:")[2], text)
        notes = string_or_empty(_NOTES.sub("", rest))
    inside = {time for time in wanted if time is not None and start <= time <= end}
    nearest = {min(shown, key=lambda frame: abs(frame - time)) for time in inside}
    wordy = notes.strip(string.punctuation + string.whitespace)  # a small model may write only punctuation
    return Kept(times=tuple(sorted(nearest)), notes=" ".join(notes.split()) if wordy else "")


def fit_notes(notes: Sequence[str], room: int) -> str:
    """Join notes within ``room`` bytes. The longest are cut first, so no part of the video loses all."""
    share, left = room, room
    for index, size in enumerate(sorted(len(note.encode()) + 1 for note in notes)):
        if size > (share := left // (len(notes) - index)):
            break
        left -= size
    return "\n".join(filter(None, (cut(note, share - 1) for note in notes)))


def room_for_notes(plan: Plan, clip: ClipInfo, n_kept: int) -> int:
    """Bytes. No tokenizer makes more than a token of a byte, so the notes fit whatever they hold."""
    method = plan.method
    if plan.profile.context is None:
        return sys.maxsize
    frames = plan.windows.frames(clip, [clip.duration] * n_kept, "kept") if n_kept else None
    rest = text_tokens(plan.system + plan.context(View(notes="."), frames)) + plan.longest_tail
    rest += media_tokens(plan.profile, frames) if frames else 0
    if method.history != "A0":
        each = 16 + (LONGEST_PAST_REASON if method.history == "A2" else 0)
        questions = plan.ledger.for_clip(clip.id).values()
        rest += sum(len(q.items) * (text_tokens(q.text) + each) for q in questions)
    free = plan.profile.context - plan.profile.max_tokens - _TEMPLATE_TOKENS - round(rest * _ESTIMATE_MARGIN)
    return max(0, free)


def cut(text: str, size: int) -> str:
    return text.encode()[: max(0, size)].decode(errors="ignore")


def spread(times: Sequence[float], most: int) -> list[float]:
    """At most that many, evenly through the list."""
    count = min(most, len(times))
    return [times[(2 * index + 1) * len(times) // (2 * count)] for index in range(count)]

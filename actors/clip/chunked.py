"""The strategy for long videos: a writer keeps what matters of each chunk, and readers answer from that."""

import re
from collections.abc import Iterable, Sequence

from ...contracts.base import Value
from ...contracts.model import Reply
from ...contracts.records import EventRecord, Record
from ...serve.model.tokens import media_tokens, text_tokens
from .clip import Clip
from .plan import LONGEST_PAST_REASON, View
from .replies import as_list, as_number, as_text, body_of, objects, repetition
from .schemas import writer_schema

_KEEP = re.compile(r"""(?:^[ *]{0,4}keep[ *]{0,4}:|\bKEEP:|"keep": {0,4}\[)([^\n\]]*)\]?""", re.MULTILINE)
_NOTES = re.compile(r"""^[\s*{,]*"?notes["*]* ?:[ *"]*""", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\d.])\d{1,6}(?:\.\d{1,6})?")
_BYTES_PER_WORD = 7
_ESTIMATE_MARGIN = 1.25
_TEMPLATE_TOKENS = 64


class Kept(Value, frozen=True):
    times: tuple[float, ...]
    notes: str


async def chunked(clip: Clip) -> None:
    """One writer call for each chunk, with only that chunk's frames in memory, then the questions."""
    plan, method = clip.plan, clip.plan.method
    spans = plan.windows.chunks(clip.info)
    room = 0 if method.keep == "frames" else _room_for_notes(clip)
    frames = 0 if method.keep == "notes" else -(-method.keep_frames // len(spans))
    words = 0 if method.keep == "frames" else min(150, max(10, room // len(spans) // _BYTES_PER_WORD))
    times: list[float] = []
    notes: list[str] = []
    for start, end in spans:
        video = clip.video(start, end)
        reply = await clip.say(
            plan.prompts.render("writer", start=f"{start:g}", end=f"{end:g}", frames=frames, words=words),
            video,
            schema=writer_schema(video.times, frames=frames, notes=words > 0, brief=plan.profile.brief),
        )
        clip.release(video)
        kept = read_kept(reply, video.times, start, end)
        chosen, note = _spread(kept.times, frames), kept.notes if words else ""
        times += chosen
        notes += [_cut(f"[{start:.0f}-{end:.0f} s] {note}", room)] if note else []
        await clip.log(
            "chunk",
            start=start,
            end=end,
            keep=method.keep,
            times=chosen,
            note_bytes=len(note.encode()),
            ran_away=reply.finish_reason in ("length", "repetition")
            or repetition(note) >= plan.rules.repetition_limit,
        )
    times = _spread(times, method.keep_frames)
    clip.n_kept = len(times)
    await clip.interview(notes=fit_notes(notes, room), times=times)


def read_kept(reply: Reply, shown: Sequence[float], start: float, end: float) -> Kept:
    """A time keeps the nearest frame that was shown; one outside the chunk keeps nothing."""
    text = body_of(reply).text
    fields = next((each for each, _ in objects(text) if "keep" in each or "notes" in each), None)
    if fields is not None:
        wanted, notes = map(as_number, as_list(fields.get("keep"))), as_text(fields.get("notes"))
    else:
        lists = [re.split("NOTES:", match[1], maxsplit=1) for match in _KEEP.finditer(text)]
        wanted = (float(number) for parts in lists for number in _NUMBER.findall(parts[0]))
        rest = _KEEP.sub(lambda match: match[1].partition("NOTES:")[2], text)
        notes = as_text(_NOTES.sub("", rest))
    inside = {time for time in wanted if time is not None and start <= time <= end}
    nearest = {min(shown, key=lambda frame: abs(frame - time)) for time in inside}
    return Kept(times=tuple(sorted(nearest)), notes=" ".join(notes.split()))


def fit_notes(notes: Sequence[str], room: int) -> str:
    """Join notes within ``room`` bytes. The longest are cut first, so no part of the video loses all."""
    share, left = room, room
    for index, size in enumerate(sorted(len(note.encode()) + 1 for note in notes)):
        if size > (share := left // (len(notes) - index)):
            break
        left -= size
    return "\n".join(filter(None, (_cut(note, share - 1) for note in notes)))


def writer_faults(records: Iterable[Record]) -> list[str]:
    """What one clip's records show to be wrong with its writers, a sentence each."""
    chunks = [each.data for each in records if isinstance(each, EventRecord) and each.name == "chunk"]
    if not chunks:
        return []
    faults: list[str] = []
    if chunks[0]["keep"] != "notes" and not any(chunk["times"] for chunk in chunks):
        faults.append("The writers kept no frame; try --decoding schema and --temperature 0.")
    if chunks[0]["keep"] != "frames" and not any(chunk["note_bytes"] for chunk in chunks):
        faults.append("The writers left no notes; try --decoding schema and --temperature 0.")
    if runaways := sum(chunk["ran_away"] for chunk in chunks):
        faults.append(
            f"{runaways} of {len(chunks)} writers repeated themselves or wrote up to max_tokens; "
            "read their replies, and raise --max-tokens if they were still making sense."
        )
    return faults


def _room_for_notes(clip: Clip) -> int:
    """Bytes. No tokenizer makes more than a token of a byte, so the notes fit whatever they hold."""
    plan, method = clip.plan, clip.plan.method
    if plan.profile.context is None:
        return method.keep_bytes
    frames = plan.windows.frames(clip.info, [clip.duration] * method.keep_frames, "kept")
    rest = text_tokens(plan.system + plan.context(View(notes="."), frames)) + plan.longest_tail
    rest += 0 if method.keep == "notes" else media_tokens(plan.profile, frames)
    if method.history != "A0":
        each = 16 + (LONGEST_PAST_REASON if method.history == "A2" else 0)
        rest += sum(len(q.items) * (text_tokens(q.text) + each) for q in clip.questions.values())
    free = plan.profile.context - plan.profile.max_tokens - _TEMPLATE_TOKENS - round(rest * _ESTIMATE_MARGIN)
    return max(0, min(method.keep_bytes, free))


def _cut(text: str, size: int) -> str:
    return text.encode()[: max(0, size)].decode(errors="ignore")


def _spread(times: Sequence[float], most: int) -> list[float]:
    """At most that many, evenly through the list."""
    count = min(most, len(times))
    return [times[(2 * index + 1) * len(times) // (2 * count)] for index in range(count)]

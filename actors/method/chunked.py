"""The strategy for long videos: a writer keeps what matters of each chunk, and readers answer from that."""

import re
import string
from collections.abc import Iterable, Sequence
from functools import partial

from ...contracts.answers import Answer
from ...contracts.base import Value
from ...contracts.media import ClipInfo
from ...contracts.model import Reply
from ...contracts.questions import Item
from ...contracts.records import EventRecord, Record
from ...serve.model.tokens import media_tokens, text_tokens
from .clip import Clip
from .parse_text import as_list, as_number, as_text, body_of, objects, repetition, was_cut
from .plan import LONGEST_PAST_REASON, Plan, View
from .schemas import writer_schema

_KEEP = re.compile(r"(?:^[ *]{0,4}[Kk]eep[ *]{0,4}:|\bKEEP:)(.*)", re.MULTILINE)
_KEEP_IN_CUT_JSON = re.compile(r'"keep":\s{0,32}\[([^\]]*)\]?')
_NOTES = re.compile(r"""^[\s*{,]*"?notes["*]* ?:[ *"]*""", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\d.])\d{1,6}(?:\.\d{1,6})?")
_BYTES_PER_WORD = 7
_ESTIMATE_MARGIN = 1.25
_TEMPLATE_TOKENS = 64
_FILLER = "At 12.5 s a white van in lane 2 slows, and turns left. "


class Kept(Value, frozen=True):
    times: tuple[float, ...]
    notes: str


async def chunked(clip: Clip) -> None:
    """One writer call for each chunk, with only that chunk's frames in memory, then the questions."""
    plan, method = clip.plan, clip.plan.method
    if not plan.shows_whole(clip.info):
        await clip.interview()
        return
    spans = plan.windows.chunks(clip.info)
    frames, words = _shares(plan, clip.info)
    times: list[float] = []
    notes: list[str] = []
    runaways = 0
    for start, end in spans:
        video = clip.video(start, end)
        reply = await clip.say(
            plan.prompts.render("writer", start=f"{start:g}", end=f"{end:g}", frames=frames, words=words),
            video,
            schema=writer_schema(video.times, frames=frames, notes=words > 0, brief=plan.profile.brief),
        )
        clip.release(video)
        if reply.withheld:  # readers would be blamed for what they were never told
            withheld = partial(_withheld, reply.withheld)
            await clip.interview(ask=withheld, ask_tag=withheld)
            return
        kept = read_kept(reply, video.times, start, end)
        chosen, note = _spread(kept.times, frames), kept.notes if words else ""
        times += chosen
        notes += [_cut(f"[{start:.0f}-{end:.0f} s] {note}", method.keep_bytes)] if note else []
        runaways += not ended_well(reply) and (
            was_cut(reply) or repetition(note) >= plan.rules.repetition_limit
        )
        await clip.log("chunk", start=start, end=end, times=chosen, notes=note)
    times = _spread(times, method.keep_frames)
    clip.n_kept = len(times)
    fitted = fit_notes(notes, _room_for_notes(plan, clip.info, len(times)))
    await clip.log(
        "kept",
        keep=method.keep,
        times=times,
        written_bytes=len("\n".join(notes).encode()),
        note_bytes=len(fitted.encode()),
        writers=len(spans),
        runaways=runaways,
    )
    await clip.interview(notes=fitted, times=times)


def fullest_view(plan: Plan, clip: ClipInfo) -> View:
    """What readers see if every writer keeps all that it is asked to. The notes are filler."""
    frames, words = _shares(plan, clip)
    spans = plan.windows.chunks(clip)
    shown = [time for span in spans for time in plan.windows.span(clip, *span).times]
    times = _spread(shown, plan.method.keep_frames if frames else 0)
    written = len(spans) * min(words, plan.profile.max_tokens) * _BYTES_PER_WORD
    size = min(written, _room_for_notes(plan, clip, len(times)))
    return View(notes=_cut(_FILLER * (size // len(_FILLER) + 1), size), times=tuple(times))


def ended_well(reply: Reply) -> bool:
    """The model closed its JSON and stopped by itself, so whatever it repeated, it was not stuck."""
    return reply.finish_reason == "stop" and any(objects(body_of(reply).text))


async def _withheld(cause: str, item: Item) -> Answer:
    return Answer(
        question=item.question, party=item.party, status="provider_fail", reason=cause, withheld=True
    )


def read_kept(reply: Reply, shown: Sequence[float], start: float, end: float) -> Kept:
    """A time keeps the nearest frame that was shown; one outside the chunk keeps nothing."""
    text = body_of(reply).text
    fields = next((each for each, _ in objects(text) if "keep" in each or "notes" in each), None)
    if fields is not None:
        wanted, notes = map(as_number, as_list(fields.get("keep"))), as_text(fields.get("notes"))
    else:
        keep = _KEEP_IN_CUT_JSON if _KEEP_IN_CUT_JSON.search(text) else _KEEP
        lists = (match[1].partition("NOTES:")[0] for match in keep.finditer(text))
        wanted = (float(number) for each in lists for number in _NUMBER.findall(each))
        rest = keep.sub(lambda match: match[1].partition("NOTES:")[2], text)
        notes = as_text(_NOTES.sub("", rest))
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
    return "\n".join(filter(None, (_cut(note, share - 1) for note in notes)))


def writer_faults(records: Iterable[Record]) -> list[str]:
    """What one clip's records show to be wrong with its writers, a sentence each."""
    faults: list[str] = []
    for kept in (each.data for each in records if isinstance(each, EventRecord) and each.name == "kept"):
        # Under --keep both, either is enough for a reader, and the choice is the model's.
        if not kept["times"] and not kept["written_bytes"]:
            lacks = {"notes": "kept no frame", "frames": "left no notes"}
            faults += [
                f"The writers {lack}; try --decoding schema and --temperature 0."
                for excused, lack in lacks.items()
                if kept["keep"] != excused
            ]
        if kept["written_bytes"] and not kept["note_bytes"]:
            faults.append("The context has no room for the notes; lower --keep-frames or --max-tokens.")
        if kept["runaways"]:
            faults.append(
                f"{kept['runaways']} of {kept['writers']} writers repeated themselves or wrote up to "
                "max_tokens; read their replies, and raise --max-tokens if they were still making sense."
            )
    return faults


def _shares(plan: Plan, clip: ClipInfo) -> tuple[int, int]:
    """The frames and the words that each writer may keep."""
    method, writers = plan.method, len(plan.windows.chunks(clip))
    frames = 0 if method.keep == "notes" else method.keep_frames
    room = _room_for_notes(plan, clip, frames)
    words = 0 if method.keep == "frames" else min(150, max(10, room // writers // _BYTES_PER_WORD))
    return -(-frames // writers), words


def _room_for_notes(plan: Plan, clip: ClipInfo, n_kept: int) -> int:
    """Bytes. No tokenizer makes more than a token of a byte, so the notes fit whatever they hold."""
    method = plan.method
    if plan.profile.context is None:
        return method.keep_bytes
    frames = plan.windows.frames(clip, [clip.duration] * n_kept, "kept") if n_kept else None
    rest = text_tokens(plan.system + plan.context(View(notes="."), frames)) + plan.longest_tail
    rest += media_tokens(plan.profile, frames) if frames else 0
    if method.history != "A0":
        each = 16 + (LONGEST_PAST_REASON if method.history == "A2" else 0)
        questions = plan.ledger.for_clip(clip.id).values()
        rest += sum(len(q.items) * (text_tokens(q.text) + each) for q in questions)
    free = plan.profile.context - plan.profile.max_tokens - _TEMPLATE_TOKENS - round(rest * _ESTIMATE_MARGIN)
    return max(0, min(method.keep_bytes, free))


def _cut(text: str, size: int) -> str:
    return text.encode()[: max(0, size)].decode(errors="ignore")


def _spread(times: Sequence[float], most: int) -> list[float]:
    """At most that many, evenly through the list."""
    count = min(most, len(times))
    return [times[(2 * index + 1) * len(times) // (2 * count)] for index in range(count)]

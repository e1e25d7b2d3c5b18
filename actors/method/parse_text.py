"""Finding the parts of a raw reply. Everything here takes time in proportion to the text."""

import json
import math
import re
from collections.abc import Iterator
from typing import cast

from ...contracts.base import Value
from ...contracts.model import Reply

Fields = dict[str, object]

_OBJECT_START = re.compile(r'\{\s*"')
_FENCE = re.compile(r"```[a-zA-Z]*")
_SPELLINGS = {
    "<think>": (
        "◁think▷",  # Kimi-VL
        "[think]",  # Magistral, Ministral
        "<seed:think>",
        "<mm:think>",  # MiniMax
        "<|start_thinking|>",  # Command
        "<|channel>thought",  # Gemma 4
        "<|channel|>analysis<|message|>",  # gpt-oss
        "<|open|>think<|sep|>",  # Kimi K3
        "<thinking>",
    ),
    "</think>": (
        "◁/think▷",
        "[/think]",
        "</seed:think>",
        "</mm:think>",
        "<|end_thinking|>",
        "<channel|>",
        "<|channel|>final<|message|>",
        "<|channel|>final <|constrain|>json<|message|>",
        "<|close|>think<|sep|>",
        "</thinking>",
        "[begin final response]",  # Apriel
    ),
    "<answer>": (),
    "</answer>": (),
    "<scene>": (),
    "</scene>": (),
}
_TAGS = {spelling: tag for tag, spellings in _SPELLINGS.items() for spelling in (tag, *spellings)}
_TAG = re.compile("|".join(map(re.escape, _TAGS)), re.IGNORECASE | re.ASCII)
# These stand around all that follows the thinking, or end the turn, and so tell nothing.
_WRAPPER = re.compile(
    r"</?response>|<\|(?:START|END)_(?:RESPONSE|TEXT)\|>|<\|(?:open|close)\|>(?:response|message)<\|sep\|>"
    r"|\[END FINAL RESPONSE\]|<\|(?:end|return|im_end|eot_id)\|>|<turn\|>"
)
_BOX_EDGE = re.compile(r"<\|(?:begin|end)_of_box\|>")  # GLM-V
_BOX = re.compile(r"<\|begin_of_box\|>([^<]*)<\|end_of_box\|>")
_SENTENCE_END = re.compile(r"[.!?。]\s|\n")
_WORD = re.compile(r"\w+")
# A failed decode costs a pass over the text, so their number is bounded.
_MOST_FAILED_DECODES = 32
_LONGEST_LEAD_IN = 80


class Body(Value, frozen=True):
    """The part of a reply that may hold the answer."""

    text: str
    cut: bool
    """The server stopped the model before this part was over."""
    boxes: tuple[str, ...] = ()
    """What the model marked as final within the text."""
    unsure: bool = False
    """It came as reasoning, with no reply after it, so it may be mere thought."""


def was_cut(reply: Reply) -> bool:
    return reply.finish_reason in ("length", "repetition")


def body_of(reply: Reply) -> Body:
    """Drop the thinking and the ``<scene>`` block, and unwrap ``<answer>``, however a model spells them.

    A server that waits in vain for the end of the thinking gives all of a finished reply as reasoning.
    """
    misplaced = not reply.text.strip() and reply.finish_reason == "stop"
    raw = reply.reasoning if misplaced else reply.text
    body = _untagged(_WRAPPER.sub("", raw), cut=was_cut(reply), thought_over=bool(reply.reasoning))
    text = _BOX_EDGE.sub("", body.text).strip()
    boxes = tuple(_BOX.findall(body.text.rpartition("}")[2]))  # one inside an object is read with it
    unsure = misplaced and not raw.rstrip(". \n").endswith(("<|end_of_box|>", "</answer>"))
    is_marked = bool(boxes) or "</answer>" in raw
    if unsure and (is_marked or ("{" in text and not text.rstrip("` \n").endswith("}"))):
        text, boxes = "", ()  # the model went on after it, so that was a draft
    return Body(text=text, cut=body.cut, boxes=boxes, unsure=unsure)


def thinking_of(reply: Reply) -> str:
    """What the model thought before its body, without the markers. A cut may have left it unfinished."""
    if not reply.text.strip() and reply.finish_reason == "stop":  # ``body_of`` takes that for the reply
        return ""
    text = _WRAPPER.sub("", reply.text)
    marks = [(_TAGS[tag.group().lower()], tag.start()) for tag in _tags(text)]
    names = [name for name, _ in marks]
    ends = [start for name, start in marks if name == "</think>"]
    thought = text[: ends[-1]] if ends else text if "<think>" in names else ""
    return f"{reply.reasoning}\n{_TAG.sub('', thought)}".strip()


def ended_well(reply: Reply) -> bool:
    """The model closed its JSON and stopped by itself, so whatever it repeated, it was not stuck."""
    return reply.finish_reason == "stop" and any(objects(body_of(reply).text))


def _untagged(text: str, *, cut: bool, thought_over: bool) -> Body:
    kept: list[str] = []
    answers: list[str] = []
    inside, position = "", 0
    for tag in _tags(text):
        name, piece = _TAGS[tag.group().lower()], text[position : tag.start()]
        if name == "</think>":
            # A chat template may open the block, so all that came before was thought.
            kept, answers, inside, thought_over = [], [], "", True
        elif inside == "<think>":
            pass
        elif name == "</answer>":
            answers.append(piece)
            inside = ""
        else:
            if inside != "<scene>":
                kept.append(piece)
            inside = "" if name == "</scene>" else name
        position = tag.end()
    if inside == "<answer>":
        return Body(text="\n".join([*answers, text[position:]]).strip(), cut=cut)
    if answers:
        return Body(text="\n".join(answers).strip(), cut=False)
    rest = "\n".join(kept if inside else [*kept, text[position:]]).strip()
    return Body(text="" if cut and not thought_over and _may_be_thought(rest) else rest, cut=cut)


def _tags(text: str) -> Iterator[re.Match[str]]:
    """Tags, less those that a JSON object merely quotes."""
    if not _TAG.search(text):
        return
    spans = ((start, end) for start, end, _ in _decoded(text))
    span = next(spans, None)
    for tag in _TAG.finditer(text):
        while span and span[1] <= tag.start():
            span = next(spans, None)
        if not span or tag.start() < span[0]:
            yield tag


def _may_be_thought(text: str) -> bool:
    """JSON amid prose that was then cut may be a draft, in a block that the chat template opened."""
    lead_in, brace, _ = text.partition("{")
    lead_in = _FENCE.sub("", lead_in).strip()
    return bool(brace and lead_in) and not (len(lead_in) <= _LONGEST_LEAD_IN and lead_in.endswith(":"))


def _no_conflict(pairs: list[tuple[str, object]]) -> Fields:
    fields: Fields = {}
    for key, value in pairs:
        if fields.setdefault(key.lower(), value) != value and key.lower() in ("status", "value"):
            raise ValueError(f"two values for {key}")
    return fields


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_no_conflict)


def _decoded(text: str) -> Iterator[tuple[int, int, Fields]]:
    position = failures = 0
    while failures < _MOST_FAILED_DECODES and (match := _OBJECT_START.search(text, position)):
        try:
            fields, position = _DECODER.raw_decode(text, match.start())
        except (ValueError, RecursionError):
            position, failures = match.end(), failures + 1
        else:
            yield match.start(), position, fields


def objects(text: str) -> Iterator[tuple[Fields, bool]]:
    """Each whole JSON object in the text, with keys in lower case, and whether it is all of the text."""
    for start, end, fields in _decoded(text):
        yield fields, end - start == len(text)


def as_fields(value: object) -> Fields:
    return cast(Fields, value) if isinstance(value, dict) else {}


def as_list(value: object) -> list[object]:
    return cast(list[object], value) if isinstance(value, list) else []


def string_or_empty(value: object) -> str:
    """JSON can spell half a surrogate pair, which no record could hold."""
    return value.encode(errors="replace").decode().strip() if isinstance(value, str) else ""


def as_number(value: object) -> float | None:
    """A finite number, also from ``"1.5"`` or ``"1.5s"``."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        number = float(value.strip().removesuffix("s") if isinstance(value, str) else value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def repetition(text: str) -> float:
    """The share of sentences that nearly repeat earlier ones, from 0 to 1.

    A sentence repeats when four in five of its word pairs have been seen. A long stretch with no
    full stop counts as one sentence for every 24 words, so that a loop inside it shows too.
    In JSON, keys, numbers and labels recur by design, so each free text in it is measured by itself.
    """
    prose: list[str] = []
    repeats: list[bool] = []
    seen: set[str] = set()
    position = 0
    for start, end, fields in _decoded(text):
        prose.append(text[position:start])
        repeats += [True] if text[start:end] in seen else _repeats_within(fields)
        seen.add(text[start:end])
        position = end
    repeats += _repeats("\n".join([*prose, text[position:]]))
    return sum(repeats) / len(repeats) if repeats else 0.0


def _repeats_within(fields: Fields) -> list[bool]:
    repeats: list[bool] = []
    values: list[object] = [fields]
    while values:
        value = values.pop()
        values += [*as_fields(value).values(), *as_list(value)]
        repeats += _repeats(value) if isinstance(value, str) and len(value.split()) > 1 else []
    return repeats or [False]


def _repeats(text: str) -> Iterator[bool]:
    seen: set[tuple[str, str]] = set()
    for sentence in _SENTENCE_END.split(text.casefold()):
        words = _WORD.findall(sentence)
        for start in range(0, len(words), 24):
            run = words[start : start + 24]
            pairs = set(zip(run, run[1:] or [""], strict=False))
            yield len(pairs & seen) >= 0.8 * len(pairs)
            seen |= pairs

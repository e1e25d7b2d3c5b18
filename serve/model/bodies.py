"""Builds a chat request's body around media that is already encoded.

A request is a system message and one user turn: media, context, question. With ``fold_system`` it is
that turn alone, so there are never two turns of one role to merge.
"""

from typing import Any

import msgspec

from ...contracts.model import Message, Request
from .attachments import MediaParts, text_part
from .dialects import merged

_GAP = "\n\n"
"""Ends each text that another follows, since most chat templates join parts with nothing between."""


def messages(request: Request, media: tuple[str | None, ...], *, fold_system: bool) -> tuple[Message, ...]:
    """What is sent. ``body`` encodes these very messages, so the record cannot differ from the wire."""
    folded = (request.system + _GAP,) if request.system and fold_system else ()
    context = (request.context + _GAP,) if request.context else ()
    user = Message(role="user", parts=(*folded, *media, *context, request.text))
    return (
        (Message(role="system", parts=(request.system,)), user) if request.system and not folded else (user,)
    )


def sampling(request: Request, n: int, *, stream: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "seed": request.seed,
    }
    if n > 1:
        fields["n"] = n
    if request.schema is not None:
        schema = {"name": request.purpose, "schema": request.schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    if request.top_logprobs:
        fields |= {"logprobs": True, "top_logprobs": request.top_logprobs}
    if stream:
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
    return fields


def body(
    fields: dict[str, Any], sent: tuple[Message, ...], media: tuple[str | None, ...], form: MediaParts
) -> tuple[bytes, bytes, bytes]:
    """The JSON before the media, the media itself (shared, never copied), and the JSON after it."""
    *earlier, user = sent
    start = user.parts.index(None) - media.index(None) if media else 0
    before, after = user.parts[:start], user.parts[start + len(media) :]
    head = [msgspec.json.encode(merged(fields, form.fields))[:-1], b',"messages":[']
    for message in earlier:
        head += msgspec.json.encode({"role": message.role, "content": message.parts[0]}), b","
    head.append(b'{"role":"user","content":[')
    head += (text_part(text) + b"," for text in before if text is not None)
    tail = b",".join(text_part(text) for text in after if text is not None) + b"]}]}"
    return b"".join(head), form.parts, tail

"""Reads a chat completion, whole or streamed. A status of 200 proves nothing.

A sample that has its finish reason is paid for, so it is kept whatever comes after it.
"""

import json
import math
from dataclasses import dataclass, field
from itertools import takewhile

import msgspec

from ...contracts.errors import AccessDenied, CallError
from ...contracts.model import Reply, Usage
from ..http import LARGEST_RESPONSE, MOST_VALUES, has_too_many_values
from .failures import Failures
from .framing import EventStream, WholeBody
from .usage import read_usage

USAGE_WAIT = 2.0
"""Seconds for which a stream is read after its last sample or its error, since its bill comes last."""
END_WAIT = 0.25
"""Seconds for which the end of a body is awaited, only so that its connection can be used again."""
REFUSAL_WAIT = 10.0
"""Seconds for which the body of an error status is awaited."""
LONGEST_OVERRUN = 4 * 2**20
"""The bytes by which a sample may pass ``max_tokens``, which some servers ignore: about a million tokens."""

_MOST_CHOICES = 256
_MOST_LOGPROBS = 256
_NOT_ANSWERS = ("abort", "error")


class _Part(msgspec.Struct):
    type: str = "text"
    text: str = ""
    refusal: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Token(msgspec.Struct):
    token: str = ""
    logprob: float | None = None
    top_logprobs: "list[_Token] | None" = None


class _Logprobs(msgspec.Struct):
    content: list[_Token] | None = None


class _Choice(msgspec.Struct):
    index: int | None = None
    message: _Message | None = None
    delta: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    native_finish_reason: object = None
    """What the provider behind OpenRouter said."""
    error: object = None


class _Body(msgspec.Struct):
    """A whole response, or one event of a stream."""

    choices: list[_Choice] | None = None
    model: object = None
    usage: object = None
    error: object = None
    kind: object = msgspec.field(default=None, name="object")


_decode_body = msgspec.json.Decoder(_Body, strict=False).decode


@dataclass
class _Draft:
    text: bytearray = field(default_factory=bytearray)
    reasoning: bytearray = field(default_factory=bytearray)
    refusal: bytearray = field(default_factory=bytearray)
    logprobs: tuple[tuple[str, float], ...] | None = None
    finish_reason: str | None = None

    @property
    def written(self) -> int:
        return len(self.text) + len(self.reasoning) + len(self.refusal)


class ResponseReader:
    """Takes a response's bytes as they come, for a request of ``n`` samples that allows so many bytes."""

    def __init__(
        self,
        failures: Failures,
        *,
        streamed: bool,
        n: int,
        allowed: int,
        status: int = 200,
        retry_after: str | None = None,
    ) -> None:
        self._failures, self._n, self._allowed = failures, n, allowed
        self._refused = None if 200 <= status < 300 else (status, retry_after)
        self._streamed = streamed and not self._refused
        self._framing = EventStream() if self._streamed else WholeBody()
        self._drafts: dict[int, _Draft] = {}
        self._kept = 0
        self._finishes_early = False
        """The server has written on after a finish reason, so only the stream's end shows a sample whole."""
        self._stray = b""
        self._error: CallError | AccessDenied | None = None
        """The first one that the response has held. No sample grows after it, since text may be missing."""
        self._usage: Usage | None = None
        self.model: str | None = None

    @property
    def held(self) -> int:
        """Bytes in memory."""
        return self._kept + len(self._framing.unread)

    @property
    def patience(self) -> float:
        """For how many seconds the rest of the response is worth waiting."""
        if self._framing.is_over:
            return END_WAIT
        if self._refused:
            return REFUSAL_WAIT
        finished = sum(draft.finish_reason is not None for draft in self._drafts.values())
        return USAGE_WAIT if self._error or (finished >= self._n and not self._finishes_early) else math.inf

    def feed(self, data: bytes) -> bool:
        """True when a sample has grown. Comments, padding and empty events are no progress."""
        before = self._kept
        for document in self._framing.feed(data):
            self._take(document)
        return self._kept > before and self._error is None

    def finish(self, cut: CallError | None = None) -> tuple[tuple[Reply, ...], Usage]:
        """The first samples, as far as they are whole. ``cut`` is why the response ended early, if it did.

        Raises ``CallError`` or ``AccessDenied`` when there is none.
        """
        told = self._error
        replies, flaw = self._replies(was_cut=cut is not None)
        # A cut explains a broken last document, but not what the server has said.
        error = told or (self._error if self._refused else cut or self._error)
        if replies:
            return replies, self._usage or (error and error.usage) or Usage()
        error = error or self._failures.unusable(flaw, self._stray)
        error.usage = self._usage or error.usage
        raise error from error.__cause__

    def _replies(self, *, was_cut: bool) -> tuple[tuple[Reply, ...], str]:
        """With what ended them. It empties the reader, which an error's traceback may keep alive for long."""
        for document in self._framing.rest():
            self._take(document)
        drafts, self._drafts = self._drafts, {}
        if self._finishes_early and (was_cut or self._error) and not self._framing.is_over:
            drafts.clear()
        # Position decides a sample's seed, so those after a missing one cannot be used.
        indices = sorted(drafts) if len(drafts) >= self._n else takewhile(drafts.__contains__, range(self._n))
        replies: list[Reply] = []
        for draft in [drafts[index] for index in indices][: self._n]:
            if draft.finish_reason in _NOT_ANSWERS:
                return tuple(replies), f"a reply that it gave up on (finish reason {draft.finish_reason})"
            if draft.finish_reason is None and (self._streamed or not draft.written):
                return tuple(replies), "a reply that ends with no finish reason"
            replies.append(self._reply(draft))
        return tuple(replies), "a reply with no choices"

    def _take(self, data: bytes) -> None:
        try:
            if self._refused:
                raise self._failures.refusal(self._refused[0], data, self._refused[1])
            if data == b"[DONE]" and self._streamed:
                self._framing.is_over = True
            elif self._streamed and b"{" not in data and b'"' not in data:  # such as "ping"
                self._stray = data[:1000] or self._stray
            elif self._error is None or b'"usage"' in data:
                self._take_body(self._decode(data), data)
        except (CallError, AccessDenied) as error:
            error.__traceback__ = error.__context__ = None  # they hold the whole document
            self._error = self._error or error

    def _take_body(self, body: _Body, data: bytes) -> None:
        if body.model and isinstance(body.model, str) and self.model is None:
            self.model = self._failures.key_hider.hide(body.model[:1000])
        if body.usage:
            self._usage = read_usage(body.usage)
        if self._error or (self._streamed and self._framing.is_over):
            return
        if body.error or body.kind == "error":
            raise self._failures.refusal(200, data)
        for position, choice in enumerate((body.choices or [])[:_MOST_CHOICES]):
            if choice.error:
                raise self._failures.refusal(200, msgspec.json.encode({"error": choice.error}))
            if self._streamed:
                self._extend(choice.index or 0, choice)
            elif choice.message or _filtered(choice):
                index = position if choice.index is None or choice.index in self._drafts else choice.index
                self._extend(index, choice)

    def _extend(self, index: int, choice: _Choice) -> None:
        if (draft := self._drafts.get(index)) is None:
            if len(self._drafts) >= _MOST_CHOICES:
                return
            draft = self._drafts[index] = _Draft()
        before = draft.written
        if message := choice.message or choice.delta:
            _write(draft, message)
        if grown := draft.written - before:
            self._finishes_early |= draft.finish_reason is not None
            self._kept += grown
        if choice.logprobs and choice.logprobs.content and draft.logprobs is None:
            # The chosen token is not used without its rivals: alone, it would look certain.
            draft.logprobs = tuple(
                (token.token, token.logprob)
                for token in (choice.logprobs.content[0].top_logprobs or [])[:_MOST_LOGPROBS]
                if token.logprob is not None and math.isfinite(token.logprob)
            )
            self._kept += sum(len(token) for token, _ in draft.logprobs)
        if choice.finish_reason:
            self._kept += draft.finish_reason is None
            if self._finishes_early or draft.finish_reason is None:
                draft.finish_reason = choice.finish_reason[:200]
            draft.finish_reason = _filtered(choice) or draft.finish_reason  # a filter's verdict may come late
        if self._kept > (most := self._allowed + min(self._n * LONGEST_OVERRUN, LARGEST_RESPONSE)):
            del self._drafts[index]
            raise self._failures.unusable(f"a reply of over {most >> 20} MiB, far past max_tokens")

    def _decode(self, data: bytes) -> _Body:
        if has_too_many_values(data, MOST_VALUES + self._allowed):
            raise self._failures.unusable("far more JSON than was asked for", data)
        try:
            return _decode_body(data)
        except (ValueError, RecursionError):
            pass
        # Valid UTF-8 and strict JSON are too much to ask: a reply can be cut inside a character, and a
        # log-probability can be -Infinity. What follows a whole body is no part of it.
        try:
            text = data[: self._allowed + LONGEST_OVERRUN].decode("utf-8-sig", errors="replace")  # it is slow
            value = json.loads(text) if self._streamed else json.JSONDecoder().raw_decode(text)[0]
            clean = json.dumps(value, ensure_ascii=False).encode(errors="replace")
            return msgspec.convert(json.loads(clean), _Body, strict=False)
        except (ValueError, RecursionError):
            raise self._failures.unusable("something that is not a chat completion", data) from None

    def _reply(self, draft: _Draft) -> Reply:
        hide, text = self._failures.reply_hider.hide, draft.text.decode()
        return Reply(
            text=hide(text),
            reasoning=hide(draft.reasoning.decode()),
            finish_reason=hide(draft.finish_reason or "stop"),
            logprobs=tuple((hide(token), logprob) for token, logprob in draft.logprobs or ()),
            refusal="" if text.strip() else hide(draft.refusal.decode()),
        )


def _filtered(choice: _Choice) -> str | None:
    """Its finish reason, if that says that the reply was withheld."""
    reasons = (
        each[:200] for each in (choice.finish_reason, choice.native_finish_reason) if isinstance(each, str)
    )
    return next((reason for reason in reasons if Reply(text="", finish_reason=reason).withheld), None)


def _write(draft: _Draft, message: _Message) -> None:
    if isinstance(message.content, str):
        draft.text += message.content.encode()
    else:
        for part in message.content or ():
            (draft.reasoning if part.type in ("thinking", "reasoning") else draft.text).extend(
                part.text.encode()
            )
            draft.refusal += part.refusal.encode()
    draft.reasoning += (message.reasoning or message.reasoning_content or "").encode()
    draft.refusal += (message.refusal or "").encode()

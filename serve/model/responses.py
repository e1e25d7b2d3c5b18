"""Reads a chat completion, whole or streamed. A status of 200 proves nothing."""

import json
import math
from dataclasses import dataclass, field

import msgspec

from ...contracts.errors import AccessDenied, CallError
from ...contracts.model import Reply, Usage
from .failures import Failures
from .usage import read_usage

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
    text: list[str] = field(default_factory=list[str])
    reasoning: list[str] = field(default_factory=list[str])
    refusal: list[str] = field(default_factory=list[str])
    logprobs: tuple[tuple[str, float], ...] | None = None
    finish_reason: str | None = None


class ResponseReader:
    """Takes a response's bytes as they come. A stream is read past an error, since its bill comes last."""

    def __init__(self, failures: Failures, *, streamed: bool) -> None:
        self._failures = failures
        self._streamed = streamed
        self._unread = bytearray()
        self._drafts: dict[int, _Draft] = {}
        self.usage: Usage | None = None
        self.model: str | None = None
        self.error: CallError | AccessDenied | None = None
        """The first one that the response has held."""

    def feed(self, data: bytes) -> bool:
        """True when the data held part of a reply, and not just a comment to keep the line open."""
        self._unread += data
        if not self._streamed or b"\n" not in data:
            return False
        *lines, self._unread = self._unread.split(b"\n")
        events = [bytes(line[5:].strip()) for line in lines if line.startswith(b"data:")]
        for event in events:
            if event and event != b"[DONE]":
                self._take(event)
        return bool(events)

    def discard(self) -> None:
        """An error's traceback may keep this reader alive for long."""
        self._unread.clear()
        self._drafts.clear()

    def finish(self) -> tuple[tuple[Reply, ...], Usage]:
        """Raises ``CallError`` or ``AccessDenied``."""
        if self._streamed:
            self.feed(b"\n")
        else:
            self._take(bytes(self._unread))
        if self.error is not None:
            raise self.error
        if not self._drafts:
            raise self._failures.unusable("a reply with no choices", bytes(self._unread))
        # Position decides a sample's seed, so one that failed takes the whole request with it.
        return tuple(
            self._reply(self._drafts[index]) for index in sorted(self._drafts)
        ), self.usage or Usage()

    def _take(self, data: bytes) -> None:
        try:
            body = self._decode(data)
            if body.model and isinstance(body.model, str) and self.model is None:
                self.model = self._failures.key_hider.hide(body.model)
            if body.usage:
                self.usage = read_usage(body.usage)
            self._take_choices(body, data)
        except (CallError, AccessDenied) as error:
            self.error = self.error or error

    def _take_choices(self, body: _Body, data: bytes) -> None:
        if body.error or body.kind == "error":
            raise self._failures.refusal(200, data)
        for position, choice in enumerate(body.choices or ()):
            if choice.error:
                raise self._failures.refusal(200, msgspec.json.encode({"error": choice.error}))
            if self._streamed:
                _extend(self._drafts.setdefault(choice.index or 0, _Draft()), choice)
            elif choice.message or _filtered(choice):
                index = position if choice.index is None or choice.index in self._drafts else choice.index
                _extend(self._drafts.setdefault(index, _Draft()), choice)

    def _decode(self, data: bytes) -> _Body:
        try:
            return _decode_body(data)
        except (ValueError, RecursionError):
            pass
        # Valid UTF-8 and strict JSON are too much to ask: a reply can be cut inside a character, and a
        # log-probability can be -Infinity.
        try:
            value = json.loads(data.decode("utf-8-sig", errors="replace"))
            text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
            return msgspec.convert(json.loads(text), _Body, strict=False)
        except (ValueError, RecursionError):
            raise self._failures.unusable("something that is not a chat completion", data) from None

    def _reply(self, draft: _Draft) -> Reply:
        text, reasoning, reason = "".join(draft.text), "".join(draft.reasoning), draft.finish_reason
        if reason in _NOT_ANSWERS:
            raise self._failures.unusable(f"a reply that it gave up on (finish reason {reason})")
        if reason is None and (self._streamed or not (text or reasoning or any(draft.refusal))):
            raise self._failures.unusable("a reply that ends with no finish reason")
        hide = self._failures.reply_hider.hide
        return Reply(
            text=hide(text),
            reasoning=hide(reasoning),
            finish_reason=hide(reason or "stop"),
            logprobs=tuple((hide(token), logprob) for token, logprob in draft.logprobs or ()),
            refusal="" if text.strip() else hide("".join(draft.refusal)),
        )


def _filtered(choice: _Choice) -> str | None:
    """Its finish reason, if that says that the reply was withheld."""
    reasons = map(str, (choice.finish_reason, choice.native_finish_reason))
    return next((reason for reason in reasons if Reply(text="", finish_reason=reason).withheld), None)


def _extend(draft: _Draft, choice: _Choice) -> None:
    if message := choice.message or choice.delta:
        content = message.content or ""
        for part in [_Part(text=content)] if isinstance(content, str) else content:
            (draft.reasoning if part.type in ("thinking", "reasoning") else draft.text).append(part.text)
            draft.refusal.append(part.refusal)
        draft.reasoning.append(message.reasoning or message.reasoning_content or "")
        draft.refusal.append(message.refusal or "")
    if choice.logprobs and choice.logprobs.content and draft.logprobs is None:
        # The chosen token is not used without its rivals: alone, it would look certain.
        draft.logprobs = tuple(
            (token.token, token.logprob)
            for token in choice.logprobs.content[0].top_logprobs or ()
            if token.logprob is not None and math.isfinite(token.logprob)
        )
    if choice.finish_reason:
        draft.finish_reason = _filtered(choice) or choice.finish_reason

"""One request to a model server, and what comes back."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta

from .base import Settings, Value
from .media import Media
from .profile import Profile
from .questions import Item

Purpose = Literal["scene", "predicate", "order_check", "swap_check", "writer", "probe"]

_FILTERED = re.compile(
    r"content.?filter|safety|prohibited|blocklist|recitation|spii|sensitive|guardrail|refusal", re.IGNORECASE
)
"""The finish reasons with which providers end a reply that they will not give."""


def letter_in(token: str) -> str:
    """A token, less what a model or its tokenizer may put around an option's letter."""
    return token.strip(" \n(▁Ġ")


class Request(Value, frozen=True):
    """The model reads ``system``, the media, ``context`` and ``text``, in that order.

    A clip's calls differ only in ``text``, so that the server computes the rest once.
    """

    purpose: Purpose
    system: str = ""
    context: str = ""
    text: str
    schema: dict[str, Any] | None = None
    """A JSON schema that constrains the reply."""
    max_tokens: int
    temperature: float
    seed: int = 0
    """Sample ``i`` uses ``seed + i``."""
    top_logprobs: int = 0
    item: Item | None = None
    ahead: bool = False
    """The engine has not asked for it yet. Like ``item``, this is recorded but not sent."""


class Message(Value, frozen=True):
    """A message as it went on the wire: text parts verbatim, and ``None`` for each media part."""

    role: str
    parts: tuple[str | None, ...]


class Reply(Value, frozen=True, omit_defaults=True):
    """One sample, raw."""

    text: str
    reasoning: str = ""
    finish_reason: str = "stop"
    logprobs: tuple[tuple[str, float], ...] = ()
    """The likeliest first tokens or, where the server can be asked for them, the options' letters."""
    refusal: str = ""
    """What the provider said in place of a reply."""

    @property
    def withheld(self) -> str:
        """Why the provider kept back the reply, or its end; empty if it did not."""
        if not (self.refusal or _FILTERED.search(self.finish_reason)):
            return ""
        cause = self.refusal.rstrip(".")[:400] or f"finish reason {self.finish_reason}"
        return f"Withheld by the provider's filter or a refusal: {cause}."


class Usage(Value, frozen=True, omit_defaults=True):
    """What the server counted for one request; ``None`` where it did not say."""

    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    cost: float | None = None
    """US dollars."""


class Completion(Value, frozen=True):
    replies: tuple[Reply, ...]
    """At least one, and fewer than were asked for when the server ignores ``n``."""
    usage: Usage
    sent: tuple[Message, ...]
    model: str | None = None
    """Who answered, if the server said."""


class ServerInfo(Value, frozen=True, omit_defaults=True):
    """What a server says of itself; ``None`` where it does not."""

    kind: Literal["vllm", "llama", "other"] = "other"
    version: str | None = None
    models: tuple[str, ...] = ()
    context: int | None = None
    kv_tokens: int | None = None
    block_tokens: int | None = None
    slots: int | None = None
    """llama-server's slots, each with a prefix cache of its own."""
    max_n: int = 1
    """Samples that one request may ask for."""
    frame_lists: bool = False
    """It takes frames as one video, with their timing."""
    weights: str | None = None
    """The repository, folder or file that the model was loaded from."""
    answers_as: str | None = None
    """The model that its replies name, if that is not the one that was asked for."""
    amended: dict[str, str] = {}
    """The fields that it refused at start-up, each with its new name, or ``""`` if it is dropped."""

    def other_model_than(self, earlier: "ServerInfo", asked: str) -> str | None:
        """The model that has taken the place of ``earlier``'s, if one has."""
        if self.weights and earlier.weights and self.weights != earlier.weights:
            return self.weights
        if self.answers_as not in (None, earlier.answers_as):
            return self.answers_as
        swapped = len(self.models) == 1 and earlier.models and self.models[0] not in (asked, *earlier.models)
        return self.models[0] if swapped else None

    def difference_from(self, first: "ServerInfo", asked: str | None) -> str | None:
        """Why this server cannot stand in for ``first`` in one run, as a phrase that follows its name."""
        asked = asked or next(iter(first.models), "")
        if self.weights and first.weights and self.weights != first.weights:
            return f"has the model {self.weights}, and not {first.weights}"
        if other := self.other_model_than(first, asked):
            return f"has the model {other}, and not {first.answers_as or asked}"
        if self.models and first.models and (asked in self.models) != (asked in first.models):
            return f"has the model {self.models[0]}, and not {first.models[0]}"
        for name, what in _ALIKE.items():
            if (own := getattr(self, name)) != (wanted := getattr(first, name)):
                return f"differs in {what}: {own or 'none'}, and not {wanted or 'none'}"
        return None


_ALIKE = {
    "kind": "its program",
    "answers_as": "the model that its replies name",
    "frame_lists": "taking frame lists",
    "amended": "the fields that it refuses",
}
"""Beside the model, these shape the requests or enter the condition."""


class Load(Value, frozen=True):
    """A reading of the server's metrics. Token counts and preemptions are totals since it started."""

    running: int = 0
    waiting: int = 0
    preemptions: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0


class Attachment(Protocol):
    """Media encoded for the wire once, and shared by every call that shows it."""


class Model(Protocol):
    """A model server. Each method makes one attempt and has no deadline: both are the caller's."""

    last_heard: float
    """When a reply or a streamed chunk last arrived, on the event loop's clock."""

    async def describe(self) -> ServerInfo:
        """Raises ``CallError`` while the server is not up, and ``AccessDenied`` for a refused key."""
        ...

    async def listed(self) -> ServerInfo:
        """As ``describe``, but only what the server says by itself. It changes nothing for calls."""
        ...

    def amend(self, amendment: Mapping[str, str]) -> None:
        """From now on, rename or drop these fields. ``describe`` reports them as ``amended``."""
        ...

    async def alive(self) -> bool:
        """False when the address is dead or the server says that its engine is. Busy is alive."""
        ...

    async def load(self) -> Load | None:
        """``None`` when the server has no metrics, or they cannot be read now."""
        ...

    async def attach(self, media: Media, profile: Profile) -> Attachment: ...

    async def complete(
        self,
        request: Request,
        attachment: Attachment | None,
        profile: Profile,
        *,
        n: int = 1,
        slot: int | None = None,
    ) -> Completion:
        """Raises ``CallError`` or ``AccessDenied``."""
        ...


class Delivery(Settings, frozen=True):
    """The ``[delivery]`` table: how media reaches the server. Frames always travel inline."""

    files: Literal["inline", "file", "s3"] = "inline"
    """How a whole video file travels: as base64, as a ``file://`` path, or by presigned URL."""
    bucket: str | None = None
    prefix: str = "cliphive/"
    endpoint_url: str | None = None
    """The address of an S3-compatible store; Amazon's when left out."""
    region: str = "us-east-1"
    expires: Annotated[int, Meta(ge=60, le=604_800)] = 21_600
    """Seconds for which a presigned URL works."""

"""What a run folder holds: one manifest, and tagged records that are only ever appended."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from .answers import Answer, Finding, Outcome, Parse
from .base import Value
from .engine import Verdict
from .errors import SetupError
from .media import ClipInfo
from .model import Message, Purpose, Reply, ServerInfo, Usage
from .questions import NO_TAGS, Item, Ledger, Question
from .result import ClipResult
from .scene import SceneTable
from .shortlist import Shortlist

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

SCENE_REFUSED = "scene_refused"
"""The finding on a scene record whose request the server refused, so that the model never saw it."""


def utc_now() -> datetime:
    return datetime.now(UTC)


class _Record(Value, frozen=True, tag_field="type", omit_defaults=True):
    at: datetime = msgspec.field(default_factory=utc_now)


class MediaRecord(_Record, frozen=True, tag="media"):
    """The frames behind a media key."""

    clip: str
    key: str
    window: str
    wanted: int
    """Frames asked for; a short clip has fewer ``times``."""
    times: tuple[float, ...]
    width: int
    height: int
    files: tuple[str, ...]
    """Names under ``media/``, one for each time. Empty when the clip's file was sent whole."""
    seconds: float
    """Spent decoding."""


class CallRecord(_Record, frozen=True, tag="call"):
    """One sample from the model. ``at`` is when it arrived."""

    clip: str
    key: str
    purpose: Purpose
    item: Item | None = None
    sample: int = 0
    seed: int
    temperature: float
    max_tokens: int
    constrained: bool
    """Whether a schema was sent."""
    ahead: bool = False
    media: str | None = None
    """The key of a ``MediaRecord``."""
    sent: tuple[Message, ...]
    reply: Reply
    usage: Usage | None = None
    """The whole request's, on the first of its samples alone, so that records can be summed."""
    attempts: int = 1
    queue_seconds: float = 0.0
    """Waiting in our limiter."""
    server_seconds: float = 0.0
    reused_from: str | None = None
    """The run that paid for it."""
    server: str = ""
    """The address that answered."""


class FailureRecord(_Record, frozen=True, tag="failure"):
    """An infrastructure failure. It is never replayed as a reply."""

    clip: str | None = None
    phase: Literal["setup", "decode", "call", "engine", "strategy", "server", "shard"]
    kind: str
    causes: tuple[str, ...]
    """The error, then each of its causes."""
    item: Item | None = None
    attempt: int = 1
    seconds: float = 0.0
    """How long the failed attempt took."""
    retry_in: float | None = None
    """The pause before the next attempt; ``None`` when this was the last."""
    server: str = ""
    """The address of the server that failed, or that the call went to."""


class SceneRecord(_Record, frozen=True, tag="scene"):
    """Stage 0's outcome. With no usable table the clip goes on without one."""

    clip: str
    table: SceneTable | None
    parse: Parse
    findings: tuple[Finding, ...] = ()
    call: str | None = None
    """``None`` when the table came from another run or from gold."""

    @property
    def refusal(self) -> str | None:
        """Why the server refused the request or withheld its reply, if it did."""
        return next((each.detail for each in self.findings if each.rule == SCENE_REFUSED), None)


class AnswerRecord(_Record, frozen=True, tag="answer"):
    """An item's outcome. Of several for one item, the latest stands."""

    clip: str
    turn: int
    """The order of whoever asked, from 0. A shortlist asks many at once, so its order is the ledger's."""
    answer: Answer
    before: tuple[str, ...] = ()
    """Candidate charts before the answer was submitted."""
    after: Verdict | None = None


class ClipRecord(_Record, frozen=True, tag="clip"):
    """The end of one try at a clip. No later failure replaces ``finished``."""

    clip: str
    outcome: Outcome
    verdict: Verdict | None = None
    error: str = ""
    retryable: bool = False
    seconds: float = 0.0
    unused_calls: int = 0
    n_kept: int | None = None
    withheld: str = ""
    """The cause, if the provider withheld any of its answers."""
    lacks_tags: bool = False
    shortlist: Shortlist | None = None
    shortlist_key: str = ""
    """Names the calibration that it was ranked with, or the lack of one."""
    lacks_shortlist: bool = False

    @property
    def answered(self) -> bool:
        """The ledger's questions are done with, whatever became of the tags and the shortlist."""
        return self.outcome == "finished" or self.lacks_tags or self.lacks_shortlist


class EventRecord(_Record, frozen=True, tag="event"):
    """Something that happened to the run, such as ``server_ready``. ``events.py`` has their types."""

    name: str
    clip: str | None = None
    data: dict[str, Any] = {}


Record = MediaRecord | CallRecord | FailureRecord | SceneRecord | AnswerRecord | ClipRecord | EventRecord


class Manifest(Value, frozen=True):
    """What a run is: enough to score it, and to refuse a resume under another condition."""

    format_version: int
    created: datetime
    condition_id: str
    """Readable, such as ``SmolVLM2_staged_frames-4_A0_C0_R1_3fa2c1``."""
    condition: dict[str, Any]
    """Each axis that decides answers: model, method settings, and hashes of ledger, prompts and rules."""
    experiment: dict[str, Any]
    """All settings, as resolved."""
    given: dict[str, Any] = {}
    """Of those that the profile or the server settled, what the user had given."""
    clips: dict[str, ClipInfo]
    unreadable: dict[str, str]
    """The cause, by clip id."""
    pending: tuple[str, ...] = ()
    """Clips of slices that no shard has opened yet."""
    order: tuple[str, ...] = ()
    """Every clip, in the order in which it joined the run. Slices are cut from this, so they never shift."""
    ledger: Ledger
    tags: Ledger = NO_TAGS
    """Those that a clip needs to be finished. They are no part of the condition."""
    dropped_tags: tuple[Question, ...] = ()
    """Those of earlier tries, whose answers stay."""
    shortlist_key: str = ""
    """That of the shortlist which a clip needs to be finished; empty if it needs none."""
    gates_hash: str
    rulebook_hash: str = ""
    """Of ``rulebook.toml`` as cliphive wrote it. No other file of that name is replaced."""
    server: ServerInfo
    packages: dict[str, str]

    @property
    def clip_ids(self) -> list[str]:
        """Every clip that the run is meant to cover."""
        return sorted([*self.clips, *self.unreadable, *self.pending])

    @property
    def all_tags(self) -> tuple[Question, ...]:
        return (*self.tags.questions, *self.dropped_tags)


class _Versioned(Value, frozen=True):
    format_version: int


def decode_manifest(text: bytes, run: Path) -> Manifest:
    """``run`` is the folder, for messages. Raises ``SetupError``."""
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise SetupError(
                f"{run} has format version {version}, and this cliphive reads up to {FORMAT_VERSION}. "
                "Upgrade cliphive to open it."
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise SetupError(f"{run / MANIFEST} cannot be read ({error}). Restore it from a copy.") from error
    if any(question.clip for question in manifest.ledger.questions):  # it may be a hash of them all
        manifest.condition["ledger"] = manifest.ledger.key
    return manifest


def end_record(result: ClipResult, seconds: float = 0.0, shortlist_key: str = "") -> ClipRecord:
    return ClipRecord(
        clip=result.clip,
        outcome=result.outcome,
        verdict=result.verdict,
        error=result.error,
        retryable=result.retryable,
        seconds=round(seconds, 3),
        unused_calls=result.unused_calls,
        n_kept=result.n_kept,
        withheld=next((answer.reason for answer in (*result.answers, *result.tags) if answer.withheld), ""),
        lacks_tags=result.lacks_tags,
        shortlist=result.shortlist,
        shortlist_key=shortlist_key if result.shortlist else "",
        lacks_shortlist=result.lacks_shortlist,
    )

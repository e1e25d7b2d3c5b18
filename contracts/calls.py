"""The seam between a clip's method and the machinery that journals, limits and retries its calls."""

from collections.abc import Sequence
from typing import Protocol

from .base import Value
from .media import ClipInfo, Jolt, MediaSpec
from .model import Request
from .records import CallRecord, Record


class ClipNeed(Value, frozen=True):
    """The room that a clip holds from its first call to its last. All are estimates."""

    prefix_tokens: int
    """Its largest prefix: system text, media and context."""
    call_tokens: int
    """One call's own text and expected output."""
    media_bytes: int


class CallNeed(Value, frozen=True):
    """The room that one request takes while it is in flight. All are estimates."""

    prefix: str
    """Calls with the same name share their prefix in the server's cache."""
    prefix_tokens: int
    tail_tokens: int
    max_tokens: int
    sequences: int = 1


class Calls(Protocol):
    """One clip's way to the model and the journal."""

    async def sample(
        self, request: Request, media: MediaSpec | None, samples: range = range(1)
    ) -> Sequence[CallRecord]:
        """One record for each sample index, already on disk. Recorded samples return at once.

        Media is decoded on first need and kept until ``release``. Raises ``ClipError`` once retries
        are spent, and ``RunStopped``.
        """
        ...

    async def jolt(self, clip: ClipInfo, camera: int) -> Jolt:
        """As recorded, or else found now and recorded. Raises ``UnreadableClip``."""
        ...

    def spare(self) -> int:
        """How many more samples could be sent now without delaying any call that is needed."""
        ...

    def release(self, media: MediaSpec) -> None:
        """No later call shows this media, so its memory can go."""
        ...

    async def record(self, record: Record) -> None:
        """Write a record. It is on disk before the clip's next reply is used, and before the clip ends."""
        ...

"""The exception tree, split by what the caller can do next.

::

    CliphiveError
    ├─ SetupError             refused before any work; fix the input (exit 2)
    ├─ ClipError              this clip cannot finish now; the others go on
    │  ├─ UnreadableClip
    │  ├─ SetAside
    │  ├─ CallError
    │  └─ EngineError
    │     └─ AnswersRefused
    ├─ RunStopped             no clip can go on; what is recorded resumes (exit 3)
    │  ├─ ServerLost
    │  │  └─ ServerNotReady
    │  ├─ AccessDenied
    │  ├─ Draining
    │  ├─ NoProgress
    │  ├─ DataVersionChanged
    │  ├─ StorageError
    │  ├─ SpendCapReached
    │  │  └─ CostUnknown      (exit 2)
    │  └─ DeadlineReached
    ├─ QueueFull              the caller asked to be refused rather than wait
    ├─ CanaryFailed           (exit 4)
    └─ NotEnded               something we started may still be running (exit 5)

A message is for the user: one sentence with the cause, then the fix. It never holds a secret.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import ClassVar, Literal

from .model import Reply, Usage

CLOSED = "The runner is closed. Use it only inside its `async with` block."

FailureKind = Literal[
    "connection",  # refused, reset or cut short
    "timeout",
    "overloaded",  # 429, 529, a full queue
    "server_error",
    "bad_response",  # HTTP 200 with no usable choice
    "too_long",  # the prompt does not fit the context
    "roles",  # the chat template refuses the order of roles
    "refused",  # any other request that would be refused again
]


class CliphiveError(Exception):
    """Base of everything that cliphive raises on purpose."""

    exit_status: ClassVar[int] = 3
    retryable = False
    """Whether trying again later might help."""


class SetupError(CliphiveError):
    """A file, setting or server cannot work as given."""

    exit_status = 2


class ClipError(CliphiveError):
    """One clip cannot finish."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class UnreadableClip(ClipError):
    """The file holds no video that can be decoded."""


class DoesNotFit(ClipError):
    """The clip cannot be shown to the model whole, or not as the settings ask."""


class SetAside(ClipError):
    """The clip takes the server down, so it is left for a later try."""


class CallError(ClipError):
    """A request to the model failed. This is never the model's mistake."""

    amendment: Mapping[str, str] = MappingProxyType({})
    """The change of fields, as for ``Model.amend``, that may get the request through."""
    reply: Reply | None = None
    """Set when the error is the server's way to report a reply that was withheld or cut off."""

    def __init__(
        self, message: str, *, kind: FailureKind, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message, retryable=kind not in ("too_long", "roles", "refused"))
        self.kind: FailureKind = kind
        self.status = status
        self.retry_after = retry_after
        self.usage: Usage | None = Usage() if kind in ("timeout", "bad_response") else None
        """Set when the server may bill the request all the same. It is empty if the server did not say."""


class EngineError(ClipError):
    """The rule engine failed, or will not come to an end."""


class AnswersRefused(EngineError):
    """The rule engine is up, and will not evaluate these answers."""


class RunStopped(CliphiveError):
    """No clip can go on."""


class ServerLost(RunStopped):
    """The model server died or froze, and no restart is left."""

    retryable = True
    replica: int | None = None
    """Which of a pool's servers, if that is known."""


class ServerNotReady(ServerLost):
    """The model server never got ready."""


class AccessDenied(RunStopped):
    """The key, the credit or the model id is refused, so every call would be."""

    usage: Usage | None = None
    amendment: Mapping[str, str] = MappingProxyType({})
    """Both as for ``CallError``."""
    may_be_about_request = False
    """Another experiment's requests might be served, as when a firewall dislikes a question's text."""


class Draining(RunStopped):
    """The runner is being shut down. Another may take the clip."""

    retryable = True


class NoProgress(RunStopped):
    """Every clip fails, since something that they all need is down."""


class DataVersionChanged(RunStopped):
    """The engine's ledger is not the one that the run began with."""


class StorageError(RunStopped):
    """Records cannot be written, as when the disk is full or stuck, or the run folder is gone."""


class SpendCapReached(RunStopped):
    """Going on would pass the spend cap."""


class CostUnknown(SpendCapReached):
    """The server does not say what a call costs, so the spend cap cannot be kept."""

    exit_status = 2


class DeadlineReached(RunStopped):
    """The time allowed is over."""


class QueueFull(CliphiveError):
    """The runner has no room for another clip."""

    retryable = True


class CanaryFailed(CliphiveError):
    """One clip showed that the set-up is wrong."""

    exit_status = 4


class NotEnded(CliphiveError):
    """A process, job or pod could not be confirmed ended. The message says how to end it."""

    exit_status = 5


def cause_chain(error: BaseException) -> tuple[str, ...]:
    """The error and each of its causes, as text for a record."""
    chain: list[str] = []
    link: BaseException | None = error
    while link is not None and len(chain) < 10:
        chain.append(str(link) if isinstance(link, CliphiveError) else f"{type(link).__name__}: {link}")
        link = link.__cause__
    return tuple(chain)

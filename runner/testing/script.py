"""What a scripted server is like, and when it misbehaves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from .kinds import KINDS, Kind, KindName
from .received import Received


@dataclass(frozen=True, kw_only=True, eq=False)
class Fault:
    """A rule for chat requests. The first rule that picks a request decides what happens to it."""

    containing: str = ""
    """Consider only requests whose text, or one of whose ``media`` names, holds this."""
    nth: int | None = None
    """Of those, pick this one alone, counting from 1."""
    after: int = 0
    """Of those, let this many pass first."""
    times: int | None = None
    """Stop after firing this often."""
    once_file: str | None = None
    """Fire only if this file is absent, and create it, so that a restarted server is healed."""

    delay: float = 0.0
    hang: bool = False
    """Never answer, while ``/health`` stays 200."""
    drop: bool = False
    """Close the connection without a reply."""
    exit: int | None = None
    """End the process with this status. A server in a thread stops serving instead."""
    status: int | None = None
    body: object = None
    """The whole response, with status 200 unless given: text as it is, anything else as JSON."""
    retry_after: float | str | None = None
    text: str | None = None
    """The model's reply, in place of the usual one."""
    finish_reason: str = "stop"
    token_scale: float = 1.0
    """Multiplies the tokens counted for media."""


@dataclass(frozen=True, kw_only=True)
class Script:
    port: int = 0
    """0 takes a free one."""
    kind: KindName = "plain"
    """The server to speak as."""
    version: str = "0.28.0"
    """The vLLM whose handling of ``uuid`` and per-request settings to imitate."""
    trust_request_kwargs: bool = False
    """As vLLM's ``--trust-request-mm-kwargs``."""
    model: str = "scripted"
    """The id listed. Only ``vllm`` refuses another."""
    api_key: str | None = None
    reply: Callable[[Received], object] | None = None
    """Called for each sample. Returns text, something to send as JSON, or ``None`` for the default."""
    probabilities: Callable[[Received], Mapping[str, float]] | None = None
    """Called for a request with ``logprobs``. Returns the first token's; the likeliest is the reply."""
    faults: Sequence[Fault] = ()
    delay: float = 0.0
    """Seconds that every reply takes."""
    boot_seconds: float = 0.0
    """Every route answers 503 for this long."""
    capacity: int | None = None
    """Requests beyond this many at once get 529."""
    alternate_roles: bool = False
    """Refuse a system message, and two user turns in a row."""
    context: int | None = None
    frame_tokens: int | None = 67
    """The cost of a frame; ``None`` counts its pixels as Qwen3-VL does."""
    prefix_cache: bool = True
    kv_tokens: int = 1_000_000
    slots: int = 2
    """``llama`` only."""
    log: str | None = None
    """A file that gets each request as a line of JSON, with a hash in place of media."""
    keep_requests: bool = True

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"There is no kind {self.kind!r}; choose one of {', '.join(KINDS)}.")

    @property
    def traits(self) -> Kind:
        return KINDS[self.kind]

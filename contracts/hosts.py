"""Where a model server runs."""

from typing import Protocol

import msgspec

from .base import Value
from .model import ServerInfo


class Learned(msgspec.Struct):
    """What runs have found out about a server that is kept warm. Each run adds to it, for the next."""

    info: ServerInfo | None = None
    """``None`` until it has been ready."""
    model: str | None = None
    """The name that requests gave."""
    canaries: dict[str, tuple[int, int]] = {}
    """For each set-up that has passed its canary there, the burden of the hardest clip."""


class Endpoint(Value, frozen=True):
    """How to reach a server, and what its launch flags tell of its batch budget."""

    base_url: str
    """Ends in ``/v1``."""
    api_key: str | None = None
    model: str | None = None
    """The id that the server answers to, when the host chose it."""
    max_sequences: int | None = None
    max_batched_tokens: int | None = None
    silence_limit: float | None = None
    """Seconds after which a proxy cuts a request that has sent no byte back. Replies are then streamed."""
    secrets: tuple[str, ...] = ()
    """What else the server was given and may repeat, but no record may hold."""
    may_bill: bool = False
    """Someone else runs it, so a reply that states no cost is not known to be free."""
    learned: Learned | None = None
    """Set if the server may stay warm after this run."""

    def __repr__(self) -> str:
        return f"Endpoint({self.base_url!r})"


class Host(Protocol):
    """Starts and ends one server. The pod supervisor decides when.

    The order is ``prepare``, ``start``, any number of ``restart``, then always ``stop``, even when
    an earlier step raised or was cancelled.
    """

    @property
    def boot_timeout(self) -> float:
        """Seconds that the server may take to become ready."""
        ...

    @property
    def usd_per_hour(self) -> float:
        """What it costs now; 0 unless it is rented."""
        ...

    async def prepare(self) -> None:
        """Check and download all that can be before anything runs. Raises ``SetupError``."""
        ...

    async def start(self) -> Endpoint:
        """Launch the server and return as soon as its address is known, ready or not."""
        ...

    async def wait_exit(self) -> str:
        """Wait for the server to end unasked, and say how ("exited with status 1"). May never return."""
        ...

    async def restart(self) -> None:
        """End what is left of the server, wait for that, and launch it again at the same endpoint."""
        ...

    async def explain(self) -> str:
        """Why the server is down: a known cause and its fix if the log shows one, then its last lines."""
        ...

    def hurry(self) -> None:
        """Make ``stop``, running or yet to come, skip its grace period."""
        ...

    async def stop(self) -> None:
        """End it and confirm that, in bounded time; safe to call twice. Raises ``NotEnded``."""
        ...

"""What calls and supervisors know of each other: whether a server is up, and what is in flight."""

import math
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import NoReturn

import anyio

from ...contracts.errors import CallError, RunStopped
from ...contracts.model import Usage
from ..limiter import Standing

DRAIN_SECONDS = 5.0
"""How long replies on their way are awaited once a run must stop. They are paid for."""
TICK = 0.5
FAILING_AFTER = 2.0
"""Seconds with failed calls and no reply. A call then has one attempt left, for another server."""
AVOIDED_FOR = 10.0
_OF_A_BROKEN_SERVER = ("connection", "server_error", "bad_response", "timeout")


class Availability:
    """Calls pass while it is open, wait while it is closed, and fail while it holds an error."""

    def __init__(self) -> None:
        self.generation = 0
        """How often the server has become ready."""
        self.outages = 0
        """How often it was closed while it was open."""
        self.failures = 0
        """Attempts that ended with no reply."""
        self.awake = 0.0
        """Seconds, counted in ticks, so that Ctrl-Z, a laptop's sleep or a busy loop is blamed on no one."""
        self.on_change: Callable[[], None] = lambda: None
        self._open = self._is_gone = False
        self._failing_since, self._avoided_until = math.inf, -math.inf
        self._error: RunStopped | None = None
        self._error_until = -math.inf
        self._cause = ""
        self._complained = anyio.Event()
        self._flights: dict[anyio.CancelScope, float] = {}
        """When each times out, by ``awake``."""

    @property
    def in_flight(self) -> int:
        return len(self._flights)

    @property
    def is_open(self) -> bool:
        return self._open

    @property
    def error(self) -> RunStopped | None:
        return self._error if self._error and anyio.current_time() < self._error_until else None

    @property
    def takes_calls(self) -> bool:
        return self._open and self.error is None

    @property
    def standing(self) -> Standing:
        if self._is_gone or self.error:
            return "down"
        return "silent" if not self._open else "failing" if self.awake < self._avoided_until else "up"

    async def keep_time(self) -> NoReturn:
        while True:
            await anyio.sleep(TICK)
            self.awake += TICK
            for flight, limit in self._flights.items():
                if self.awake > limit:
                    flight.cancel()

    def open(self) -> None:
        self._open, self._is_gone = True, False
        self._complained = anyio.Event() if self._complained.is_set() else self._complained
        self._error, self._error_until = None, -math.inf
        self._failing_since, self._avoided_until = math.inf, -math.inf
        self.generation += 1
        self.on_change()

    def close(self, cause: str) -> None:
        """The server is gone: abandon the calls in flight, and let its clips move."""
        self._is_gone = True
        self._abandon(cause)

    def complain(self, cause: str) -> None:
        """Ask the health supervisor to treat the server as lost, and hold its clips until it has."""
        self._complained.set()
        self._abandon(cause)

    async def wait_complaint(self) -> str:
        """Why a caller gave up on the server: a shard saw it freeze, or another model answered."""
        await self._complained.wait()
        return self._cause

    def _abandon(self, cause: str) -> None:
        self.outages += self._open
        self._open, self._cause = False, cause
        for flight in self._flights:
            flight.cancel()
        self.on_change()

    @contextmanager
    def holding(self) -> Generator[None]:
        """The server may be gone. New calls wait, so that they do not use up their attempts on it."""
        self._open = False
        self.on_change()
        yield
        self._open = not self._complained.is_set()
        self.on_change()

    def fail(self, error: RunStopped, seconds: float = math.inf) -> None:
        """Refuse calls, waiting ones too, for that long or until it opens again."""
        if (until := anyio.current_time() + seconds) >= self._error_until:  # a brief one ends no lasting one
            self._error, self._error_until = error, until
            self.on_change()

    def forget_refusal(self) -> None:
        """Drop an error that was set for a while only."""
        if self._error_until < math.inf:
            self._error, self._error_until = None, -math.inf
            self.on_change()

    @contextmanager
    def flight(self, timeout: float) -> Generator[None]:
        """Wraps one attempt. Raises ``CallError`` if it times out, or if the server is lost meanwhile."""
        scope, limit = anyio.CancelScope(), self.awake + timeout
        self._flights[scope] = limit
        try:
            with scope:
                yield
                self._note_reply()
        except CallError as error:
            self.failures += 1
            if error.kind in _OF_A_BROKEN_SERVER:
                self._note_failure()
            raise
        finally:
            del self._flights[scope]
            if not self._flights:
                self.on_change()
        if scope.cancelled_caught:
            if self.awake > limit:
                raise CallError(f"No reply came within {timeout:g} s; raise --call-timeout.", kind="timeout")
            error = CallError(f"The call was abandoned because the server {self._cause}.", kind="connection")
            error.usage = Usage()
            raise error

    def _note_reply(self) -> None:
        if self._failing_since < math.inf:
            self._failing_since, self._avoided_until = math.inf, -math.inf
            self.on_change()

    def _note_failure(self) -> None:
        self._failing_since = min(self._failing_since, self.awake)
        if self.awake >= self._failing_since + FAILING_AFTER:
            self._avoided_until = self.awake + AVOIDED_FOR
            self.on_change()

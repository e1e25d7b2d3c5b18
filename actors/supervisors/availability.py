"""What calls and supervisors know of each other: whether the server is up, and what is in flight."""

import copy
import math
from collections.abc import Generator
from contextlib import contextmanager
from typing import NoReturn

import anyio

from ...contracts.errors import CallError, RunStopped
from ...contracts.model import Usage

DRAIN_SECONDS = 5.0
"""How long replies on their way are awaited once a run must stop. They are paid for."""
TICK = 0.5


class Availability:
    """Calls pass while it is open, wait while it is closed, and fail while it holds an error."""

    def __init__(self) -> None:
        self.generation = 0
        """How often the server has become ready."""
        self.failures = 0
        """Attempts that ended with no reply."""
        self.complaint: str | None = None
        """Why a caller gave up on the server: a shard saw it freeze, or another model answered."""
        self.awake = 0.0
        """Seconds, counted in ticks, so that Ctrl-Z, a laptop's sleep or a busy loop is blamed on no one."""
        self._open = False
        self._error: RunStopped | None = None
        self._error_until = -math.inf
        self._cause = ""
        self._flights: dict[anyio.CancelScope, float] = {}
        """When each times out, by ``awake``."""
        self._changed = anyio.Event()

    @property
    def in_flight(self) -> int:
        return len(self._flights)

    @property
    def is_open(self) -> bool:
        return self._open

    async def keep_time(self) -> NoReturn:
        while True:
            await anyio.sleep(TICK)
            self.awake += TICK
            for flight, limit in self._flights.items():
                if self.awake > limit:
                    flight.cancel()

    def open(self) -> None:
        self._open, self._error, self._error_until, self.complaint = True, None, -math.inf, None
        self.generation += 1
        self._notify()

    def close(self, cause: str) -> None:
        """The server is gone: abandon the calls in flight, and hold new ones."""
        self._open, self._cause = False, cause
        for flight in self._flights:
            flight.cancel()

    @contextmanager
    def holding(self) -> Generator[None]:
        """The server may be gone. New calls wait, so that they do not use up their attempts on it."""
        self._open = False
        yield
        self._open = self.complaint is None
        self._notify()

    def fail(self, error: RunStopped, seconds: float = math.inf) -> None:
        """Refuse calls, waiting ones too, for that long or until it opens again."""
        if (until := anyio.current_time() + seconds) >= self._error_until:  # a brief one ends no lasting one
            self._error, self._error_until = error, until
            self._notify()

    def forget_refusal(self) -> None:
        """Drop an error that was set for a while only, since it was about another run's request."""
        if self._error_until < math.inf:
            self._error, self._error_until = None, -math.inf

    def complain(self, cause: str) -> None:
        """Ask the health supervisor to treat the server as lost, and hold calls until it has."""
        self.complaint = cause
        self.close(cause)

    async def wait_open(self) -> None:
        while (error := self._current_error()) is None:
            if self._open:
                return
            await self._changed.wait()
        await self._drain()
        raise copy.copy(error) from error.__cause__  # one instance would gather every caller's traceback

    async def stop_calls(self, error: RunStopped) -> None:
        """The run is about to stop. Refuse new calls for a while, and await the replies on their way."""
        self.fail(error, seconds=2 * DRAIN_SECONDS)
        await self._drain()

    async def _drain(self) -> None:
        with anyio.move_on_after(DRAIN_SECONDS):
            while self._flights:
                await self._changed.wait()

    @contextmanager
    def flight(self, timeout: float) -> Generator[None]:
        """Wraps one attempt. Raises ``CallError`` if it times out, or if the server is lost meanwhile."""
        scope, limit = anyio.CancelScope(), self.awake + timeout
        self._flights[scope] = limit
        try:
            with scope:
                yield
        except CallError:
            self.failures += 1
            raise
        finally:
            del self._flights[scope]
            if not self._flights:
                self._notify()
        if scope.cancelled_caught:
            if self.awake > limit:
                raise CallError(f"No reply came within {timeout:g} s; raise --call-timeout.", kind="timeout")
            error = CallError(f"The call was abandoned because the server {self._cause}.", kind="connection")
            error.usage = Usage()
            raise error

    def _current_error(self) -> RunStopped | None:
        return self._error if anyio.current_time() < self._error_until else None

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

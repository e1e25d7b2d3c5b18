"""Bounds the memory of all responses on their way.

Each may hold what its request allows. Since some servers write past ``max_tokens``, what is beyond that comes
from a shared reserve. Once that is used up, one response at a time is read on, and the others wait in their
sockets. That one never waits again, so nothing deadlocks and nothing is dropped.
"""

import anyio

from ...contracts.model import Request

RESERVE = 64 * 2**20
_ENVELOPE = 2**16
_TOKEN = 32
_LOGPROB = 200
"""These three are generous sizes in bytes, as JSON."""


def allowance(request: Request, n: int) -> int:
    """The bytes that a reply to this request may need."""
    return _ENVELOPE + n * request.max_tokens * (_TOKEN + _LOGPROB * request.top_logprobs)


class Reserve:
    def __init__(self) -> None:
        self.left = RESERVE
        self.turn = anyio.Semaphore(1)


class Claim:
    """One response's part of the reserve, which leaving the ``with`` block gives back."""

    def __init__(self, reserve: Reserve, allowed: int) -> None:
        self._reserve = reserve
        self._allowed = allowed
        self._taken = 0
        self._has_turn = False

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self._reserve.left += self._taken
        if self._has_turn:
            self._reserve.turn.release()

    async def grow_to(self, size: int) -> None:
        more = size - self._allowed - self._taken
        if more <= 0 or self._has_turn:
            return
        if more > self._reserve.left:
            await self._reserve.turn.acquire()
            if more > self._reserve.left:
                self._has_turn = True
                return
            self._reserve.turn.release()
        self._reserve.left -= more
        self._taken += more

"""The one layer that retries model calls, and its budget."""

import random
from collections.abc import Awaitable, Callable

import anyio
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from ..contracts.errors import CallError

ATTEMPTS = 5
"""Pauses of about 0.4, 0.8, 1.6 and 3.2 s lie between them."""
ATTEMPTS_WHEN_TOLD = 10
"""When the server says how long to wait, it expects to recover, so it gets longer."""
PATIENCE_WHEN_TOLD = 120.0
LONGEST_PAUSE = 600.0


async def with_retries(
    attempt: Callable[[], Awaitable[None]], on_pause: Callable[[CallError, float], None]
) -> None:
    """Raises the last attempt's error. ``on_pause`` hears of each earlier one, and the pause after it."""
    try:
        await attempt()  # nearly all succeed at once, and need not pay for the machinery below
        return
    except CallError as error:
        first = [error]
    async for trial in AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, CallError) and error.retryable),
        wait=_pause,
        stop=_spent,
        sleep=anyio.sleep,
        before_sleep=lambda state: on_pause(_error(state), state.upcoming_sleep),
        reraise=True,
    ):
        with trial:
            if first:
                raise first.pop()
            await attempt()


def _error(state: RetryCallState) -> CallError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, CallError), "nothing else is retried"
    return error


def _told(state: RetryCallState) -> float:
    return _error(state).retry_after or 0.0


def _pause(state: RetryCallState) -> float:
    if told := _told(state):
        return told * random.uniform(1.0, 1.25) + random.uniform(0.0, 0.2)
    return 0.4 * 2 ** (min(state.attempt_number, ATTEMPTS) - 1) * random.uniform(0.6, 1.4)


def _spent(state: RetryCallState) -> bool:
    attempts, told = state.attempt_number, _told(state)
    if not told:
        return attempts >= ATTEMPTS
    out_of_patience = attempts >= 3 and state.idle_for >= PATIENCE_WHEN_TOLD
    return told > LONGEST_PAUSE or attempts >= ATTEMPTS_WHEN_TOLD or out_of_patience

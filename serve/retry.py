"""The retry policy for model calls, rule engines and RunPod's API."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    wait_exponential,
    wait_random_exponential,
)

from ..contracts.errors import CallError

ATTEMPTS = 5
ATTEMPTS_WHEN_TOLD = 10
"""When the server says how long to wait, it expects to recover, so it gets longer."""
PATIENCE_WHEN_TOLD = 120.0
LONGEST_PAUSE = 600.0

# Together: about 0.4, 0.8, 1.5 and 3 s, then 6 s each time.
_BACK_OFF = wait_exponential(multiplier=0.3, max=4.8)
_JITTER = wait_random_exponential(multiplier=0.15, max=2.4)
T = TypeVar("T")


def _is_retryable_call(error: BaseException) -> bool:
    return isinstance(error, CallError) and error.retryable


def _call_budget_spent(state: RetryCallState) -> bool:
    attempts, told = state.attempt_number, _retry_after(state)
    if not told:
        return attempts >= ATTEMPTS
    out_of_patience = attempts >= 3 and state.idle_for >= PATIENCE_WHEN_TOLD
    return told > LONGEST_PAUSE or attempts >= ATTEMPTS_WHEN_TOLD or out_of_patience


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    on_pause: Callable[[Any, float], None] = lambda error, seconds: None,
    *,
    when: Callable[[BaseException], bool] = _is_retryable_call,
    stop: Callable[[RetryCallState], bool] = _call_budget_spent,
    longest_pause: float = math.inf,
) -> T:
    """Repeat ``attempt`` after each error that ``when`` accepts. The defaults are for a model call.

    An error's ``retry_after`` replaces the back-off. ``on_pause`` gets each error that is retried, and
    the pause after it. The last attempt's error is raised.
    """
    async for trial in AsyncRetrying(
        retry=retry_if_exception(when),
        wait=lambda state: min(_pause(state), longest_pause),
        stop=stop,
        sleep=anyio.sleep,
        before_sleep=lambda state: on_pause(_error(state), state.upcoming_sleep),
        reraise=True,
    ):
        with trial:
            return await attempt()
    raise AssertionError("tenacity raises the last error")


def _pause(state: RetryCallState) -> float:
    if told := _retry_after(state):
        return told + min(_JITTER(state), told / 4)
    return _BACK_OFF(state) + _JITTER(state)


def _retry_after(state: RetryCallState) -> float:
    return getattr(_error(state), "retry_after", None) or 0.0


def _error(state: RetryCallState) -> BaseException | None:
    return state.outcome and state.outcome.exception()

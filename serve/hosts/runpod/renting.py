"""Making exactly one pod, although a create has no idempotency key and its reply may be lost."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
import tenacity

from ....contracts.errors import SetupError
from ...retry import ATTEMPTS, with_retries
from ..leases import Holder, PodLease
from .api import REQUEST_SECONDS, ApiError, NotSent, Pod, PodApi

_DOUBTFUL_CREATES = 2
_LONGEST_PAUSE = 90.0
T = TypeVar("T")


class NoCapacity(SetupError):
    """This GPU type cannot be had now; another may."""


async def retried(call: Callable[[], Awaitable[T]], when: Callable[[ApiError], bool]) -> T:
    return await with_retries(
        call,
        when=lambda error: isinstance(error, ApiError) and when(error),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        longest_pause=_LONGEST_PAUSE,
    )


def refusal(error: ApiError) -> SetupError:
    fixes: dict[int | None, str] = {
        401: "Check RUNPOD_API_KEY.",
        402: "Add credit to the account.",
        403: "Give RUNPOD_API_KEY the right to read and write pods.",
        404: "Check CLIPHIVE_RUNPOD_API_URL.",
        422: "Check the [runpod] settings.",
    }
    return SetupError(
        f"RunPod did not accept the request ({error}). {fixes.get(error.status, 'Try again later.')}"
    )


def _had_no_effect(error: ApiError) -> bool:
    return error.status == 429 or isinstance(error, NotSent)


async def create_once(
    api: PodApi, holder: Holder[PodLease], body: Callable[[], dict[str, object]], listing_seconds: float
) -> Pod:
    """Create the lease's pod. Whenever this is interrupted, the lease says how long to look for it."""

    async def attempt() -> Pod:
        request, may_have_existed = body(), holder.lease.may_exist
        holder.update(hidden_until=time.time() + REQUEST_SECONDS + listing_seconds, may_exist=True)
        hidden = listing_seconds
        try:
            return await api.create(request)
        except ApiError as error:
            if _had_no_effect(error) or not error.in_doubt:
                hidden = 0.0
                holder.update(may_exist=may_have_existed)
            raise
        finally:
            holder.update(hidden_until=time.time() + hidden)

    doubts = 0
    while True:
        try:
            return await retried(attempt, _had_no_effect)
        except ApiError as error:
            if error.status in (400, 403):
                raise NoCapacity(str(error)) from error
            if _had_no_effect(error) or not error.in_doubt:
                raise refusal(error) from error
            if pod := await _find(api, holder.lease):
                return pod
            doubts += 1
            if doubts == _DOUBTFUL_CREATES:
                raise refusal(error) from error


async def _find(api: PodApi, lease: PodLease) -> Pod | None:
    """The pod of that name, or ``None`` once a list that would have shown it does not."""
    with anyio.move_on_after(lease.hidden_until - time.time() + 2 * REQUEST_SECONDS):
        while True:
            conclusive = time.time() >= lease.hidden_until
            with suppress(ApiError):
                pod = next((pod for pod in await api.pods() if pod.name == lease.name), None)
                if pod or conclusive:
                    return pod
            await anyio.sleep(1)
    raise SetupError(
        f"RunPod answered neither the create nor the list, so the pod {lease.name} may or may not exist, "
        "and no second one is asked for. Try again later."
    )

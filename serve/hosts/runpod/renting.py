"""Making exactly one pod, although a create has no idempotency key and its reply may be lost."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
import tenacity

from ....contracts.errors import SetupError
from ...blocking import run_blocking
from ...retry import ATTEMPTS, with_retries
from ...waits import time_limit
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
    """Create the lease's pod, with the request that ``body`` blocks to make.

    Whenever this is interrupted, the lease says how long to look for the pod.
    """

    async def attempt() -> Pod:
        request, may_have_existed = await run_blocking(body), holder.lease.may_exist
        holder.change(hidden_until=time.time() + REQUEST_SECONDS + listing_seconds, may_exist=True)
        may_be_made = False
        try:
            await run_blocking(holder.save)
            may_be_made = True
            pod = await api.create(request)
            holder.change(pod_id=pod.id)
            return pod
        except ApiError as error:
            may_be_made = error.in_doubt and not _had_no_effect(error)
            raise
        finally:
            await holder.note(
                may_exist=may_be_made or may_have_existed,
                hidden_until=time.time() + (listing_seconds if may_be_made else 0.0),
            )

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
    async with time_limit(lease.hidden_until - time.time() + 2 * REQUEST_SECONDS):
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

"""Deleting a lease's pod: the one way in which the supervisor, the watcher and ``reap`` all do it."""

import shlex
import time

import anyio

from ....contracts.errors import NotEnded
from ...blocking import clean_up, run_blocking
from ...waits import time_limit
from .. import leases
from ..leases import PodLease
from .api import ApiError, PodApi
from .request import api_url

ENDER = __name__.rpartition(".")[0]
"""The module that a lease's watcher runs."""
_LIST_SECONDS = 1.0


async def end_pod(api: PodApi, lease: PodLease, patience: float) -> None:
    """Delete every pod that bears the lease's id or name, until a full list shows none.

    An empty list proves nothing while a new pod may still be hidden from it, so that time is waited
    out. Otherwise it gives up ``patience`` seconds after it knew of a pod. Raises ``NotEnded``.
    """
    undeleted = {lease.pod_id} if lease.pod_id else set[str]()
    known = set(undeleted)
    found = False
    cause = "RunPod did not answer"
    pause = 0.25
    hidden_until = anyio.current_time() + max(0.0, lease.hidden_until - time.time())
    async with time_limit(max(patience, hidden_until + 5 - anyio.current_time())) as left:
        while True:
            conclusive = anyio.current_time() >= hidden_until
            refused: ApiError | None = None
            for pod_id in sorted(undeleted):
                try:
                    found |= await api.delete(pod_id)
                except ApiError as error:  # the list is still read, since the pod may have a twin
                    refused = error
            try:
                listed = {pod.id for pod in await api.pods() if pod.name == lease.name or pod.id in known}
            except ApiError as error:
                cause = str(error)
                if error.status == 401:
                    break
                await anyio.sleep(max(pause, error.retry_after or 0.0))
                pause = min(pause * 2, 4.0)
                continue
            if listed:
                cause = str(refused or "it is still listed")
                found, undeleted = True, listed
                if not listed <= known:
                    left.seconds = patience
                    known |= listed
                    continue
            elif refused:  # a list that lags proves nothing against a delete that failed
                cause = str(refused)
            elif found or conclusive:
                if found or api.account == lease.account or time.time() > lease.ends_at:
                    return
                cause = "it was rented with another key than this one, which does not see it"
                break
            await anyio.sleep(max(_LIST_SECONDS, (refused and refused.retry_after) or 0.0))
    raise NotEnded(_how_to_end(lease, sorted(undeleted), cause))


def _how_to_end(lease: PodLease, ids: list[str], cause: str) -> str:
    curl = 'curl -H "Authorization: Bearer $RUNPOD_API_KEY"'
    if not ids:
        return (
            f"A pod named {lease.name} may exist and be billing ({cause}). Run `cliphive reap`, or look "
            f"for it with: {curl} {shlex.quote(lease.api_url + '/pods')}"
        )
    urls = shlex.join(f"{lease.api_url}/pods/{pod_id}" for pod_id in ids)
    return (
        f"Pod {' and '.join(ids)} could not be confirmed deleted and may still be billing ({cause}). "
        f"Run `cliphive reap`, or: {curl} -X DELETE {urls}"
    )


async def end_warm_pod(lease: PodLease) -> bool:
    """False if a run has it. A pod that cannot be confirmed deleted stays under its watcher."""
    if (holder := await leases.claim(lease, ender=ENDER, while_warm=False)) is None:
        return False
    try:
        await end_abandoned(lease)
    except BaseException:
        await clean_up(lambda: holder.leave_warm(lease.warmth))
        raise
    await clean_up(holder.release)
    return True


async def end_abandoned(lease: PodLease, patience: float = 30.0) -> None:
    """End the pod of a lease that has no owner, then remove the lease."""
    api = await run_blocking(PodApi, lease.api_url)
    if api.account != lease.account and lease.api_url != api_url():
        cause = f"it was rented at {lease.api_url}, and the key that is set now is another server's"
        raise NotEnded(_how_to_end(lease, [lease.pod_id] if lease.pod_id else [], cause))
    await end_pod(api, lease, patience)
    await clean_up(lambda: leases.remove(lease))

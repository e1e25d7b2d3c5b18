"""Sends a clip's data with one call, and only its name with the rest.

A clip's questions leave together, so the others wait until the server has taken the first one's media.
That call is streamed, because vLLM sends a stream's headers right then, before any token is made.
"""

from collections.abc import Callable
from typing import Protocol

import anyio

from ...contracts.errors import CallError
from ...contracts.model import Completion
from .attachments import MediaParts, Uploads


class Send(Protocol):
    async def __call__(
        self, form: MediaParts, on_accepted: Callable[[], None] | None = None
    ) -> Completion: ...


def is_miss(error: CallError) -> bool:
    """Each version and form words a miss differently, and sending the data settles any doubt."""
    return (error.kind, error.status) == ("refused", 400)


async def send_once(uploads: Uploads, full: MediaParts, named: MediaParts, send: Send) -> Completion:
    """At most two requests: by name, then with the data if the server had lost it."""
    if uploads.under_way:
        await uploads.under_way.wait()
    if (seen := uploads.accepted) > uploads.lost:
        try:
            return await send(named)
        except CallError as error:
            if not is_miss(error):
                raise
            uploads.lost = max(uploads.lost, seen)
    if uploads.under_way:
        return await send(full)
    done = uploads.under_way = anyio.Event()

    def release() -> None:
        if not done.is_set():
            uploads.under_way = None
            done.set()

    def accepted() -> None:
        uploads.accepted += 1
        release()

    try:
        return await send(full, accepted)
    finally:
        release()

"""Polling for what another process or thread brings about."""

import time

import anyio

PATIENCE = 150
"""Seconds. Only a hang takes this long, even on a busy machine."""


def wait_for(condition, seconds=PATIENCE):
    """Poll until the condition is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


async def until(condition, seconds=PATIENCE):
    with anyio.fail_after(seconds):
        while not condition():  # noqa: ASYNC110 (nothing of ours is there to set an event)
            await anyio.sleep(0.01)

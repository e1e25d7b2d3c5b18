"""A time limit that a pause of the whole process does not use up."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

_TICK = 0.25


@dataclass
class Countdown:
    seconds: float
    """What is left. The block may change it."""


@asynccontextmanager
async def time_limit(seconds: float) -> AsyncGenerator[Countdown]:
    """Like ``anyio.move_on_after``, but a pause of the whole process, as by Ctrl-Z, does not count."""
    left = Countdown(seconds)

    async def count_down() -> None:
        while left.seconds > 0:
            began = anyio.current_time()
            await anyio.sleep(_TICK)
            left.seconds -= min(anyio.current_time() - began, 2 * _TICK)
        tasks.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(count_down)
            yield left
            tasks.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        error = min(group.exceptions, key=lambda each: isinstance(each, anyio.get_cancelled_exc_class()))
    raise error

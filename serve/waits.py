"""Waits that neither a pause of the process nor a stuck disk may mislead."""

from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

import anyio

from .blocking import clean_up, run_blocking

T = TypeVar("T")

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


async def make_or_discard(make: Callable[[], T], discard: Callable[[T], object]) -> T:
    """Call ``make`` in a thread. If cancelled, what it makes goes to ``discard``, however late that is."""
    made = Future[T]()
    try:
        await run_blocking(lambda: made.set_result(make()))
    except anyio.get_cancelled_exc_class():
        await clean_up(lambda: made.add_done_callback(lambda _: discard(made.result())))
        raise
    return made.result()

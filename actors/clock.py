"""Time limits that leave out time which says nothing about the work."""

import math
from collections.abc import AsyncGenerator, Generator
from contextlib import asynccontextmanager, contextmanager
from typing import Literal

import anyio

from .tasks import open_nursery

State = Literal["queued", "served"]

_STEPS = 10


@asynccontextmanager
async def time_limit(seconds: float) -> AsyncGenerator[None]:
    """Like ``anyio.move_on_after``, but a pause of the whole process, as by Ctrl-Z, uses a tenth at most."""

    async def count() -> None:
        for _ in range(_STEPS):
            await anyio.sleep(seconds / _STEPS)
        nursery.cancel_scope.cancel()

    async with open_nursery() as nursery:
        nursery.start_soon(count)
        try:
            yield
        finally:
            nursery.cancel_scope.cancel()


class ClipClock:
    """Holds a scope's deadline still while some of the clip's work is queued and none is being served."""

    def __init__(self, scope: anyio.CancelScope) -> None:
        self._scope = scope
        self._counts: dict[State, int] = {"queued": 0, "served": 0}
        self._left: float | None = None

    @contextmanager
    def counting(self, state: State) -> Generator[None]:
        self._change(state, +1)
        try:
            yield
        finally:
            self._change(state, -1)

    def _change(self, state: State, step: int) -> None:
        self._counts[state] += step
        idle = self._counts["queued"] > 0 and self._counts["served"] == 0
        if idle and self._left is None:
            self._left, self._scope.deadline = self._scope.deadline - anyio.current_time(), math.inf
        elif not idle and self._left is not None:
            self._left, self._scope.deadline = None, anyio.current_time() + self._left

"""A clip's deadline, toward which time in our own queues does not count."""

import math
from collections.abc import Generator
from contextlib import contextmanager
from typing import Literal

import anyio

State = Literal["queued", "served"]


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

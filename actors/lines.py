"""Waiting by priority, with no starvation. Every queue on a clip's way is a ``Line``."""

from collections import OrderedDict
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")

MOST_OVERTAKES = 8
"""After so many turns in a row that went by priority, one goes to whoever has waited longest."""


class Line(Generic[T]):
    """Higher priorities go first, and equal ones in order of arrival. Anyone can leave in constant time.

    Whoever finds ``k`` others waiting is served within ``(k + 1) * (MOST_OVERTAKES + 1)`` turns.
    """

    def __init__(self) -> None:
        self._all = OrderedDict[T, int]()
        self._by_priority: dict[int, OrderedDict[T, None]] = {}
        self._overtakes = 0

    def __len__(self) -> int:
        return len(self._all)

    @property
    def oldest(self) -> T:
        return next(iter(self._all))

    @property
    def newest(self) -> T:
        return next(reversed(self._all))

    @property
    def may_be_overtaken(self) -> bool:
        return self._overtakes < MOST_OVERTAKES

    @property
    def head(self) -> T:
        """Whose turn it is."""
        if not self.may_be_overtaken:
            return self.oldest
        return next(iter(self._by_priority[max(self._by_priority)]))

    def has_any_from(self, priority: int) -> bool:
        """Whether someone waits with this priority or a higher one."""
        return any(each >= priority for each in self._by_priority)

    def join(self, waiter: T, priority: int) -> None:
        self._all[waiter] = priority
        self._by_priority.setdefault(priority, OrderedDict())[waiter] = None

    def move_to_front(self, waiter: T) -> None:
        """As if it had come before all others."""
        self._all.move_to_end(waiter, last=False)
        self._by_priority[self._all[waiter]].move_to_end(waiter, last=False)

    def count_turn(self, waiter: T) -> None:
        """It is being served: before it leaves this line, or from another line and ahead of this one."""
        self._overtakes = 0 if waiter is self.oldest else self._overtakes + 1

    def leave(self, waiter: T) -> None:
        peers = self._by_priority[priority := self._all.pop(waiter)]
        del peers[waiter]
        if not peers:
            del self._by_priority[priority]


class PriorityLimiter:
    """Like ``anyio.CapacityLimiter``, with a ``Line``. Cancellation of any kind leaks no token."""

    def __init__(self, total_tokens: int) -> None:
        self.total_tokens = total_tokens
        self._holders: set[anyio.Event] = set()
        self._line = Line[anyio.Event]()

    @property
    def borrowed_tokens(self) -> int:
        return len(self._holders)

    @property
    def tasks_waiting(self) -> int:
        return len(self._line)

    @asynccontextmanager
    async def holding(self, priority: int = 0) -> AsyncGenerator[None]:
        """With a token free, it does not wait at all."""
        self._line.join(granted := anyio.Event(), priority)
        self._grant()
        try:
            if not granted.is_set():
                await granted.wait()
            yield
        finally:
            if granted.is_set():
                self._holders.remove(granted)
                self._grant()
            else:
                self._line.leave(granted)

    def _grant(self) -> None:
        while self._line and len(self._holders) < self.total_tokens:
            self._line.count_turn(granted := self._line.head)
            self._line.leave(granted)
            self._holders.add(granted)
            granted.set()

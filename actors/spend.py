"""Counts a run's dollars, and stops it before it would pass its cap."""

import math
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager

import anyio

from ..contracts.errors import SpendCapReached
from ..contracts.model import Usage
from ..contracts.pods import RESERVE
from .recorder import Recorder

TICK = 1.0
RECORD_EVERY = 15.0


class Spend:
    """A call's cost is in its own record; every other dollar goes into a ``spend`` event."""

    def __init__(
        self, recorder: Recorder, *, cap: float | None = None, spent: float = 0.0, dearest: float = 0.0
    ) -> None:
        """``spent`` and ``dearest`` are from earlier tries. Raises if not one more such call fits."""
        self.spent = spent
        self._recorder = recorder
        self._cap = cap
        self._limit = math.inf if cap is None else cap * (1 - RESERVE)
        self._dearest = dearest or None
        self._paying = 0
        self._paid = anyio.Event()
        if dearest and spent + dearest >= self._limit:  # or each new try would pay for its readiness probe
            raise cap_reached(spent, cap)

    @property
    def cap_left(self) -> float:
        """The cap under which a fresh count would stop where this one does."""
        return (self._limit - self.spent) / (1 - RESERVE)

    def charge(self, usage: Usage) -> None:
        self.spent += usage.cost or 0.0
        self._dearest = max(self._dearest or 0.0, usage.cost or 0.0)

    def charge_probe(self, usage: Usage) -> None:
        if usage.cost:
            self.spent += usage.cost
            self._recorder.event("spend", usd=usage.cost, estimated=False)

    def charge_abandoned(self) -> None:
        """A provider may bill a call whose reply we did not wait for."""
        if self._dearest:
            self.spent += self._dearest
            self._recorder.event("spend", usd=self._dearest, estimated=True)

    @asynccontextmanager
    async def paying(self) -> AsyncGenerator[None]:
        """Wraps one attempt. It waits until it and all in flight fit the cap, at the dearest price seen."""
        while self._cap is not None:
            fits = self.spent + (self._paying + 1) * (self._dearest or 0.0) < self._limit
            if not self._paying and not fits:
                raise cap_reached(self.spent, self._cap)
            if fits and (self._dearest is not None or not self._paying):  # the first call shows the price
                break
            await self._paid.wait()
        self._paying += 1
        try:
            yield
        finally:
            self._paying -= 1
            if self._cap is not None:
                self._paid.set()
                self._paid = anyio.Event()

    async def meter(self, usd_per_hour: Callable[[], float], wall_clock: Callable[[], float]) -> None:
        """Charge for rented time until cancelled. By the wall clock: pods bill while laptops sleep."""
        last = recorded = wall_clock()
        unrecorded = rate = 0.0

        def tick() -> None:
            nonlocal last, unrecorded
            now = wall_clock()
            cost = rate * max(now - last, 0.0) / 3600
            last, unrecorded = now, unrecorded + cost
            self.spent += cost

        try:
            while True:
                await anyio.sleep(TICK)
                rate = usd_per_hour()
                tick()
                if rate and self.spent + rate * TICK / 3600 >= self._limit:
                    raise cap_reached(self.spent, self._cap)
                if unrecorded and last - recorded >= RECORD_EVERY:
                    self._recorder.event("spend", usd=unrecorded, estimated=True)
                    recorded, unrecorded = last, 0.0
        finally:
            tick()
            if unrecorded:
                self._recorder.event("spend", usd=unrecorded, estimated=True)


def cap_reached(spent: float, cap: float | None) -> SpendCapReached:
    return SpendCapReached(
        f"Stopped at ${spent:.4g}, since going on could pass the spend cap of ${cap:g} less its "
        f"{RESERVE:.0%} reserve. Run again with a higher --spend-cap to resume."
    )

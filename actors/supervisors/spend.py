"""Counts a run's dollars, and stops it before it would pass its cap."""

import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio

from ...contracts.errors import CostUnknown, SpendCapReached, StorageError
from ...contracts.events import InFlight, Spent, Unpriced
from ...contracts.model import Usage
from ...contracts.pods import RESERVE
from ..recorder import FileRecorder, Recorder

TICK = 1.0
RECORD_EVERY = 15.0
_SHORTEST_WARM = 5.0
MOST_UNPRICED_FAILURES = 10
"""Under a cap, so many attempts may fail before any has shown a price."""
_CALL_TO_PROBE_PRICE = 100
"""If the probe had a price, more may fail, as long as the cap covers each at this multiple of it."""


class Spend:
    """A call's cost is in its own record; every other dollar goes into a ``spend`` event."""

    def __init__(
        self, recorder: Recorder, *, cap: float | None = None, spent: float = 0.0, highest_price: float = 0.0
    ) -> None:
        """``spent`` and ``highest_price`` are from earlier tries. Raises if not one more such call fits."""
        self.spent = spent
        self.needs_prices = False
        """The server may bill us, so a cap can be kept only if it states what calls cost."""
        self.of_others: Callable[[], Awaitable[float]] | None = None
        """Gives what other processes have spent under the same cap since it was last called."""
        self._recorder = recorder
        self._cap = cap
        self._limit = math.inf if cap is None else cap * (1 - RESERVE)
        self.highest_price = highest_price or None
        self._unpriced = self._unpriced_on_record = self._unpriced_failures = 0
        self._priceless = self._is_for_sharer = False
        self._probe_price = math.inf
        self._paying = 0
        self._most_in_flight = 0.0
        self._unrecorded_rent = 0.0
        self.usd_per_hour = self._prepaid_per_hour = 0.0
        self._paid = anyio.Event()
        if highest_price and spent + highest_price >= self._limit:  # or each new try would pay for its probe
            raise cap_reached(spent, cap)

    @property
    def cap_left(self) -> float:
        """The cap under which a fresh count would stop where this one does."""
        return (self._limit - self.spent) / (1 - RESERVE)

    @property
    def is_known(self) -> bool:
        """False while there are calls that may have been billed, and no price to count them at."""
        return not (self.needs_prices and self._unpriced)

    @property
    def folder(self) -> Path | None:
        """The run folder that gets the dollars now."""
        return self._recorder.path.parents[1] if isinstance(self._recorder, FileRecorder) else None

    def prepay(self, usd_per_hour: float, seconds: float) -> float:
        """Count a warm server's rent in advance, and give as many of those seconds as the cap affords."""
        room = self._limit - self.spent - (self.highest_price or 0.0)
        if room <= 0:
            return 0.0
        # Replicas that are still to be paid for get as long as this one.
        if rate := max(self.usd_per_hour - self._prepaid_per_hour, usd_per_hour):
            affordable = room * 3600 / rate - TICK  # which the meter has yet to count
            seconds = min(seconds, affordable) if affordable >= _SHORTEST_WARM else 0.0
        self._prepaid_per_hour += usd_per_hour
        self._add(usd_per_hour * seconds / 3600, estimated=True)
        return seconds

    def repay(self, usd: float, *, is_recorded: bool = False) -> None:
        """Take back rent that was counted in advance, for time that did not come."""
        if is_recorded:
            self.spent -= usd
        else:
            self._add(-usd, estimated=True)

    def report_to(self, recorder: Recorder) -> None:
        """From now on, the dollars are another run's."""
        self._record_rent()
        self._recorder, self._most_in_flight = recorder, 0.0

    def new_for_sharer(self, recorder: Recorder) -> "Spend":
        """Counts one sharer's calls alone, at their own prices. The cap stays with this one."""
        own = Spend(recorder)
        own.needs_prices = self.needs_prices
        return own

    @contextmanager
    def for_sharer(self) -> Generator[None]:
        """Wraps a charge that a sharer records. It is noted here too, so that the cap outlasts a restart."""
        self._is_for_sharer = True
        try:
            yield
        finally:
            self._is_for_sharer = False

    def charge(self, usage: Usage) -> None:
        """For a reply that is recorded with its usage."""
        if usage.cost is not None:
            if self._is_for_sharer:
                self._add(usage.cost, estimated=False, call=True)
            else:
                self.spent += usage.cost
            self._learn_price(usage.cost)
        elif self.highest_price is None and not self.needs_prices:
            self._learn_price(0.0)
        else:
            self._priceless = self.highest_price is None
            self._estimate()

    def charge_failed(self, usage: Usage) -> None:
        """A reply that cannot be used is billed like any other."""
        if usage.cost is None:
            self._unpriced_failures += 1
            self.charge_abandoned()
        elif usage.cost:  # a failure that is free shows no price
            self._add(usage.cost, estimated=False, call=True)
            self._learn_price(usage.cost)

    def charge_probe(self, usage: Usage) -> None:
        """Raises if the cap leaves no room for another such call, be it a probe or a question."""
        self._add(usage.cost or 0.0, estimated=False)
        self._probe_price = self._probe_price if usage.cost is None else usage.cost
        if usage.cost and self.spent + usage.cost >= self._limit:
            raise cap_reached(self.spent, self._cap)

    def charge_abandoned(self) -> None:
        """A call whose cost we were not told counts at the highest price seen, once there is one."""
        if self.highest_price is None and self.needs_prices:  # this try may end before it sees a price
            self._recorder.event(Unpriced())
            self._unpriced_on_record += 1
        self._estimate()

    def _estimate(self) -> None:
        if self.highest_price is None:
            self._unpriced += 1
        else:
            self._add(self.highest_price, estimated=True)

    def _learn_price(self, usd: float) -> None:
        self.highest_price = max(self.highest_price or 0.0, usd)
        self.spent += self._unpriced_on_record * self.highest_price
        self._add((self._unpriced - self._unpriced_on_record) * self.highest_price, estimated=True)
        self._unpriced = self._unpriced_on_record = 0

    def _add(self, usd: float, *, estimated: bool, call: bool = False) -> None:
        if usd:
            self.spent += usd
            self._recorder.event(
                Spent(usd=usd, estimated=estimated, call=call, by_sharer=self._is_for_sharer)
            )

    def _refuse_if_priceless(self) -> None:
        failures = self._unpriced_failures
        at_worst = self.spent + (failures + 1) * _CALL_TO_PROBE_PRICE * self._probe_price
        hopeless = self._priceless or (failures >= MOST_UNPRICED_FAILURES and at_worst >= self._limit)
        if self.needs_prices and self.highest_price is None and hopeless:
            raise CostUnknown(
                "The spend cap cannot be kept, since the server has not said what a call costs (usage.cost). "
                "If it bills, limit the key at its provider. Then run again without --spend-cap."
            )

    async def _count_others(self) -> None:
        if self.of_others is not None:
            usd = await self.of_others()
            self.spent += usd

    @asynccontextmanager
    async def paying(self) -> AsyncGenerator[None]:
        """Wraps one attempt. It waits until it and all in flight fit the cap, at the highest price seen."""
        while self._cap is not None:
            await self._count_others()
            self._refuse_if_priceless()
            fits = self.spent + (self._paying + 1) * (self.highest_price or 0.0) < self._limit
            if not self._paying and not fits:
                raise cap_reached(self.spent, self._cap)
            if fits and (self.highest_price is not None or not self._paying):  # the first shows the price
                break
            await self._paid.wait()
        self._paying += 1
        if (
            self._cap is not None
            and (worth := self._paying * (self.highest_price or 0)) > self._most_in_flight
        ):
            self._most_in_flight = worth
            self._recorder.event(InFlight(usd=worth))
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

        def tick() -> None:
            nonlocal last
            now = wall_clock()
            cost = self.usd_per_hour * max(now - last, 0.0) / 3600
            last = now
            self._unrecorded_rent += cost
            self.spent += cost

        try:
            while True:
                await anyio.sleep(TICK)
                self.usd_per_hour = rate = usd_per_hour()
                tick()
                if rate:
                    with anyio.move_on_after(TICK), suppress(StorageError):  # the rent is counted regardless
                        await self._count_others()
                if rate and self.spent + rate * TICK / 3600 >= self._limit:
                    raise cap_reached(self.spent, self._cap)
                if last - recorded >= RECORD_EVERY:
                    self._record_rent()
                    recorded = last
        finally:
            tick()
            self._record_rent()

    def _record_rent(self) -> None:
        if self._unrecorded_rent:
            self._recorder.event(Spent(usd=self._unrecorded_rent, estimated=True))
            self._unrecorded_rent = 0.0


def cap_reached(spent: float, cap: float | None) -> SpendCapReached:
    return SpendCapReached(
        f"Stopped at ${spent:.4g}, since going on could pass the spend cap of ${cap:g} less its "
        f"{RESERVE:.0%} reserve. Run again with a higher --spend-cap to resume."
    )

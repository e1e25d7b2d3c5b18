"""What a run has cost, from its records."""

import zlib
from dataclasses import dataclass, field
from datetime import datetime

from ...contracts.events import Closed, InFlight, Opened, Spent, Unpriced, typed
from ...contracts.records import CallRecord, Record


@dataclass
class Money:
    """``add`` the records of one file, and ``merge`` the files."""

    billed: float = 0.0
    in_flight: float = 0.0
    """Under a cap, the most that may be billed for calls of runners that are at work or were killed."""
    by_sharers: float = 0.0
    """Spent under this run's cap by runners that shared its server. It is no part of ``total``."""
    highest_price: float = 0.0
    """The most that one call cost."""
    priced: bool = False
    """Some call has stated its cost, so those that did not could be estimated."""
    unpriced: int = 0
    """Requests that someone else's server answered without stating a cost."""
    _estimated: float = 0.0
    _awaiting_price: set[datetime] = field(default_factory=set[datetime])
    _may_bill: bool = False
    _in_flight_now: float = 0.0
    _bills: dict[int, float] = field(default_factory=dict[int, float])
    _estimates: dict[int, float] = field(default_factory=dict[int, float])
    """Both by a hash of the record, since a file that is there twice must not count twice."""

    @property
    def is_known(self) -> bool:
        return self.priced or not self.unpriced

    @property
    def estimated(self) -> float:
        """For rented time, and for calls whose cost was not told."""
        return self._estimated + self.for_unpriced

    @property
    def for_unpriced(self) -> float:
        """The estimate for calls that ended before any price was known."""
        return len(self._awaiting_price) * self.highest_price

    @property
    def total(self) -> float:
        return self.billed + self.estimated + self.in_flight

    @property
    def under_cap(self) -> float:
        return self.total + self.by_sharers

    def add(self, record: Record) -> None:
        match typed(record):
            case Opened(may_bill=may_bill, server=server):
                self._may_bill, self._in_flight_now = server == "other" if may_bill is None else may_bill, 0.0
            case InFlight(usd=usd):
                self._hold(usd)
            case Unpriced():
                self._awaiting_price.add(record.at)
            case Closed():
                self._hold(0.0)
            case Spent(usd=usd, call=call, by_sharer=True):
                self.by_sharers += usd
                self.highest_price = max(self.highest_price, usd if call else 0.0)
            case Spent(usd=usd, estimated=estimated, call=call):
                self._pay(record, usd, estimated=estimated, is_call=call)
            case CallRecord(usage=usage, reused_from=None) if usage is not None:
                self.priced |= usage.cost is not None
                self.unpriced += self._may_bill and usage.cost is None
                self._pay(record, usage.cost or 0.0, estimated=False, is_call=True)
            case _:
                pass

    def merge(self, other: "Money") -> None:
        for mark, usd in other._bills.items():
            self._count(mark, usd, estimated=False)
        for mark, usd in other._estimates.items():
            self._count(mark, usd, estimated=True)
        self.in_flight += other.in_flight
        self.by_sharers += other.by_sharers
        self.highest_price = max(self.highest_price, other.highest_price)
        self.priced |= other.priced
        self.unpriced += other.unpriced
        self._awaiting_price |= other._awaiting_price

    def forget_payments(self) -> None:
        """Keep the sums alone, so that following a file takes no memory. It can then be merged no more."""
        self._bills, self._estimates = {}, {}

    def _hold(self, usd: float) -> None:
        self.in_flight, self._in_flight_now = max(self.in_flight + usd - self._in_flight_now, 0.0), usd

    def _pay(self, record: Record, usd: float, *, estimated: bool, is_call: bool) -> None:
        if usd:  # the hash of numbers is the same in every process, unlike that of text
            mark = hash((record.at.timestamp(), usd, zlib.crc32((record.clip or "").encode())))
            self._count(mark, usd, estimated=estimated)
        if usd and is_call:
            self.priced, self.highest_price = True, max(self.highest_price, usd)

    def _count(self, mark: int, usd: float, *, estimated: bool) -> None:
        if mark in self._bills or mark in self._estimates:
            return
        if estimated:
            self._estimates[mark] = usd
            self._estimated += usd
        else:
            self._bills[mark] = usd
            self.billed += usd


def usd_paid(record: Record) -> float:
    """What this record says that the run paid."""
    money = Money()
    money.add(record)
    return money.billed + money.estimated

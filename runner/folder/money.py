"""What a run has cost, from its records."""

from dataclasses import dataclass
from pathlib import Path

from ...contracts.records import CallRecord, EventRecord, Record
from .read import all_records


@dataclass
class Money:
    billed: float = 0.0
    estimated: float = 0.0
    """For rented time, and for calls whose cost was not told."""
    highest_price: float = 0.0
    """The most that one call cost."""
    priced: bool = False
    """Some call has stated its cost, so those that did not could be estimated."""
    unpriced: int = 0
    """Requests that someone else's server answered without stating a cost."""

    @property
    def is_known(self) -> bool:
        return self.priced or not self.unpriced

    @property
    def total(self) -> float:
        return self.billed + self.estimated


def dollars(record: Record) -> float:
    """What this record says that the run paid."""
    if isinstance(record, CallRecord) and record.usage is not None and record.reused_from is None:
        return record.usage.cost or 0.0
    if isinstance(record, EventRecord) and record.name == "spend":
        return float(record.data["usd"])
    return 0.0


def money_of(run: Path) -> Money:
    money = Money()
    seen: set[object] = set()  # a file that is there twice must not count twice
    may_bill = False
    for record in all_records(run):
        if isinstance(record, EventRecord) and record.name == "opened":
            may_bill = record.data.get("may_bill", record.data.get("server") == "other")
        elif isinstance(record, CallRecord) and record.usage is not None and record.reused_from is None:
            money.priced |= record.usage.cost is not None
            money.unpriced += may_bill and record.usage.cost is None
        if not (usd := dollars(record)) or (mark := (record.at, record.clip, usd)) in seen:
            continue
        seen.add(mark)
        if isinstance(record, EventRecord) and record.data["estimated"]:
            money.estimated += usd
        else:
            money.billed += usd
        if not isinstance(record, EventRecord) or record.data.get("call"):
            money.priced, money.highest_price = True, max(money.highest_price, usd)
    return money

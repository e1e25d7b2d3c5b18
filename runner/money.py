"""What a run has cost, from its records."""

from dataclasses import dataclass
from pathlib import Path

from ..contracts.records import CallRecord, EventRecord, Record
from .stored import all_records


@dataclass
class Money:
    billed: float = 0.0
    estimated: float = 0.0
    """For rented time, and for calls that were abandoned."""
    dearest: float = 0.0
    """The most that one call cost."""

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
    for record in all_records(run):
        if not (usd := dollars(record)) or (mark := (record.at, record.clip, usd)) in seen:
            continue
        seen.add(mark)
        if isinstance(record, EventRecord) and record.data["estimated"]:
            money.estimated += usd
        else:
            money.billed += usd
        if isinstance(record, CallRecord):
            money.dearest = max(money.dearest, usd)
    return money

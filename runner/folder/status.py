"""How a run stands, from its folder alone, so that another terminal or machine can ask."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal

from ...actors.journal import read_records
from ...contracts.base import Value
from ...contracts.events import ServerReady, ServerStarting, Stopped, typed
from ...contracts.records import CallRecord, ClipRecord, FailureRecord, Record, utc_now
from .locks import live_record_files, share_clips
from .outline import PURCHASE, Outline
from .read import RunReader
from .stored import StoredRun


class Status(Value, frozen=True):
    run: str
    condition: str
    state: Literal["running", "finished", "incomplete"]
    clips: int
    clips_finished: int
    unfinished: dict[str, str]
    """The cause, by clip id."""
    withheld: dict[str, str]
    """Why the provider withheld answers, by clip id. A resume does not ask for them again."""
    calls: int
    last_activity: datetime | None
    seconds_left: float | None
    failures: dict[str, int]
    """Failed attempts and other failures, by cause."""
    servers: dict[str, str]
    """While it runs: by address, ``ready`` or else what went wrong."""
    stopped_by: str | None
    """Why the last try stopped early."""
    usd_billed: float | None
    """``None`` when someone else's server has answered calls and stated no cost."""
    usd_estimated: float
    """For rented time, from its hourly price, and for calls whose cost was not told."""


class Pace:
    """Time left, from the records of the present try."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._open: Counter[str] = Counter()
        self._calls = self._finished = self._calls_of_finished = 0

    def add(self, record: Record) -> None:
        if isinstance(record, CallRecord) and record.reused_from is None:
            self.add_call(record.clip, record.at.timestamp() - record.server_seconds)
        elif isinstance(record, ClipRecord) and record.outcome == "finished":
            self._finished += 1
            self._calls_of_finished += self._open.pop(record.clip, 0)

    def add_call(self, clip: str, sent: float) -> None:
        self._calls += 1
        self._open[clip] += 1
        self._began = min(sent, self._began or sent)

    def seconds_left(self, clips_left: int) -> float | None:
        """By calls rather than clips, since clips that run side by side all end at about the same time."""
        if self._began is None or not self._calls_of_finished or clips_left <= 0:
            return None
        to_go = self._calls_of_finished / self._finished * clips_left - self._open.total()
        return max(to_go, 1.0) * (utc_now().timestamp() - self._began) / self._calls


def _starts(outlines: dict[Path, Outline]) -> dict[Path, datetime]:
    """When each file's latest try began."""
    records = ((path, record) for path, outline in outlines.items() for record in outline.records)
    return {path: record.at for path, record in records if isinstance(typed(record), ServerStarting)}


def _servers(outlines: dict[Path, Outline], live: list[Path]) -> dict[str, str]:
    servers: dict[str, str] = {}
    records = (
        record
        for path, start in _starts(outlines).items()
        for record in outlines[path].records
        if path in live and record.at >= start
    )
    for record in sorted(records, key=lambda record: record.at):
        match typed(record):
            case ServerReady(address=address) if address:
                servers[address] = "ready"
            case FailureRecord(phase="server", server=address, causes=causes) if address:
                servers[address] = causes[0]
            case _:
                pass
    return servers


def stopped_by(outlines: dict[Path, Outline]) -> str | None:
    """A slice's reason for stopping stands until a later try takes up its clips."""
    starts = _starts(outlines)
    stops = [
        (record.at, path, event.message)
        for path, outline in outlines.items()
        for record in outline.records
        if isinstance(event := typed(record), Stopped)
    ]
    for at, path, message in sorted(stops, reverse=True):
        if not any(start > at and share_clips(path, other) for other, start in starts.items()):
            return message
    return None


def _purchases(outlines: dict[Path, Outline]) -> Iterator[tuple[str, bytes, float, float]]:
    for outline in outlines.values():
        for clip, places in outline.places.items():
            yield from ((clip, *each) for each in PURCHASE.iter_unpack(places.purchases))


def _pace(outlines: dict[Path, Outline], live: list[Path]) -> Pace:
    pace = Pace()
    if since := min((at for path, at in _starts(outlines).items() if path in live), default=None):
        for clip, _, at, seconds in _purchases(outlines):
            if at >= since.timestamp():
                pace.add_call(clip, at - seconds)
        for record in (record for outline in outlines.values() for record in outline.records):
            if record.at >= since:
                pace.add(record)
    return pace


def lost_in_flight(run: StoredRun) -> float:
    """The most that may be billed for the calls that killed runners had in flight."""
    return run.money.in_flight if run.money.in_flight and not live_record_files(run.path) else 0.0


def read_status(run: Path) -> Status:
    live, reader = live_record_files(run), RunReader(run)
    running, stored, outlines = bool(live), reader.read(), reader.outlines
    times = [outline.last_activity for outline in outlines.values()]
    for path in run.glob("logs/canary-*.jsonl"):  # a canary can take minutes
        times += (record.at for _, _, record in read_records(path))
    money = stored.money
    unfinished = {
        clip.id: clip.end.error if clip.end else stored.manifest.unreadable.get(clip.id, "not done yet")
        for clip in map(stored.clips.__getitem__, stored.unfinished)
    }
    return Status(
        run=str(run),
        condition=stored.manifest.condition_id,
        state="running" if running else "incomplete" if unfinished else "finished",
        clips=len(stored.clips),
        clips_finished=len(stored.clips) - len(unfinished),
        unfinished=unfinished,
        withheld={
            id: clip.end.withheld for id, clip in stored.clips.items() if clip.end and clip.end.withheld
        },
        calls=len({(clip, key) for clip, key, _, _ in _purchases(outlines)}),  # a file may be there twice
        last_activity=max(filter(None, times), default=None),
        seconds_left=_pace(outlines, live).seconds_left(len(unfinished)) if running else None,
        failures=dict(
            Counter(f"{failure.phase}: {failure.kind}" for failure in stored.failures).most_common()
        ),
        servers=_servers(outlines, live),
        stopped_by=stopped_by(outlines),
        usd_billed=round(money.billed, 10) if money.is_known else None,
        usd_estimated=money.estimated + lost_in_flight(stored),
    )

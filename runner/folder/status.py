"""How a run stands, from its folder alone, so that another terminal or machine can ask."""

from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from ...actors.journal import read_records, record_files
from ...contracts.base import Value
from ...contracts.records import CallRecord, ClipRecord, EventRecord, Record, utc_now
from .manifest import live_shards, share_clips
from .money import money_of
from .read import all_records, read_run


class Status(Value, frozen=True):
    run: str
    condition: str
    state: Literal["running", "finished", "incomplete"]
    clips: int
    clips_finished: int
    unfinished: dict[str, str]
    """The cause, by clip id."""
    calls: int
    last_activity: datetime | None
    seconds_left: float | None
    failures: dict[str, int]
    """Failed attempts and other failures, by cause."""
    stopped_by: str | None
    """Why the last try stopped early."""
    usd_billed: float | None
    """``None`` when someone else's server has answered calls and stated no cost."""
    usd_estimated: float
    """For rented time, from its hourly price, and for calls whose cost was not told."""


class Pace:
    """Time left, from the records of the present try."""

    def __init__(self) -> None:
        self._began: datetime | None = None
        self._open: Counter[str] = Counter()
        self._calls = self._finished = self._calls_of_finished = 0

    def add(self, record: Record) -> None:
        if isinstance(record, CallRecord) and record.reused_from is None:
            self._calls += 1
            self._open[record.clip] += 1
            sent = record.at - timedelta(seconds=record.server_seconds)
            self._began = min(sent, self._began or sent)
        elif isinstance(record, ClipRecord) and record.outcome == "finished":
            self._finished += 1
            self._calls_of_finished += self._open.pop(record.clip, 0)

    def seconds_left(self, clips_left: int) -> float | None:
        """By calls rather than clips, since clips that run side by side all end at about the same time."""
        if self._began is None or not self._calls_of_finished or clips_left <= 0:
            return None
        to_go = self._calls_of_finished / self._finished * clips_left - self._open.total()
        return max(to_go, 1.0) * (utc_now() - self._began).total_seconds() / self._calls


def read_status(run: Path) -> Status:
    stored = read_run(run, calls=False, answers=False)
    live = live_shards(run)
    running = bool(live)
    starts: dict[Path, datetime] = {}
    stops: list[tuple[Path, EventRecord]] = []
    replies: set[tuple[str, str]] = set()  # a file that is there twice must not count twice
    last = None
    for path in record_files(run):
        for _, _, record in read_records(path):
            last = max(record.at, last or record.at)
            if isinstance(record, CallRecord) and record.reused_from is None:
                replies.add((record.clip, record.key))
            elif isinstance(record, EventRecord) and record.name == "server_starting":
                starts[path] = record.at
            elif isinstance(record, EventRecord) and record.name == "stopped":
                stops.append((path, record))
    for path in run.glob("logs/canary-*.jsonl"):  # a canary can take minutes
        for _, _, record in read_records(path):
            last = max(record.at, last or record.at)
    # A slice's reason for stopping stands until a later try takes up its clips.
    standing = [
        stop
        for path, stop in stops
        if not any(at > stop.at and share_clips(path, other) for other, at in starts.items())
    ]
    pace = Pace()
    if present := [at for path, at in starts.items() if path in live]:
        since = min(present)
        for record in all_records(run):
            if record.at >= since:
                pace.add(record)
    money = money_of(run)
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
        calls=len(replies),
        last_activity=last,
        seconds_left=pace.seconds_left(len(unfinished)) if running else None,
        failures=dict(
            Counter(f"{failure.phase}: {failure.kind}" for failure in stored.failures).most_common()
        ),
        stopped_by=max(standing, key=lambda stop: stop.at).data["message"] if standing else None,
        usd_billed=round(money.billed, 10) if money.is_known else None,
        usd_estimated=money.estimated,
    )

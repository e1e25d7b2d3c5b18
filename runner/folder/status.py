"""How a run stands, from its folder alone, so that another terminal or machine can ask."""

from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from ...actors.journal import read_records
from ...contracts.base import Value
from ...contracts.events import ServerStarting, Stopped, typed
from ...contracts.model import Reply
from ...contracts.records import CallRecord, ClipRecord, Record, utc_now
from .locks import live_record_files, share_clips
from .read import read_run

_NO_REPLY = Reply(text="")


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


class _Activity:
    """What ``status`` needs of each record, beyond what a stored run keeps."""

    def __init__(self, live: list[Path]) -> None:
        self._live = live
        self.last: datetime | None = None
        self.replies: set[tuple[str, str]] = set()  # a file that is there twice must not count twice
        self._starts: dict[Path, datetime] = {}
        self._stops: list[tuple[datetime, Path, str]] = []
        self._steps: list[CallRecord | ClipRecord] = []

    def add(self, path: Path, record: Record) -> None:
        self.saw(record)
        match typed(record):
            case CallRecord(reused_from=None) as call:
                self.replies.add((call.clip, call.key))
                self._steps += [replace(call, sent=(), reply=_NO_REPLY)] if self._live else []
            case ClipRecord() as end:
                self._steps.append(end)
            case ServerStarting():
                self._starts[path] = record.at
            case Stopped(message=message):
                self._stops.append((record.at, path, message))
            case _:
                pass

    def saw(self, record: Record) -> None:
        self.last = max(record.at, self.last or record.at)

    def stopped_by(self) -> str | None:
        """A slice's reason for stopping stands until a later try takes up its clips."""
        for at, path, message in sorted(self._stops, reverse=True):
            if not any(start > at and share_clips(path, other) for other, start in self._starts.items()):
                return message
        return None

    def pace(self) -> Pace:
        pace = Pace()
        since = min((at for path, at in self._starts.items() if path in self._live), default=None)
        for record in self._steps:
            if since is not None and record.at >= since:
                pace.add(record)
        return pace


def read_status(run: Path) -> Status:
    live = live_record_files(run)
    running, activity = bool(live), _Activity(live)
    stored = read_run(run, calls=False, answers=False, on_record=activity.add)
    for path in run.glob("logs/canary-*.jsonl"):  # a canary can take minutes
        for _, _, record in read_records(path):
            activity.saw(record)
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
        calls=len(activity.replies),
        last_activity=activity.last,
        seconds_left=activity.pace().seconds_left(len(unfinished)) if running else None,
        failures=dict(
            Counter(f"{failure.phase}: {failure.kind}" for failure in stored.failures).most_common()
        ),
        stopped_by=activity.stopped_by(),
        usd_billed=round(money.billed, 10) if money.is_known else None,
        usd_estimated=money.estimated + (0 if running else money.in_flight),
    )

"""When each call waited, ran and was retried, and when the run stopped."""

import math
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from ...contracts.events import CallAbandoned, Stopped, typed
from ...contracts.questions import Item
from ...contracts.records import CallRecord
from ...contracts.words import item_name
from ..folder.stored import StoredClip, StoredRun
from .overview import without_other_clips
from .payloads import Bar, Timeline
from .sources import Column

LONGEST_IDLE = 60.0
"""Seconds. A longer time in which nothing happened, such as the night before a resume, is cut out."""


def timeline(column: Column, clips: Iterable[tuple[str, StoredClip]]) -> Timeline:
    """Each clip comes with its id in the page."""
    bars = list[Bar]()
    ids: dict[str | None, str | None] = {None: None}
    for id, clip in clips:
        ids[clip.id] = id
        # The samples of one request are one bar.
        requests = {
            (call.item, call.purpose, call.queue_seconds, call.server_seconds): call
            for call in clip.calls.values()
            if call.reused_from is None
        }
        bars += (_request(call, call.at, id) for call in requests.values())
    if run := column.facts.run:
        others = [*_events(run, ids), *_failures(run, ids)]
        causes = {cause: without_other_clips(cause, column) for cause in {bar.cause for bar in others}}
        bars += (replace(bar, cause=causes[bar.cause]) for bar in others)
    return _without_idle_time(bars)


def _request(call: CallRecord | CallAbandoned, ended: datetime, clip: str | None) -> Bar:
    return Bar(
        start=ended.timestamp() - call.server_seconds - call.queue_seconds,
        before=round(call.queue_seconds, 4),
        length=round(call.server_seconds, 4),
        after=0,
        kind="call" if isinstance(call, CallRecord) else "abandoned",
        clip=clip,
        label=_name(call.item) if call.item else call.purpose,
        cause="",
    )


def _events(run: StoredRun, ids: Mapping[str | None, str | None]) -> Iterator[Bar]:
    for record in (record for record in run.events if record.clip in ids):
        if isinstance(event := typed(record), CallAbandoned):
            yield _request(event, record.at, ids[record.clip])
        elif record.clip is None:
            yield Bar(
                start=record.at.timestamp(),
                before=0,
                length=0,
                after=0,
                kind="stop" if isinstance(event, Stopped) else "event",
                clip=None,
                label=record.name,
                cause=event.message if isinstance(event, Stopped) else "",
            )


def _failures(run: StoredRun, ids: Mapping[str | None, str | None]) -> Iterator[Bar]:
    stops = [
        *sorted(each.at.timestamp() for each in run.events if isinstance(typed(each), Stopped)),
        math.inf,
    ]
    for failure in (failure for failure in run.failures if failure.clip in ids):
        ended, what = failure.at.timestamp(), _name(failure.item) if failure.item else failure.phase
        yield Bar(
            start=ended - failure.seconds,
            before=0,
            length=failure.seconds,
            after=round(min(failure.retry_in or 0, stops[bisect_left(stops, ended)] - ended), 4),
            kind="failure",
            clip=ids[failure.clip],
            label=f"{what} · {failure.kind.replace('_', ' ')}",
            cause=" ".join(failure.causes[:1]),
        )


def _name(item: Item) -> str:
    return sys.intern(item_name(item.question, item.party))


def _without_idle_time(bars: list[Bar]) -> Timeline:
    bars.sort(key=lambda bar: bar.start)
    origin = busy_until = bars[0].start if bars else 0.0
    cuts: list[tuple[float, float]] = []
    for place, bar in enumerate(bars):
        if (idle := bar.start - busy_until) > LONGEST_IDLE:
            cuts.append((round(busy_until - origin, 3), round(idle)))
            origin += idle
        busy_until = max(busy_until, bar.start + bar.before + bar.length + bar.after)
        bars[place] = replace(bar, start=round(bar.start - origin, 4))
    return Timeline(bars=bars, cuts=cuts, seconds=round(busy_until - origin, 3))

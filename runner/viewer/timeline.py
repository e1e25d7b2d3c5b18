"""When each call waited, ran and was retried."""

from collections.abc import Iterable

from msgspec.structs import replace

from ..folder.read import StoredClip
from .payloads import Bar, Timeline
from .sources import Column

LONGEST_IDLE = 60.0
"""Seconds. A longer time in which nothing happened, such as the night before a resume, is cut out."""


def timeline(column: Column, clips: Iterable[tuple[str, StoredClip]]) -> Timeline:
    """Each clip comes with its id in the page."""
    run, bars = column.facts.run, list[Bar]()
    ids: dict[str | None, str | None] = {None: None}
    for id, clip in clips:
        ids[clip.id] = id
        # The samples of one request are one bar.
        requests = {
            (call.item, call.purpose, call.queue_seconds, call.server_seconds): call
            for call in clip.calls.values()
            if call.reused_from is None
        }
        bars += (
            Bar(
                start=call.at.timestamp() - call.server_seconds - call.queue_seconds,
                before=round(call.queue_seconds, 4),
                length=round(call.server_seconds, 4),
                after=0,
                kind="call",
                clip=id,
                label=call.item.question if call.item else call.purpose,
            )
            for call in requests.values()
        )
    bars += (
        Bar(
            start=f.at.timestamp() - f.seconds,
            before=0,
            length=f.seconds,
            after=f.retry_in or 0,
            kind="failure",
            clip=ids[f.clip],
            label=f.kind,
        )
        for f in (run.failures if run else ())
        if f.clip in ids
    )
    bars += (
        Bar(start=e.at.timestamp(), before=0, length=0, after=0, kind="event", clip=None, label=e.name)
        for e in (run.events if run else ())
        if e.clip is None
    )
    bars.sort(key=lambda bar: (bar.start, bar.label))
    origin = busy_until = bars[0].start if bars else 0.0
    cuts: list[tuple[float, float]] = []
    for place, bar in enumerate(bars):
        if (idle := bar.start - busy_until) > LONGEST_IDLE:
            cuts.append((round(busy_until - origin, 3), round(idle)))
            origin += idle
        busy_until = max(busy_until, bar.start + bar.before + bar.length + bar.after)
        bars[place] = replace(bar, start=round(bar.start - origin, 4))
    return Timeline(bars=bars, cuts=cuts, seconds=round(busy_until - origin, 3))

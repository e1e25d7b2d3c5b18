"""When each call waited, ran and was retried."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..folder.read import StoredRun

LONGEST_IDLE = 60.0
"""Seconds. A longer time in which nothing happened, such as the night before a resume, is cut out."""


class Bar(NamedTuple):
    start: float
    before: float
    """Seconds of waiting in our limiter."""
    length: float
    after: float
    """Seconds of pause before the next attempt."""
    kind: Literal["call", "failure", "event"]
    clip: int | None
    """Its place in the page's list of clips."""
    label: str


def timeline(run: StoredRun, names: Sequence[str]) -> dict[str, object]:
    """Bars in order of their start, in seconds from the first, and where idle time was cut."""
    place: dict[str | None, int | None] = {None: None, **{name: n for n, name in enumerate(names)}}
    # The samples of one request are one bar.
    requests = {
        (name, call.item, call.purpose, call.queue_seconds, call.server_seconds): call
        for name in names
        if name in run.clips
        for call in run.clips[name].calls.values()
        if call.reused_from is None
    }
    bars = [
        Bar(
            call.at.timestamp() - call.server_seconds - call.queue_seconds,
            round(call.queue_seconds, 4),
            round(call.server_seconds, 4),
            0,
            "call",
            place[name],
            call.item.question if call.item else call.purpose,
        )
        for (name, *_), call in requests.items()
    ]
    bars += [
        Bar(f.at.timestamp() - f.seconds, 0, f.seconds, f.retry_in or 0, "failure", place[f.clip], f.kind)
        for f in run.failures
        if f.clip in place
    ]
    bars += [Bar(e.at.timestamp(), 0, 0, 0, "event", None, e.name) for e in run.events if e.clip is None]
    ordered = sorted(bars, key=lambda bar: (bar.start, bar.label))
    origin = busy_until = ordered[0].start if ordered else 0.0
    moved: list[Bar] = []
    cuts: list[tuple[float, float]] = []
    for bar in ordered:
        if (idle := bar.start - busy_until) > LONGEST_IDLE:
            cuts.append((round(busy_until - origin, 3), round(idle)))
            origin += idle
        busy_until = max(busy_until, bar.start + bar.before + bar.length + bar.after)
        moved.append(bar._replace(start=round(bar.start - origin, 4)))
    return {"bars": moved, "cuts": cuts, "seconds": round(busy_until - origin, 3)}

"""Rates and paired differences, counted by clip, with their 95% intervals.

``intervals`` is imported on first use, since it brings numpy, which a service that embeds the runner
and never scores should not have to load.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import asdict

from ...contracts.base import Value

Interval = tuple[float, float]
PairCounts = Counter[tuple[int, ...]]
"""How many clips have each count of (neither, only A, only B, both). It is all that a difference needs."""


class Rate(Value, frozen=True):
    """``count`` of ``total``, from ``clips`` clips. With nothing to count, there is no rate."""

    count: int
    total: int
    clips: int
    rate: float | None = None
    ci95: Interval | None = None


class Accuracy(Rate, frozen=True):
    blind: float | None = None
    """What the commonest answer, or chart, gets on the same things with no video."""


class Difference(Value, frozen=True):
    """B minus A on the ``total`` things that both have."""

    total: int
    clips: int
    both: int
    only_a: int
    only_b: int
    neither: int
    difference: float | None = None
    ci95: Interval | None = None
    detectable: float | None = None
    """The smallest true difference that these clips would show four times in five."""
    conclusion: str = "nothing shared"


def ratio(parts: Iterable[tuple[str, int, int]]) -> Rate:
    """The rate of (clip, count, total) parts, of which a clip may have any number."""
    by_clip: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
    for clip, count, total in parts:
        if total:
            sums = by_clip[clip]
            sums[0] += count
            sums[1] += total
    if not by_clip:
        return Rate(count=0, total=0, clips=0)
    from .intervals import columns, rate_bounds

    hits, sizes = columns(by_clip.values())
    low, high = rate_bounds(hits, sizes) if len(by_clip) > 1 else (0, 1)
    count, total = int(hits.sum()), int(sizes.sum())
    return Rate(
        count=count, total=total, clips=len(by_clip), rate=count / total, ci95=(float(low), float(high))
    )


def rate(events: Iterable[tuple[str, bool]]) -> Rate:
    """The share of (clip, happened) events that happened."""
    return ratio((clip, happened, 1) for clip, happened in events)


def accuracy(events: Iterable[tuple[str, bool, bool]]) -> Accuracy:
    """The share of (clip, right, right when blind) events that are right."""
    events = list(events)
    blind = sum(blind for _, _, blind in events) / len(events) if events else None
    return Accuracy(**asdict(rate((clip, right) for clip, right, _ in events)), blind=blind)


def bounds(right: int, total: int, missing: int) -> Interval | None:
    """The rate if everything missing were wrong, and if it were all right."""
    return (right / (total + missing), (right + missing) / (total + missing)) if total + missing else None


def count_pairs(pairs: Iterable[tuple[str, bool, bool]]) -> PairCounts:
    """Of (clip, happened in A, happened in B) pairs."""
    by_clip: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for clip, a, b in pairs:
        by_clip[clip][a + 2 * b] += 1
    return Counter(map(tuple, by_clip.values()))


def difference(counts: PairCounts, family: int = 1, *, is_fair: bool = True) -> Difference:
    """B minus A, as one of a ``family`` of differences whose intervals hold together."""
    if not (clips := counts.total()):
        return Difference(total=0, clips=0, both=0, only_a=0, only_b=0, neither=0)
    from .intervals import columns, difference_bounds

    cells = columns(map(list, counts.elements()))
    found = difference_bounds(cells[1], cells[2], cells.sum(0), family) if clips > 1 else (-1, 1, 1)
    low, high, detectable = (float(bound) for bound in found)
    neither, only_a, only_b, both = (int(cell) for cell in cells.sum(1))
    total = neither + only_a + only_b + both
    conclusion = "B is higher" if low > 0 else "B is lower" if high < 0 else "no difference"
    return Difference(
        total=total,
        clips=clips,
        both=both,
        only_a=only_a,
        only_b=only_b,
        neither=neither,
        difference=(only_b - only_a) / total,
        ci95=(low, high),
        detectable=detectable,
        conclusion=conclusion if is_fair else "no fair test",
    )

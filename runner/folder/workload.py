"""What a server was given to do, and what each kind of work took it. Estimated from call records alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import mul
from typing import NamedTuple

_MOST_SAMPLES = 500
_FEWEST_SAMPLES = 4


class Work(NamedTuple):
    """Amounts of work, or the seconds that one unit of each takes."""

    requests: float = 0
    frames: float = 0
    """Tokens of frames that were not in the cache."""
    text: float = 0
    """Likewise, of text."""
    output: float = 0

    def seconds(self, unit_seconds: "Work") -> float:
        return sum(map(mul, self, unit_seconds))


def summed(works: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*works, strict=True)))


class _Sample(NamedTuple):
    start: float
    end: float
    work: Work


@dataclass
class Workload:
    by_purpose: defaultdict[str, Work] = field(default_factory=lambda: defaultdict[str, Work](Work))
    _busy: list[tuple[float, float]] = field(default_factory=list[tuple[float, float]])
    _samples: list[_Sample] = field(default_factory=list[_Sample])

    def add(self, purpose: str, work: Work, start: float, end: float) -> None:
        """Probes only tell the server's rates. The run's other clips have none."""
        if len(self._samples) < _MOST_SAMPLES:
            self._samples.append(_Sample(start, end, work))
        if purpose == "probe":
            return
        self.by_purpose[purpose] = summed((self.by_purpose[purpose], work))
        while self._busy and self._busy[-1][1] >= start:
            earlier = self._busy.pop()
            start, end = min(start, earlier[0]), max(end, earlier[1])
        self._busy.append((start, end))

    @property
    def total(self) -> Work:
        return summed(self.by_purpose.values())

    @property
    def busy(self) -> float:
        """Seconds during which some call was at the server."""
        return sum(end - start for start, end in self._busy)

    def rates(self) -> Work | None:
        """Seconds for a unit of each kind, from the requests that had the server to themselves."""
        ordered, alone, reached = sorted(self._samples), list[_Sample](), 0.0
        for place, each in enumerate(ordered, 1):
            if reached <= each.start and (place == len(ordered) or each.end <= ordered[place].start):
                alone.append(each)
            reached = max(reached, each.end)
        return _fit(alone) if len(alone) >= _FEWEST_SAMPLES else None

    def unit_seconds(self, rates: Work | None, *, one_engine: bool) -> Work:
        """Each unit's part of the busy time, so that all the work adds up to that.

        One engine generates for many requests at once, but prefills no faster for having several.
        Without ``rates``, all requests give the proportions, though their times include each other's.
        """
        total, busy, proportions = self.total, self.busy, rates or _fit(self._samples)
        prefill = Work(frames=total.frames, text=total.text).seconds(proportions)
        rest = total.seconds(proportions) - prefill
        of_prefill = of_rest = busy / ((prefill + rest) or 1)
        if rates and one_engine and prefill < busy < prefill + rest:
            of_prefill, of_rest = 1.0, (busy - prefill) / rest
        return Work(*map(mul, proportions, (of_rest, of_prefill, of_prefill, of_rest)))


def _fit(samples: Sequence[_Sample]) -> Work:
    """Least squares with no negative rate, one rate at a time."""
    columns = [[each.work[kind] for each in samples] for kind in range(len(Work._fields))]
    seconds = [each.end - each.start for each in samples]
    products = [[sum(map(mul, one, other)) for other in (*columns, seconds)] for one in columns]
    rates = [0.0] * len(columns)
    for _ in range(500):
        for kind, row in enumerate(products):
            if row[kind]:
                rates[kind] = max(rates[kind] + (row[-1] - sum(map(mul, row, rates))) / row[kind], 0.0)
    return Work(*rates)

"""What a run cost, in dollars, tokens and time. None of it enters a measure of quality."""

import math
from array import array
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from heapq import merge
from itertools import accumulate, repeat
from statistics import median

from ...contracts.base import Value
from ...contracts.events import Spent, typed
from ..folder.status import lost_in_flight
from ..folder.stored import StoredClip, StoredRun
from .facts import Facts
from .rates import Rate, ratio


class Cost(Value, frozen=True):
    """``None`` where the server did not say. Replies borrowed from another run cost nothing here."""

    calls: int
    reused_calls: int
    unused_calls: int
    """Asked ahead, and never wanted. Those that were cancelled are not in ``calls``."""
    failures: dict[str, int]
    """Infrastructure failures by kind, those that a retry overcame included."""
    prompt_tokens: int | None
    completion_tokens: int | None
    cache_hit: Rate
    """Cached tokens of prompt tokens, over the requests that report both."""
    usd: float | None
    usd_is_estimate: bool
    wall_seconds: float
    median_turn_seconds: float | None
    peak_in_flight: int
    """The most samples at the server at once."""


def wall_seconds(run: StoredRun) -> float:
    """The time that the run was open in any process. No pause before a resume counts, even after a kill."""
    total, reached = 0.0, -math.inf
    for start, end in sorted((start.timestamp(), end.timestamp()) for start, end in run.spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return round(total, 6)


@dataclass
class _Sums:
    """Of the calls that the run paid for. It keeps none of them."""

    calls: int = 0
    reused: int = 0
    tokens: Counter[str] = field(default_factory=Counter[str])
    cached: list[tuple[str, int, int]] = field(default_factory=list[tuple[str, int, int]])
    dollars: list[float] = field(default_factory=list[float])
    turns: "array[float]" = field(default_factory=partial(array, "d"))
    sent: "array[float]" = field(default_factory=partial(array, "d"))
    ended: "array[float]" = field(default_factory=partial(array, "d"))

    def add(self, clip: StoredClip) -> None:
        paid = {key: call for key, call in clip.calls.items() if call.reused_from is None}
        self.calls += len(paid)
        self.reused += len(clip.calls) - len(paid)
        cached = prompts = 0
        for usage in (call.usage for call in paid.values() if call.usage):
            counts = {"prompt": usage.prompt_tokens, "completion": usage.completion_tokens}
            self.tokens.update({name: count for name, count in counts.items() if count is not None})
            self.dollars += [] if usage.cost is None else [usage.cost]
            if usage.cached_tokens is not None and usage.prompt_tokens:
                cached += min(usage.cached_tokens, usage.prompt_tokens)
                prompts += usage.prompt_tokens
        self.cached.append((clip.id, cached, prompts))
        for answer in clip.answers:
            if seconds := [paid[vote.call].server_seconds for vote in answer.votes if vote.call in paid]:
                self.turns.append(max(seconds))
        # Rounded, so that a call which starts as another ends does not overlap it.
        self.sent.extend(round(call.at.timestamp() - call.server_seconds, 3) for call in paid.values())
        self.ended.extend(round(call.at.timestamp(), 3) for call in paid.values())

    @property
    def peak(self) -> int:
        steps = merge(zip(sorted(self.ended), repeat(-1)), zip(sorted(self.sent), repeat(1)))
        return max(accumulate(step for _, step in steps), default=0)


def score_cost(facts: Facts) -> Cost | None:
    """``None`` for a file. Wall time and estimates are the whole run's, whichever clips were chosen."""
    if (run := facts.run) is None:
        return None
    clips, sums = [clip.stored for clip in facts.clips.values()], _Sums()
    for clip in clips:
        sums.add(clip)
    failures = [failure for failure in run.failures if not facts.is_cut or failure.clip in facts.clips]
    spends = [event for event in map(typed, run.events) if isinstance(event, Spent)]
    if untold := run.money.for_unpriced + lost_in_flight(run):
        spends.append(Spent(usd=untold, estimated=True))
    dollars = [*sums.dollars, *(spend.usd for spend in spends)]
    return Cost(
        calls=sums.calls,
        reused_calls=sums.reused,
        unused_calls=sum(clip.end.unused_calls for clip in clips if clip.end),
        failures=dict(Counter(failure.kind for failure in failures).most_common()),
        prompt_tokens=sums.tokens.get("prompt"),
        completion_tokens=sums.tokens.get("completion"),
        cache_hit=ratio(sums.cached),
        usd=sum(dollars) if dollars else None,
        usd_is_estimate=any(spend.estimated for spend in spends),
        wall_seconds=wall_seconds(run),
        median_turn_seconds=median(sums.turns) if sums.turns else None,
        peak_in_flight=sums.peak,
    )

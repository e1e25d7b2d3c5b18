"""What a run cost, in dollars, tokens and time. None of it enters a measure of quality."""

import math
from collections import Counter
from itertools import accumulate
from statistics import median

from ...contracts.base import Value
from ...contracts.events import Spent, typed
from ...contracts.records import CallRecord
from ..folder.read import StoredRun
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


def _peak(calls: list[CallRecord]) -> int:
    # Rounded, so that a call which starts as another ends does not overlap it.
    steps = [(round(call.at.timestamp(), 3), -1) for call in calls]
    steps += [(round(call.at.timestamp() - call.server_seconds, 3), 1) for call in calls]
    return max(accumulate(step for _, step in sorted(steps)), default=0)


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def score_cost(facts: Facts) -> Cost | None:
    """``None`` for a file. Wall time and rented time are the whole run's, whichever clips were chosen."""
    if (run := facts.run) is None:
        return None
    clips = [clip.stored for clip in facts.clips.values()]
    calls = [call.record for clip in facts.clips.values() for call in clip.calls]
    failures = [failure for failure in run.failures if not facts.is_cut or failure.clip in facts.clips]
    paid = [call for call in calls if call.reused_from is None]
    usages = [(call.clip, call.usage) for call in paid if call.usage]
    spends = [event for event in map(typed, run.events) if isinstance(event, Spent)]
    dollars = [usage.cost for _, usage in usages if usage.cost is not None]
    dollars += [spend.usd for spend in spends]
    turns = [
        max(seconds)
        for clip in clips
        for answer in clip.answers
        if (
            seconds := [
                call.server_seconds
                for vote in answer.votes
                if (call := clip.calls.get(vote.call)) and call.reused_from is None
            ]
        )
    ]
    return Cost(
        calls=len(paid),
        reused_calls=len(calls) - len(paid),
        unused_calls=sum(clip.end.unused_calls for clip in clips if clip.end),
        failures=dict(Counter(failure.kind for failure in failures).most_common()),
        prompt_tokens=_total([usage.prompt_tokens for _, usage in usages]),
        completion_tokens=_total([usage.completion_tokens for _, usage in usages]),
        cache_hit=ratio(
            (clip, min(usage.cached_tokens, usage.prompt_tokens), usage.prompt_tokens)
            for clip, usage in usages
            if usage.cached_tokens is not None and usage.prompt_tokens
        ),
        usd=sum(dollars) if dollars else None,
        usd_is_estimate=any(spend.estimated for spend in spends),
        wall_seconds=wall_seconds(run),
        median_turn_seconds=median(turns) if turns else None,
        peak_in_flight=_peak(paid),
    )

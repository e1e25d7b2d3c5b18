"""Layer 2: each clip's verdict against its gold chart and fault share."""

from collections import Counter
from collections.abc import Collection
from statistics import fmean, median

from ...contracts.base import Value, group_by
from .facts import OUTCOMES, JudgedClip
from .rates import Accuracy, Interval, Rate, accuracy, bounds, rate


class VerdictScore(Value, frozen=True):
    """The five outcomes are exclusive, and sum to ``total``."""

    total: int
    match: Accuracy
    """The chart is gold's, whoever it blames."""
    misjudgement: Rate
    reserved: Rate
    zero_candidates: Rate
    scope_error: Rate
    blind: float | None
    """What the commonest gold chart matches, with no video."""
    exact_ratio: Rate
    """Confirmed with gold's fault share, of the clips that have a verdict and a gold share."""
    reversed: Rate
    """Confirmed with the parties' shares swapped, of the same clips."""
    reversed_clips: list[str]
    ratio_error: float | None
    """The mean distance from gold's share, in percentage points, over the ``ratios`` confirmed ones."""
    ratios: int
    gold_survival: Rate
    """Clips that still hold the gold chart, of those reserved or left with zero candidates."""
    states: dict[str, int]
    median_candidates_left: float | None
    """In reserved clips."""
    clips: dict[str, list[str]]
    """By outcome."""
    equivalent: list[str]
    """Misjudged as a chart that gold calls equivalent."""
    excluded: dict[str, list[str]]
    """By review class."""
    missing: list[str]
    """Unfinished or omitted clips that have a gold chart."""
    bounds: Interval | None
    """The match rate if no missing clip matched, and if all did."""


def score_verdicts(clips: Collection[JudgedClip]) -> VerdictScore | None:
    """``None`` when no engine gave a verdict, or gold has nothing to hold one to."""
    if not any(clip.verdict for clip in clips):
        return None
    if not any(clip.excluded or clip.target.chart or clip.target.share is not None for clip in clips):
        return None
    judged = [(clip, clip.verdict) for clip in clips if clip.outcome and clip.verdict]
    match = accuracy((clip.id, clip.outcome == "match", clip.blind_right) for clip, _ in judged)
    rates = {outcome: rate((clip.id, clip.outcome == outcome) for clip, _ in judged) for outcome in OUTCOMES}
    errors = [clip.ratio_error for clip in clips if clip.ratio_error is not None]
    left = [len(verdict.candidates) for clip, verdict in judged if clip.outcome == "reserved"]
    missing = [clip.id for clip in clips if clip.target.chart and not clip.verdict]
    excluded = group_by((clip for clip in clips if clip.excluded), lambda clip: clip.excluded or "")
    return VerdictScore(
        total=len(judged),
        match=match,
        misjudgement=rates["misjudgement"],
        reserved=rates["reserved"],
        zero_candidates=rates["zero_candidates"],
        scope_error=rates["scope_error"],
        blind=match.blind,
        exact_ratio=rate((clip.id, clip.exact_ratio) for clip in clips if clip.exact_ratio is not None),
        reversed=rate((clip.id, clip.reversed) for clip in clips if clip.reversed is not None),
        reversed_clips=[clip.id for clip in clips if clip.reversed],
        ratio_error=fmean(errors) if errors else None,
        ratios=len(errors),
        gold_survival=rate(
            (clip.id, clip.target.survives(verdict))
            for clip, verdict in judged
            if clip.outcome in ("reserved", "zero_candidates")
        ),
        states=dict(Counter(verdict.state for _, verdict in judged)),
        median_candidates_left=median(left) if left else None,
        clips={outcome: [clip.id for clip, _ in judged if clip.outcome == outcome] for outcome in OUTCOMES},
        equivalent=[
            clip.id
            for clip, verdict in judged
            if clip.outcome == "misjudgement" and verdict.chart in clip.gold.equivalent_charts
        ],
        excluded={why: [clip.id for clip in some] for why, some in sorted(excluded.items())},
        missing=missing,
        bounds=bounds(match.count, match.total, len(missing)),
    )

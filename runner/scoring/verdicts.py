"""Layer 2: each clip's verdict against its gold chart."""

from collections import Counter
from statistics import median

from ...contracts.base import Value
from ...contracts.gold import Gold
from .clips import OUTCOMES, final_verdict, gold_chart, survives, verdict_outcome
from .intervals import Interval, Rate, rate
from .items import bounds
from .sources import Source


class VerdictScore(Value, frozen=True):
    """The five outcomes are exclusive, and sum to ``total``."""

    total: int
    match: Rate
    misjudgement: Rate
    reserved: Rate
    zero_candidates: Rate
    scope_error: Rate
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
    """Unfinished clips that have a gold chart."""
    bounds: Interval | None
    """The match rate if no missing clip matched, and if all did."""


def score_verdicts(source: Source, gold: Gold) -> VerdictScore | None:
    """``None`` when no engine gave a verdict, or gold has no charts."""
    labels = {name: gold.clips[name] for name in source.clips if name in gold.clips}
    verdicts = {name: verdict for name, clip in source.clips.items() if (verdict := final_verdict(clip))}
    charts = {name: chart for name in labels if (chart := gold_chart(labels[name]))}
    excluded: dict[str, list[str]] = {}
    for name, label in labels.items():
        if label.excluded is not None:
            excluded.setdefault(label.excluded, []).append(name)
    if not verdicts or not (charts or excluded):
        return None
    outcomes = {name: verdict_outcome(verdicts[name], charts[name]) for name in charts if name in verdicts}
    clips = {outcome: [name for name in outcomes if outcomes[name] == outcome] for outcome in OUTCOMES}
    rates = {outcome: rate((name, outcomes[name] == outcome) for name in outcomes) for outcome in OUTCOMES}
    missing = [name for name in charts if name not in verdicts]
    left = [len(verdicts[name].candidates) for name in clips["reserved"]]
    return VerdictScore(
        total=len(outcomes),
        match=rates["match"],
        misjudgement=rates["misjudgement"],
        reserved=rates["reserved"],
        zero_candidates=rates["zero_candidates"],
        scope_error=rates["scope_error"],
        gold_survival=rate(
            (name, survives(verdicts[name], charts[name]))
            for name in clips["reserved"] + clips["zero_candidates"]
        ),
        states=dict(Counter(verdicts[name].state for name in outcomes)),
        median_candidates_left=median(left) if left else None,
        clips={str(outcome): names for outcome, names in clips.items()},
        equivalent=[n for n in clips["misjudgement"] if verdicts[n].chart in labels[n].equivalent_charts],
        excluded=dict(sorted(excluded.items())),
        missing=missing,
        bounds=bounds(len(clips["match"]), len(outcomes), len(missing)),
    )

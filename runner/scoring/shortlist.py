"""Each clip's shortlist from its stored answers, and how often gold's chart is on it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import fmean, median
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...actors.method.shortlist import Shortlister
from ...contracts.base import Value
from ...contracts.errors import SetupError
from ...contracts.questions import Question
from ...contracts.shortlist import Calibration, Shortlist, Source
from ...serve.engine import DecisionTree
from ..inputs.calibration import AXES, stated_axes
from .facts import TOPS, Facts, JudgedClip
from .rates import Accuracy, Rate, accuracy, rate

if TYPE_CHECKING:
    from .calibration import Example

_BANDS = 5


class Band(Value, frozen=True):
    """The clips whose leader has a stated probability from ``low`` to ``high``."""

    low: float
    high: float
    stated: float
    """Their mean."""
    right: Rate


class ShortlistScore(Value, frozen=True):
    """Over the clips whose verdicts are scored. An empty list is a miss."""

    top1: Accuracy
    top3: Accuracy
    top5: Accuracy
    """Their ``blind`` is what the commonest gold charts get."""
    ratio_error: float | None
    """The mean distance of the leader's share from gold's, in percentage points, over ``ratios`` clips."""
    blind_ratio_error: float | None
    """The same for the best constant share."""
    ratios: int
    stated: float | None
    """The leader's mean probability, to hold against ``top1``."""
    reliability: list[Band]
    out_of_scope: float | None
    """The mean share that ended so."""
    sources: dict[Source, int]
    """Clips, by where their probabilities came from."""
    ranks: dict[str, int | None]
    """The place of each clip's gold chart, from 1; ``None`` when it is not listed."""
    uncalibrated: "ShortlistScore | None" = None
    """The same with nothing learned from gold."""


def examples(facts: Facts, questions: Mapping[str, Question]) -> Iterator["Example"]:
    from .calibration import examples_of  # it brings numpy

    for clip in facts.clips.values():
        labels = {row.item: row.value for row in clip.gold.answers if row.value is not None}
        yield from examples_of(clip.id, clip.stored.fullest.values(), labels, questions)


def stated_condition(facts: Facts) -> dict[str, object]:
    """As much as is known of the model, prompt and ledger that the answers came from."""
    ledger = {"ledger": facts.tree.ledger.key} if facts.tree else {}
    known = facts.manifest.condition if facts.manifest else ledger | stated_axes(facts.path)
    return {axis: known[axis] for axis in AXES if known.get(axis) is not None}


class Ranker:
    """Ranks stored clips on one open engine."""

    def __init__(self, tree: DecisionTree) -> None:
        self._tree = tree
        self._search = Shortlister(tree.ledger, memo=tree.memo)

    def rank(self, clip: JudgedClip, calibration: Calibration | None = None) -> Shortlist:
        return self._search.rank(self._tree.evaluate, clip.stored.fullest, calibration)

    def score(self, facts: Facts) -> ShortlistScore:
        """Each clip is ranked under a calibration that was learned without it."""
        from .calibration import held_out  # it brings numpy

        clips = [clip for clip in facts.clips.values() if clip.outcome]
        learned = held_out(list(examples(facts, self._tree.questions)), sorted(facts.clips))
        plain = [(clip, self.rank(clip)) for clip in clips]
        # A calibration changes which paths are worth following, so it needs a search of its own.
        calibrated = [(c, self.rank(c, learned[c.id]) if learned[c.id] else found) for c, found in plain]
        return replace(score_lists(calibrated), uncalibrated=score_lists(plain))


def ranker_for(facts: Facts) -> Ranker:
    """Raises ``SetupError`` if no engine is open."""
    if facts.tree is None:
        raise SetupError(
            f"A shortlist searches the engine, and {facts.path} has no rulebook of its own. "
            "Give --engine: a rulebook, a URL or 'sample'."
        )
    return Ranker(facts.tree)


def export_shortlists(facts: Facts, calibration: Calibration | None, *, afresh: bool) -> None:
    """Give each answered clip the list that its run recorded, or else one from a search. Gold has no part."""
    afresh = afresh or calibration is not None
    ranker = ranker_for(facts) if facts.tree or afresh else None
    for clip in facts.clips.values():
        if clip.verdict:
            recorded = None if afresh else clip.stored.shortlist
            clip.shortlist = recorded or (ranker and ranker.rank(clip, calibration))


def score_lists(ranked: list[tuple[JudgedClip, Shortlist]]) -> ShortlistScore:
    ranks = {
        clip.id: next((n for n, each in enumerate(found.charts, 1) if each.chart == clip.target.chart), None)
        for clip, found in ranked
    }
    counts = Counter(clip.target.chart or "" for clip, _ in ranked)
    commonest = sorted(counts, key=lambda chart: (-counts[chart], chart))
    top1, top3, top5 = (
        accuracy((c.id, is_within(ranks[c.id], top), c.target.chart in commonest[:top]) for c, _ in ranked)
        for top in TOPS.values()
    )
    leaders = [(clip, found.charts[0]) for clip, found in ranked if found.charts]
    shares = [(c.target.share, it.ratio[0]) for c, it in leaders if it.ratio and c.target.share is not None]
    constant = median(share for share, _ in shares) if shares else 0
    bands: dict[int, list[tuple[str, float]]] = {}
    for clip, leader in leaders:
        band = min(int(leader.probability * _BANDS), _BANDS - 1)
        bands.setdefault(band, []).append((clip.id, leader.probability))
    return ShortlistScore(
        top1=top1,
        top3=top3,
        top5=top5,
        ratio_error=_mean([abs(ours - share) for share, ours in shares]),
        blind_ratio_error=_mean([abs(constant - share) for share, _ in shares]),
        ratios=len(shares),
        stated=_mean([leader.probability for _, leader in leaders]),
        reliability=[
            Band(
                low=band / _BANDS,
                high=(band + 1) / _BANDS,
                stated=fmean(stated for _, stated in clips),
                right=rate((name, ranks[name] == 1) for name, _ in clips),
            )
            for band, clips in sorted(bands.items())
        ],
        out_of_scope=_mean([found.out_of_scope for _, found in ranked if found.source]),
        sources=dict(Counter[Source](found.source for _, found in ranked if found.source)),
        ranks=ranks,
    )


def is_within(rank: int | None, top: int) -> bool:
    return rank is not None and rank <= top


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None

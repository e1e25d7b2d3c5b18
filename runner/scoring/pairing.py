"""Two judged runs, matched answer by answer and clip by clip."""

from collections.abc import Callable, Iterable, Iterator

from .facts import TOPS, Facts, JudgedAnswer, JudgedClip
from .rates import PairCounts, count_pairs
from .shortlist import ShortlistScore, is_within


class Pairing:
    """Each count is over what both have, within the given part of A."""

    def __init__(self, a: Facts, b: Facts) -> None:
        self.a, self.b = a, b
        self._theirs = {(each.clip, each.answer.item): each for each in (*b.scored, *b.tags) if each.scored}

    def answers(self, part: Iterable[JudgedAnswer]) -> Iterator[tuple[JudgedAnswer, JudgedAnswer]]:
        pairs = ((each, self._theirs.get((each.clip, each.answer.item))) for each in part if each.scored)
        return ((ours, theirs) for ours, theirs in pairs if theirs)

    def correct(self, part: Iterable[JudgedAnswer]) -> PairCounts:
        return count_pairs((ours.clip, ours.correct, theirs.correct) for ours, theirs in self.answers(part))

    def clips(
        self, test: Callable[[JudgedClip], bool | None], part: Iterable[JudgedClip] | None = None
    ) -> PairCounts:
        theirs = self.b.clips
        clips = (clip for clip in (self.a.clips.values() if part is None else part) if clip.id in theirs)
        pairs = ((clip.id, test(clip), test(theirs[clip.id])) for clip in clips)
        return count_pairs((name, x, y) for name, x, y in pairs if x is not None and y is not None)

    def outcome(self, outcome: str, part: Iterable[JudgedClip] | None = None) -> PairCounts:
        return self.clips(lambda clip: clip.outcome and clip.outcome == outcome, part)

    def whole(self) -> dict[str, PairCounts]:
        """By the name of each measure that any study has."""
        return {
            "items": self.correct(self.a.scored),
            "match": self.outcome("match"),
            "tags": self.correct(self.a.tags),
        }


def pair_shortlists(a: ShortlistScore | None, b: ShortlistScore | None) -> dict[str, PairCounts]:
    if a is None or b is None:
        return {}
    ranks = [(clip, rank, b.ranks[clip]) for clip, rank in a.ranks.items() if clip in b.ranks]
    return {
        name: count_pairs((clip, is_within(x, top), is_within(y, top)) for clip, x, y in ranks)
        for name, top in TOPS.items()
    }

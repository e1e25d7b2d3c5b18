"""Runs against each other, on what they share: pairs, and the model-by-strategy grid."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ...contracts.base import Value
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from .clips import OUTCOMES, ScoredItem, all_scored_items
from .intervals import Difference, Rate, difference
from .items import group_finder
from .rounds import score_rounds, unequal_limits
from .scores import Score, score_run
from .sources import Source, check_ledgers, differing_axes, read_with_gold, some

_BRINGS = {
    **dict.fromkeys(("model", "video", "prompts", "decoding", "temperature", "max_tokens"), ("profile",)),
    "n": ("temperature", "profile"),
    "language": ("ledger", "prompts"),
}
"""Changing one axis changes these with it."""


class Side(Value, frozen=True):
    """One run's own figures, over all that it answered."""

    source: str
    condition_id: str | None
    condition: dict[str, object]
    clips: int
    finished: int
    accuracy: Rate
    outcomes: dict[str, Rate]
    gold_survival: Rate | None
    format_error: Rate
    usd: float | None
    wall_seconds: float | None
    peak_in_flight: int | None
    rounds: int
    passed: Rate | None
    """pass@k after the last round, which uses gold."""


class Pair(Value, frozen=True):
    a: str
    b: str
    axes: dict[str, tuple[object, object]]
    """Where the conditions differ, with A's setting and B's."""
    items: Difference
    groups: dict[str, Difference]
    questions: dict[str, Difference]
    verdicts: dict[str, Difference]
    """By outcome."""
    passed: Difference | None
    """pass@k, when either is a folder of rounds."""


class Comparison(Value, frozen=True):
    """``items``, ``verdicts`` and ``axes`` are those of the first pair, which is the only one of two runs."""

    items: Difference
    verdicts: dict[str, Difference]
    axes: dict[str, tuple[object, object]]
    warnings: list[str]
    gold_version: str
    runs: list[Side]
    pairs: list[Pair]
    """Each later run against the first."""


class Grid(Value, frozen=True):
    warnings: list[str]
    grid: list[Side]


def _side(path: Path, score: Score) -> Side:
    verdicts, cost = score.verdicts, score.cost
    return Side(
        source=str(path),
        condition_id=score.condition_id,
        condition=score.condition,
        clips=score.clips.total,
        finished=score.clips.finished,
        accuracy=score.items.agreement,
        outcomes={outcome: getattr(verdicts, outcome) for outcome in OUTCOMES} if verdicts else {},
        gold_survival=verdicts.gold_survival if verdicts else None,
        format_error=score.replies.format_error,
        usd=cost.usd if cost else None,
        wall_seconds=cost.wall_seconds if cost else None,
        peak_in_flight=cost.peak_in_flight if cost else None,
        rounds=len(score.rounds.rounds) if score.rounds else 1,
        passed=score.rounds.rounds[-1].passed if score.rounds else None,
    )


def _shared_items(a: Source, b: Source, gold: Gold) -> list[tuple[ScoredItem, ScoredItem]]:
    first, second = (
        {
            (item.clip, item.gold.question, item.gold.party): item
            for item in all_scored_items(source.clips.values(), gold)
            if item.state != "provider_fail"
        }
        for source in (a, b)
    )
    return [(item, second[key]) for key, item in first.items() if key in second]


def _accuracy_gap(pairs: Iterable[tuple[ScoredItem, ScoredItem]]) -> Difference:
    return difference((a.clip, a.state == "correct", b.state == "correct") for a, b in pairs)


def _gaps_by(
    pairs: Sequence[tuple[ScoredItem, ScoredItem]], key: Callable[[ScoredItem], str]
) -> dict[str, Difference]:
    parts: defaultdict[str, list[tuple[ScoredItem, ScoredItem]]] = defaultdict(list)
    for pair in pairs:
        parts[key(pair[0])].append(pair)
    return {name: _accuracy_gap(part) for name, part in sorted(parts.items()) if name}


def _verdict_gaps(a: Score, b: Score) -> dict[str, Difference]:
    first, second = (
        {clip: outcome for outcome, clips in score.verdicts.clips.items() for clip in clips}
        if score.verdicts
        else {}
        for score in (a, b)
    )
    shared = [clip for clip in first if clip in second]
    return {
        outcome: difference((clip, first[clip] == outcome, second[clip] == outcome) for clip in shared)
        for outcome in (OUTCOMES if shared else ())
    }


def _passed(source: Source, score: Score, gold: Gold) -> dict[str, bool]:
    """A plain run is one round."""
    return (score.rounds or score_rounds([source.path], gold)).passed


def _pair(a: Source, b: Source, scores: tuple[Score, Score], gold: Gold) -> Pair:
    items, verdicts, passed = _shared_items(a, b, gold), _verdict_gaps(*scores), None
    if not items and not verdicts:
        raise SetupError(
            f"{a.path} and {b.path} share no answer that gold has, so nothing can be paired. "
            "Run both on the same clips and questions."
        )
    if scores[0].rounds or scores[1].rounds:
        first, second = _passed(a, scores[0], gold), _passed(b, scores[1], gold)
        passed = difference((clip, first[clip], second[clip]) for clip in first if clip in second)
    return Pair(
        a=str(a.path),
        b=str(b.path),
        axes=differing_axes(a, b),
        items=_accuracy_gap(items),
        groups=_gaps_by(items, group_finder(a)),
        questions=_gaps_by(items, lambda item: item.answer.question),
        verdicts=verdicts,
        passed=passed,
    )


def _changed(axes: Iterable[str]) -> list[str]:
    """The axes that somebody chose, less those that only follow from another."""
    axes = list(axes)
    following = {each for axis in axes for each in _BRINGS.get(axis, ())}
    return [axis for axis in axes if axis not in following]


def _pair_warnings(a: Source, b: Source, scores: tuple[Score, Score], name: str) -> Iterator[str]:
    if len(axes := _changed(differing_axes(a, b))) > 1:
        yield (
            f"A and {name} differ on {len(axes)} axes ({', '.join(axes)}), so no difference can be put down "
            "to any one of them."
        )
    if a.manifest and b.manifest:
        ours, theirs = a.manifest.clips, b.manifest.clips
        if other := [clip for clip in ours if clip in theirs and ours[clip].sha256 != theirs[clip].sha256]:
            yield f"A and {name} saw different files under the same ids: {some(other)}."
    if any(score.rounds for score in scores):
        first, second = (len(score.rounds.rounds) if score.rounds else 1 for score in scores)
        if first != second:
            yield f"The round counts differ (A {first}, {name} {second}), so pass@k is not comparable."
        if limits := unequal_limits(a, b):
            yield f"A and {name} differ in {', '.join(limits)}, so pass@k is not comparable."


def letter(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else f"#{index + 1}"


def compare_runs(
    paths: Sequence[Path], gold: Path | None, columns: Columns | None = None, engine: str | None = None
) -> Comparison:
    """Each later run minus the first. Folders of rounds are paired on round 1, and on pass@k."""
    check_ledgers(paths)
    sources, labels = read_with_gold(paths, gold, columns)
    scores = [
        score_run(path, labels, source=source, engine=engine, explain=False)
        for path, source in zip(paths, sources, strict=True)
    ]
    warnings = [f"{letter(i)}: {warning}" for i, score in enumerate(scores) for warning in score.warnings]
    pairs: list[Pair] = []
    for index in range(1, len(paths)):
        both = scores[0], scores[index]
        pairs.append(_pair(sources[0], sources[index], both, labels))
        warnings += _pair_warnings(sources[0], sources[index], both, letter(index))
    return Comparison(
        items=pairs[0].items,
        verdicts=pairs[0].verdicts,
        axes=pairs[0].axes,
        warnings=warnings,
        gold_version=labels.version,
        runs=[_side(path, score) for path, score in zip(paths, scores, strict=True)],
        pairs=pairs,
    )


def score_grid(
    paths: Sequence[Path], gold: Path | None, columns: Columns | None = None, engine: str | None = None
) -> Grid:
    """Reads one run at a time, since a grid may not fit in memory."""
    check_ledgers(paths)
    sides: list[Side] = []
    warnings: list[str] = []
    versions: set[str] = set()
    for path in paths:
        (source,), labels = read_with_gold([path], gold, columns)
        score = score_run(path, labels, source=source, engine=engine, explain=False)
        sides.append(_side(path, score))
        warnings += [f"{path.name}: {warning}" for warning in score.warnings]
        versions.add(labels.version)
        del source
        gc.collect()  # a finished event loop still refers to the run, through a cycle
    if len(versions) > 1:
        raise SetupError("The runs of this grid name different gold. Give one for all of them with --gold.")
    if axes := other_axes(sides):
        warnings.append(f"The runs also differ in {', '.join(axes)}.")
    if len({side.rounds for side in sides}) > 1:
        warnings.append("The round counts differ, so pass@k is not comparable.")
    return Grid(warnings=warnings, grid=sides)


def other_axes(sides: Sequence[Side]) -> list[str]:
    """The axes besides model and strategy on which a grid's runs differ."""
    axes = sorted({axis for side in sides for axis in side.condition})
    varied = [a for a in axes if any(side.condition.get(a) != sides[0].condition.get(a) for side in sides)]
    return [axis for axis in _changed(varied) if axis not in ("model", "strategy")]

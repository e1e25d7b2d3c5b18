"""Runs against each other, on what they share."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

from ...contracts.base import Value, group_by
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from ...serve.names import some
from .comparable import check_comparable
from .facts import OUTCOMES, Facts, JudgedAnswer, JudgedClip, share_of
from .judge import Judge
from .naming import CHANGES_WITH, differing_ledgers
from .pairing import Pairing, pair_shortlists
from .rates import Difference, PairCounts, Rate, count_pairs, difference
from .reruns import is_fair, rerun_cautions
from .rounds import score_rounds, unequal_limits
from .scores import Score, measure, with_rounds
from .shortlist import ShortlistScore
from .slices import Basis, Cut, Slice, find_cut, split
from .sources import Source, differing_axes, grid_folders, source_of


class Side(Value, frozen=True):
    """One run's own figures, over all that it answered."""

    source: str
    condition_id: str | None
    condition: dict[str, object]
    ledger_version: str | None
    gold_version: str
    clips: int
    finished: int
    accuracy: Rate
    missing: int
    tags: Rate
    jolt: Rate | None
    outcomes: dict[str, Rate]
    excluded: dict[str, list[str]]
    """The clips that are left out of verdicts, by class."""
    exact_ratio: Rate | None
    reversed: Rate | None
    ratio_error: float | None
    gold_survival: Rate | None
    shortlist: ShortlistScore | None
    format_error: Rate
    usd: float | None
    wall_seconds: float | None
    peak_in_flight: int | None
    rounds: int
    passed: Rate | None
    """pass@k after the last round, which uses gold."""
    by_basis: Basis | None
    slices: dict[str, Slice]


class SliceGap(Value, frozen=True):
    items: Difference
    match: Difference


class Pair(Value, frozen=True):
    a: str
    b: str
    axes: dict[str, tuple[object, object]]
    """Where the conditions differ, with A's setting and B's."""
    items: Difference
    tags: Difference
    groups: dict[str, Difference]
    questions: dict[str, Difference]
    verdicts: dict[str, Difference]
    """By outcome."""
    exact_ratio: Difference
    reversed: Difference
    shortlist: dict[str, Difference]
    """For top 1, 3 and 5, when asked for."""
    slices: dict[str, SliceGap]
    disagreements: dict[str, list[str]]
    """The clips on which the two are judged differently, under ``items`` and ``verdicts``."""
    passed: Difference | None
    """pass@k, when either is a folder of rounds."""


class Comparison(Value, frozen=True):
    """``items``, ``verdicts``, ``shortlist`` and ``axes`` are those of the first pair."""

    items: Difference
    verdicts: dict[str, Difference]
    shortlist: dict[str, Difference]
    axes: dict[str, tuple[object, object]]
    warnings: list[str]
    fair_test: list[str]
    """Commands that test a rerun of lost clips fairly."""
    gold_version: str
    by: str | None
    runs: list[Side]
    pairs: list[Pair]
    """Each later run against the first."""


def side_of(source: Source, score: Score) -> Side:
    verdicts, cost = score.verdicts, score.cost
    return Side(
        source=str(source.path),
        condition_id=score.condition_id,
        condition=score.condition,
        ledger_version=score.ledger_version,
        gold_version=score.gold_version,
        clips=score.clips.total,
        finished=score.clips.finished,
        accuracy=score.items.agreement,
        missing=score.items.missing,
        tags=score.tags.agreement,
        jolt=score.stage0 and score.stage0.jolt,
        outcomes={outcome: getattr(verdicts, outcome) for outcome in OUTCOMES} if verdicts else {},
        excluded=verdicts.excluded if verdicts else {},
        exact_ratio=verdicts.exact_ratio if verdicts else None,
        reversed=verdicts.reversed if verdicts else None,
        ratio_error=verdicts.ratio_error if verdicts else None,
        gold_survival=verdicts.gold_survival if verdicts else None,
        shortlist=score.shortlist,
        format_error=score.replies.format_error,
        usd=cost.usd if cost else None,
        wall_seconds=cost.wall_seconds if cost else None,
        peak_in_flight=cost.peak_in_flight if cost else None,
        rounds=len(score.rounds.rounds) if score.rounds else 1,
        passed=score.rounds.rounds[-1].passed if score.rounds else None,
        by_basis=score.by_basis,
        slices=score.slices,
    )


def disagreements(*tries: JudgedClip, gold: bool = True) -> list[Literal["items", "verdicts"]]:
    """Where tries at a clip differ. With gold, only in what moves a figure: two wrong answers agree."""

    def items(clip: JudgedClip) -> dict[object, object]:
        if gold:
            return {each.answer.item: each.correct for each in clip.scored}
        return {each.answer.item: each.answer.said for each in clip.answers if not each.failed}

    def verdict(clip: JudgedClip) -> dict[object, object]:
        if gold:
            return {"outcome": clip.outcome, "exact": clip.exact_ratio, "reversed": clip.reversed}
        return {"verdict": clip.verdict and (clip.verdict.state, clip.verdict.chart, share_of(clip.verdict))}

    def differ(view: Callable[[JudgedClip], dict[object, object]]) -> bool:
        pairs = {(key, value) for clip in tries for key, value in view(clip).items() if value is not None}
        return len(pairs) > len(dict(pairs))

    found: list[Literal["items", "verdicts"]] = ["items"] if differ(items) else []
    return [*found, "verdicts"] if differ(verdict) else found


def _pair(pairing: Pairing, scores: tuple[Score, Score], cut: Cut | None, *, is_fair: bool) -> Pair:
    a, b = pairing.a, pairing.b

    def gap(counts: PairCounts) -> Difference:
        return difference(counts, is_fair=is_fair)

    def gaps(counts: dict[str, PairCounts]) -> dict[str, Difference]:
        return {name: gap(each) for name, each in counts.items() if name and each}

    def item_gaps(key: Callable[[JudgedAnswer], str]) -> dict[str, Difference]:
        groups = sorted(group_by(a.scored, key).items())
        return gaps({name: pairing.correct(answers) for name, answers in groups})

    items, tags = gap(pairing.correct(a.scored)), gap(pairing.correct(a.tags))
    exact = gap(pairing.clips(lambda clip: clip.exact_ratio))
    verdicts = gaps({outcome: pairing.outcome(outcome) for outcome in OUTCOMES})
    if not (items.total or tags.total or verdicts or exact.total):
        raise SetupError(
            f"{a.path} and {b.path} share no answer that gold has, so nothing can be paired. "
            "Run both on the same clips and questions."
        )
    differing = {
        name: disagreements(clip, b.clips[name]) for name, clip in a.clips.items() if name in b.clips
    }
    tops = pair_shortlists(scores[0].shortlist, scores[1].shortlist)
    return Pair(
        a=str(a.path),
        b=str(b.path),
        axes=_axes(a, b) or _differing_frames(a, b),
        items=items,
        tags=tags,
        groups=item_gaps(lambda each: each.group),
        questions=item_gaps(lambda each: each.answer.question),
        verdicts=verdicts,
        exact_ratio=exact,
        reversed=gap(pairing.clips(lambda clip: clip.reversed)),
        shortlist={name: gap(counts) for name, counts in tops.items()},
        slices={
            name: SliceGap(
                items=gap(pairing.correct(part.answers)), match=gap(pairing.outcome("match", part.clips))
            )
            for name, part in (split(a, cut) if cut else {}).items()
        },
        disagreements={
            kind: [n for n in differing if kind in differing[n]] for kind in ("items", "verdicts")
        },
        passed=gap(_passed((a, b), scores)) if any(score.rounds for score in scores) else None,
    )


def _axes(a: Facts, b: Facts) -> dict[str, tuple[object, object]]:
    """The ledger's hash gives way to the setting that it came from."""
    axes = differing_axes(a.manifest, b.manifest)
    axes.pop("ledger", None)
    return axes | (differing_ledgers(a.manifest, b.manifest) if a.manifest and b.manifest else {})


def _differing_frames(a: Facts, b: Facts) -> dict[str, tuple[object, object]]:
    """For a run whose stored condition lacks the axes that decide its frames."""
    for name in (name for name in a.clips if name in b.clips):
        ours, theirs = ({m.window: m for m in facts.clips[name].stored.media.values()} for facts in (a, b))
        for one, other in ((media, theirs[window]) for window, media in ours.items() if window in theirs):
            first, second = (f"{m.wanted} of {m.width}x{m.height}" for m in (one, other))
            if first != second:
                return {"frames": (first, second)}
    return {}


def _passed(both: tuple[Facts, Facts], scores: tuple[Score, Score]) -> PairCounts:
    # A plain run is one round.
    first, second = (
        (s.rounds or score_rounds([facts])).passed for facts, s in zip(both, scores, strict=True)
    )
    return count_pairs((clip, first[clip], second[clip]) for clip in first if clip in second)


def _changed(axes: Iterable[str]) -> list[str]:
    """The axes that somebody chose, less those that follow from another, and less the seed."""
    axes = list(axes)
    following = {each for axis in axes for each in CHANGES_WITH.get(axis, ())}
    return [axis for axis in axes if axis not in (*following, "seed")]


def pair_warnings(pairing: Pairing, sides: tuple[Side, Side], both: str) -> Iterator[str]:
    """``both`` is what the sentences call the two."""
    a, b = pairing.a, pairing.b
    if a.manifest and b.manifest:
        ours, theirs = a.manifest.clips, b.manifest.clips
        if other := [clip for clip in ours if clip in theirs and ours[clip].sha256 != theirs[clip].sha256]:
            yield f"{both} saw different files under the same ids: {some(other)}."
    if any(side.passed for side in sides):
        first, second = (side.rounds for side in sides)
        if first != second:
            yield f"{both} differ in their round counts ({first} and {second}), so pass@k is not comparable."
        if limits := unequal_limits(a, b):
            yield f"{both} differ in {', '.join(limits)}, so pass@k is not comparable."


def letter(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else f"#{index + 1}"


def compare(
    *sources: str | Path,
    gold: str | Path | Gold | None = None,
    columns: str | Path | Columns | None = None,
    engine: str | Path | None = None,
    ids: str | Path | Iterable[str] | None = None,
    by: str | None = None,
    shortlist: bool = False,
) -> Comparison:
    """Each later run or file minus the first, on what they share, as ``cliphive compare`` gives it.

    Folders of rounds are paired on round 1, and on pass@k. It blocks. Raises ``SetupError``.
    """
    paths = [Path(source) for source in sources]
    if grid := next(filter(grid_folders, paths), None):
        raise SetupError(f"{grid} holds several runs. Use `cliphive score`, or name runs inside it.")
    if len(paths) < 2:
        raise SetupError("There is nothing to compare with. Give two runs, as in `cliphive compare A B`.")
    with Judge(paths, gold, columns, engine, ids) as judge:
        given = [source_of(path, judge.columns) for path in paths]
        warnings = check_comparable(given)
        facts = [judge.read(path) for path in paths]
        cut = find_cut(by, *facts)
        scores = [
            with_rounds(measure(each, cut, shortlist=shortlist), path, judge)
            for path, each in zip(paths, facts, strict=True)
        ]
    warnings += [f"{letter(i)}: {warning}" for i, score in enumerate(scores) for warning in score.warnings]
    sides = [side_of(source, score) for source, score in zip(given, scores, strict=True)]
    pairs: list[Pair] = []
    for index in range(1, len(paths)):
        pairing, name = Pairing(facts[0], facts[index]), f"A and {letter(index)}"
        pairs.append(_pair(pairing, (scores[0], scores[index]), cut, is_fair=is_fair(given[0], given[index])))
        if len(axes := _changed(pairs[-1].axes)) > 1:
            warnings.append(
                f"{name} differ on {len(axes)} axes ({', '.join(axes)}), so no difference can be put down "
                "to any one of them."
            )
        warnings += pair_warnings(pairing, (sides[0], sides[index]), name)
    cautions, fair_test = rerun_cautions({source: letter(index) for index, source in enumerate(given)})
    return Comparison(
        items=pairs[0].items,
        verdicts=pairs[0].verdicts,
        shortlist=pairs[0].shortlist,
        axes=pairs[0].axes,
        warnings=[*warnings, *cautions],
        fair_test=fair_test,
        gold_version=scores[0].gold_version,
        by=by,
        runs=sides,
        pairs=pairs,
    )

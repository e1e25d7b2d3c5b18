"""Runs against each other, on what they share: pairs, and the model-by-strategy grid."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from ...contracts.base import Value
from ...contracts.condition import varied_axes
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from ...serve.names import some
from .facts import OUTCOMES, TOPS, Facts, JudgedAnswer, JudgedClip, said, share_of
from .items import grouped
from .judge import Judge
from .rates import Difference, Rate, difference
from .rounds import score_rounds, unequal_limits
from .scores import Score, measure, with_rounds
from .shortlist import ShortlistScore, is_within
from .slices import Basis, Cut, Slice, find_cut, split
from .sources import check_ledgers, differing_axes, grid_folders

_OF_A_PROFILE = ("profile", "frame_side", "frame_formula", "image_pixels", "video_pixels", "context")
_BRINGS = {
    "model": (*_OF_A_PROFILE, "weights", "server_flags"),
    **dict.fromkeys(("video", "fps"), ("frame_count",)),
    "n": ("temperature",),
    "strategy": ("strategy_variant", "strategy_imports"),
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
    missing: int
    tags: Rate
    jolt: Rate | None
    outcomes: dict[str, Rate]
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
    gold_version: str
    by: str | None
    runs: list[Side]
    pairs: list[Pair]
    """Each later run against the first."""


class Grid(Value, frozen=True):
    warnings: list[str]
    grid: list[Side]
    by: str | None


def _side(path: Path, score: Score) -> Side:
    verdicts, cost = score.verdicts, score.cost
    return Side(
        source=str(path),
        condition_id=score.condition_id,
        condition=score.condition,
        clips=score.clips.total,
        finished=score.clips.finished,
        accuracy=score.items.agreement,
        missing=score.items.missing,
        tags=score.tags.agreement,
        jolt=score.stage0 and score.stage0.jolt,
        outcomes={outcome: getattr(verdicts, outcome) for outcome in OUTCOMES} if verdicts else {},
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
        return {each.answer.item: said(each.answer) for each in clip.answers if not each.failed}

    def verdict(clip: JudgedClip) -> dict[object, object]:
        if gold:
            return {"outcome": clip.outcome, "exact": clip.exact_ratio, "reversed": clip.reversed}
        return {"verdict": clip.verdict and (clip.verdict.state, clip.verdict.chart, share_of(clip.verdict))}

    def differ(view: Callable[[JudgedClip], dict[object, object]]) -> bool:
        pairs = {(key, value) for clip in tries for key, value in view(clip).items() if value is not None}
        return len(pairs) > len(dict(pairs))

    found: list[Literal["items", "verdicts"]] = ["items"] if differ(items) else []
    return [*found, "verdicts"] if differ(verdict) else found


def _pair(a: Facts, b: Facts, scores: tuple[Score, Score], cut: Cut | None) -> Pair:
    theirs = {(each.clip, each.answer.item): each for each in b.scored}
    their_tags = {(each.clip, each.answer.item): each.correct for each in b.tags if each.scored}
    shared = [clip for name, clip in a.clips.items() if name in b.clips]

    def item_gap(answers: Iterable[JudgedAnswer]) -> Difference:
        pairs = ((each, theirs.get((each.clip, each.answer.item))) for each in answers)
        return difference((ours.clip, ours.correct, other.correct) for ours, other in pairs if other)

    def item_gaps(key: Callable[[JudgedAnswer], str]) -> dict[str, Difference]:
        gaps = {name: item_gap(answers) for name, answers in grouped(a.scored, key).items()}
        return {name: gap for name, gap in gaps.items() if name and gap.total}

    def clip_gap(
        test: Callable[[JudgedClip], bool | None], clips: Iterable[JudgedClip] = shared
    ) -> Difference:
        pairs = ((clip.id, test(clip), test(b.clips[clip.id])) for clip in clips if clip.id in b.clips)
        return difference((name, x, y) for name, x, y in pairs if x is not None and y is not None)

    def outcome_gap(outcome: str, clips: Iterable[JudgedClip] = shared) -> Difference:
        return clip_gap(lambda clip: clip.outcome and clip.outcome == outcome, clips)

    items, exact = item_gap(a.scored), clip_gap(lambda clip: clip.exact_ratio)
    verdicts = {str(outcome): gap for outcome in OUTCOMES if (gap := outcome_gap(outcome)).total}
    tags = difference(
        (each.clip, each.correct, their_tags[key])
        for each in a.tags
        if each.scored and (key := (each.clip, each.answer.item)) in their_tags
    )
    if not (items.total or tags.total or verdicts or exact.total):
        raise SetupError(
            f"{a.path} and {b.path} share no answer that gold has, so nothing can be paired. "
            "Run both on the same clips and questions."
        )
    differing = {clip.id: disagreements(clip, b.clips[clip.id]) for clip in shared}
    return Pair(
        a=str(a.path),
        b=str(b.path),
        axes=differing_axes(a.manifest, b.manifest) or _differing_frames(a, b),
        items=items,
        tags=tags,
        groups=item_gaps(lambda each: each.group),
        questions=item_gaps(lambda each: each.answer.question),
        verdicts=verdicts,
        exact_ratio=exact,
        reversed=clip_gap(lambda clip: clip.reversed),
        shortlist=_shortlist_gaps(*(score.shortlist for score in scores)),
        slices={
            name: SliceGap(items=item_gap(part.answers), match=outcome_gap("match", part.clips))
            for name, part in (split(a, cut) if cut else {}).items()
        },
        disagreements={
            kind: [n for n in differing if kind in differing[n]] for kind in ("items", "verdicts")
        },
        passed=_passed_gap((a, b), scores),
    )


def _shortlist_gaps(*sides: ShortlistScore | None) -> dict[str, Difference]:
    a, b = (side.ranks if side else {} for side in sides)
    return {
        name: difference((clip, is_within(a[clip], top), is_within(b[clip], top)) for clip in a if clip in b)
        for name, top in TOPS.items()
        if all(sides)
    }


def _differing_frames(a: Facts, b: Facts) -> dict[str, tuple[object, object]]:
    """For a run whose stored condition lacks the axes that decide its frames."""
    for name in (name for name in a.clips if name in b.clips):
        ours, theirs = ({m.window: m for m in facts.clips[name].stored.media.values()} for facts in (a, b))
        for one, other in ((media, theirs[window]) for window, media in ours.items() if window in theirs):
            first, second = (f"{m.wanted} of {m.width}x{m.height}" for m in (one, other))
            if first != second:
                return {"frames": (first, second)}
    return {}


def _passed_gap(both: tuple[Facts, Facts], scores: tuple[Score, Score]) -> Difference | None:
    if not any(score.rounds for score in scores):
        return None
    # A plain run is one round.
    first, second = (
        (s.rounds or score_rounds([facts])).passed for facts, s in zip(both, scores, strict=True)
    )
    return difference((clip, first[clip], second[clip]) for clip in first if clip in second)


def _changed(axes: Iterable[str]) -> list[str]:
    """The axes that somebody chose, less those that only follow from another."""
    axes = list(axes)
    following = {each for axis in axes for each in _BRINGS.get(axis, ())}
    return [axis for axis in axes if axis not in following]


def _pair_warnings(a: Facts, b: Facts, scores: tuple[Score, Score], name: str) -> Iterator[str]:
    if len(axes := _changed(differing_axes(a.manifest, b.manifest))) > 1:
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
        raise SetupError(f"{grid} holds several runs. Give it alone for its table, or name runs inside it.")
    if len(paths) < 2:
        raise SetupError("There is nothing to compare with. Give two runs, as in `cliphive compare A B`.")
    check_ledgers(paths)
    with Judge(paths, gold, columns, engine, ids) as judge:
        facts = [judge.read(path) for path in paths]
        cut = find_cut(by, *facts)
        scores = [
            with_rounds(measure(each, cut, shortlist=shortlist), path, judge)
            for path, each in zip(paths, facts, strict=True)
        ]
    warnings = [f"{letter(i)}: {warning}" for i, score in enumerate(scores) for warning in score.warnings]
    pairs: list[Pair] = []
    for index in range(1, len(paths)):
        both = scores[0], scores[index]
        pairs.append(_pair(facts[0], facts[index], both, cut))
        warnings += _pair_warnings(facts[0], facts[index], both, letter(index))
    return Comparison(
        items=pairs[0].items,
        verdicts=pairs[0].verdicts,
        shortlist=pairs[0].shortlist,
        axes=pairs[0].axes,
        warnings=warnings,
        gold_version=scores[0].gold_version,
        by=by,
        runs=[_side(path, score) for path, score in zip(paths, scores, strict=True)],
        pairs=pairs,
    )


def score_grid(
    paths: Sequence[Path], judge: Judge, by: str | None = None, *, shortlist: bool = False
) -> Grid:
    """Reads one run at a time, since a grid may not fit in memory."""
    check_ledgers(paths)
    sides: list[Side] = []
    warnings: list[str] = []
    cut = None
    for path in paths:
        facts = judge.read(path)
        cut = cut or find_cut(by, facts)
        score = with_rounds(measure(facts, cut, shortlist=shortlist), path, judge)
        del facts  # before the next is read
        sides.append(_side(path, score))
        warnings += [f"{path.name}: {warning}" for warning in score.warnings]
    if axes := other_axes([side for side in sides if side.condition]):
        warnings.append(f"The runs also differ in {', '.join(axes)}.")
    if len({side.rounds for side in sides}) > 1:
        warnings.append("The round counts differ, so pass@k is not comparable.")
    return Grid(warnings=warnings, grid=sides, by=by)


def other_axes(sides: Sequence[Side]) -> list[str]:
    """The axes besides model and strategy on which a grid's runs differ."""
    varied = varied_axes([side.condition for side in sides])
    return [axis for axis in _changed(varied) if axis not in ("model", "strategy")]

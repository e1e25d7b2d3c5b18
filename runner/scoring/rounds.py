"""Rounds: which clips to try again, and the cumulative pass@k. Both use gold, so neither is a fair score."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from ...contracts.base import Value
from ...contracts.gold import ClipGold, Gold
from ..stored import StoredClip, read_manifest
from .clips import final_verdict, gold_chart, is_label, scored_items, verdict_outcome
from .cost import wall_seconds
from .intervals import Rate, rate
from .replay import prepared_gold
from .sources import Source, differing_axes, read_source

Result = Literal["PASS", "PASS(TO)", "FAIL", "TO", "ERR"]
"""``TO`` ran out of time, and ``PASS(TO)`` did so with a right result on disk. ``ERR`` is missing data."""
RESULTS: tuple[Result, ...] = get_args(Result)


class Tally(Value, frozen=True):
    clips: list[str]
    seconds: float
    """Summed over clips, which may have run side by side."""


class Round(Value, frozen=True):
    number: int
    results: dict[str, Tally]
    """Of the clips that had not passed before."""
    wall_seconds: float
    passed: Rate
    """In this round or an earlier one: pass@k."""


class Rounds(Value, frozen=True):
    uses_gold: bool = True
    rounds: list[Round]
    passed: dict[str, bool]
    """For each clip that gold can grade."""
    missing: list[str]
    """Not passed, and lost a round to infrastructure. With any, pass@k is a lower bound."""
    warnings: list[str]


def _is_right(clip: StoredClip, gold: ClipGold, *, by_chart: bool) -> bool:
    if by_chart:
        verdict = final_verdict(clip) or (clip.turns[-1].after if clip.latest else None)
        return bool(verdict and gold.chart and verdict_outcome(verdict, gold.chart) == "match")
    states = [item.state for item in scored_items(clip, gold)]
    whole = clip.finished or len(states) == sum(map(is_label, gold.answers))
    return whole and set(states) == {"correct"}


def _graded(sources: Sequence[Source], gold: Gold) -> tuple[list[str], bool]:
    """The clips that can pass, and whether by their chart rather than by all their labelled items."""
    labels = {name: gold.clips[name] for name in sources[0].clips if name in gold.clips}
    decides = any(turn.after for s in sources for clip in s.clips.values() for turn in clip.latest.values())
    decides = decides or any(final_verdict(clip) for s in sources for clip in s.clips.values())
    if decides and any(label.chart for label in labels.values()):
        return [name for name, label in labels.items() if gold_chart(label)], True
    return [
        name
        for name, label in labels.items()
        if scored_items(clip := sources[0].clips[name], label)
        or (not clip.finished and (label.chart or any(map(is_label, label.answers))))
    ], False


def _result(clip: StoredClip, *, right: bool, last_failure: str | None) -> Result:
    if clip.finished:
        return "PASS" if right else "FAIL"
    if clip.end and last_failure == "timeout":
        return "PASS(TO)" if right else "TO"
    return "ERR"


def _drift(first: Source, later: Source) -> list[str]:
    axes = [axis for axis in differing_axes(first, later) if axis != "seed"] + unequal_limits(first, later)
    warning = f"{later.path.name} differs from round 1 in {', '.join(axes)}, so pass@k mixes conditions."
    return [warning] if axes else []


def unequal_limits(a: Source, b: Source) -> list[str]:
    first, second = (source.manifest.experiment if source.manifest else {} for source in (a, b))
    return [name for name in ("deadline", "call_timeout") if first.get(name) != second.get(name)]


def score_rounds(folders: Sequence[Path], gold: Gold) -> Rounds:
    """A clip passes by matching its gold chart or, with no charts, by getting every labelled item right."""
    sources = [read_source(folder, calls=False) for folder in folders]
    gold = prepared_gold(sources[0], gold)
    graded, by_chart = _graded(sources, gold)
    passed = dict.fromkeys(graded, False)
    erred: set[str] = set()
    rounds: list[Round] = []
    for number, source in enumerate(sources, 1):
        run = source.run
        failures = {failure.clip: failure.kind for failure in run.failures} if run else {}
        found: dict[Result, list[StoredClip]] = {result: [] for result in RESULTS}
        for name in graded:
            if not passed[name] and (clip := source.clips.get(name)):
                right = _is_right(clip, gold.clips[name], by_chart=by_chart)
                result = _result(clip, right=right, last_failure=failures.get(name))
                found[result].append(clip)
                passed[name] = result in ("PASS", "PASS(TO)")
        erred.update(clip.id for clip in found["ERR"])
        results = {
            str(result): Tally(
                clips=[c.id for c in clips], seconds=sum(c.end.seconds for c in clips if c.end)
            )
            for result, clips in found.items()
        }
        wall = wall_seconds(run) if run else 0.0
        rounds.append(Round(number=number, results=results, wall_seconds=wall, passed=rate(passed.items())))
    missing = [name for name in graded if name in erred and not passed[name]]
    warnings = [warning for later in sources[1:] for warning in _drift(sources[0], later)]
    return Rounds(rounds=rounds, passed=passed, missing=missing, warnings=warnings)


def clips_to_retry(folders: Sequence[Path], gold: Gold) -> list[str]:
    """The clips that gold can grade and no round has passed, less those whose file cannot be read."""
    unreadable = read_manifest(folders[0]).unreadable
    passed = score_rounds(folders, gold).passed
    return [name for name, right in passed.items() if not right and name not in unreadable]

"""Rounds: which clips to try again, and the cumulative pass@k. Both use gold, so neither is a fair score."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from ...contracts.base import Value
from ...contracts.gold import Gold
from ..folder.read import read_manifest
from ..folder.stored import StoredClip
from .cost import wall_seconds
from .facts import Facts, JudgedClip
from .judge import Judge
from .rates import Rate, rate
from .sources import differing_axes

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
    """Not passed, and lost a round to infrastructure or sat one out. With any, pass@k is a lower bound."""
    warnings: list[str]


def _is_right(clip: JudgedClip, *, by_chart: bool) -> bool:
    if by_chart:
        verdict = clip.verdict or (clip.answers[-1].record.after if clip.answers else None)
        return verdict is not None and clip.target.is_met(verdict)
    return not clip.missing and {each.state for each in clip.scored} == {"correct"}


def _graded(rounds: Sequence[Facts]) -> tuple[list[str], bool]:
    """The clips that can pass, and whether by their chart rather than by all their labelled items."""
    clips = rounds[0].clips.values()
    decides = any(each.record.after for facts in rounds for each in facts.answers)
    decides = decides or any(clip.verdict for facts in rounds for clip in facts.clips.values())
    if decides and any(clip.gold.chart for clip in clips):
        return [clip.id for clip in clips if clip.target.chart], True
    return [c.id for c in clips if c.scored or c.missing or (not c.stored.answered and c.gold.chart)], False


def _result(clip: JudgedClip, *, right: bool, last_failure: str | None) -> Result:
    if clip.stored.answered:
        return "PASS" if right else "FAIL"
    if clip.stored.end and last_failure == "timeout":
        return "PASS(TO)" if right else "TO"
    return "ERR"


def _drift(first: Facts, later: Facts) -> list[str]:
    axes = [axis for axis in differing_axes(first.manifest, later.manifest) if axis != "seed"]
    axes += unequal_limits(first, later)
    warning = f"{later.path.name} differs from round 1 in {', '.join(axes)}, so pass@k mixes conditions."
    return [warning] if axes else []


def unequal_limits(a: Facts, b: Facts) -> list[str]:
    first, second = (facts.manifest.experiment if facts.manifest else {} for facts in (a, b))
    return [name for name in ("deadline", "call_timeout") if first.get(name) != second.get(name)]


def score_rounds(played: Sequence[Facts]) -> Rounds:
    """A clip passes by matching its gold chart the right way round or, with no charts, by all its items."""
    graded, by_chart = _graded(played)
    passed = dict.fromkeys(graded, False)
    erred: set[str] = set()
    rounds: list[Round] = []
    for number, facts in enumerate(played, 1):
        run = facts.run
        failures = {failure.clip: failure.kind for failure in run.failures} if run else {}
        found: dict[Result, list[StoredClip]] = {result: [] for result in RESULTS}
        for name in graded:
            if not passed[name] and (clip := facts.clips.get(name)):
                right = _is_right(clip, by_chart=by_chart)
                result = _result(clip, right=right, last_failure=failures.get(name))
                found[result].append(clip.stored)
                passed[name] = result in ("PASS", "PASS(TO)")
        erred.update(clip.id for clip in found["ERR"])
        erred.update(name for name in graded if not passed[name] and name not in facts.clips)
        results = {
            str(result): Tally(
                clips=[c.id for c in clips], seconds=sum(c.end.seconds for c in clips if c.end)
            )
            for result, clips in found.items()
        }
        wall = wall_seconds(run) if run else 0.0
        rounds.append(Round(number=number, results=results, wall_seconds=wall, passed=rate(passed.items())))
    missing = [name for name in graded if name in erred and not passed[name]]
    warnings = [warning for later in played[1:] for warning in _drift(played[0], later)]
    return Rounds(rounds=rounds, passed=passed, missing=missing, warnings=warnings)


def clips_to_retry(folders: Sequence[Path], gold: Gold) -> list[str]:
    """The clips that gold can grade and no round has passed, less those whose file cannot be read."""
    unreadable = read_manifest(folders[0]).unreadable
    with Judge(folders, gold) as judge:
        passed = score_rounds([judge.read(folder) for folder in folders]).passed
    return [name for name, right in passed.items() if not right and name not in unreadable]

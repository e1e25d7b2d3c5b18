"""A rerun of lost clips beside other runs. Gold picked its clips, so chance alone makes it look better."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...contracts.base import group_by
from ...contracts.errors import SetupError
from ...contracts.records import Manifest
from ...contracts.words import short_path
from ...serve.names import some
from ..folder.read import is_run, read_manifest
from .sources import Source, differing_axes, picked_from, round_folders, source_path, text_setting

_SAME_SEED = "Give it a fresh --seed."
_GREEDY = "At temperature 0 a seed changes no reply, so only a run on all clips is a fair test."


def is_fair(a: Source, b: Source) -> bool:
    """Whether gold picked the clips of neither, or those of both from one run, with the same odds."""
    return _origin(a) == _origin(b) and _is_repeat(a) == _is_repeat(b)


def _is_repeat(source: Source) -> bool:
    """Whether it makes the very calls that lost its clips. At temperature 0, a seed changes no reply."""
    if not (source.manifest and (origin := _origin(source))):
        return False
    with suppress(SetupError):  # that run may be gone
        idle = {"seed"} if _is_greedy(source.manifest) else set[str]()
        return differing_axes(read_manifest(source_path(origin)), source.manifest).keys() <= idle
    return False


def _is_greedy(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.condition.get("temperature") == 0


def _origin(source: Source) -> Path | None:
    origin = picked_from(source.path, source.manifest)
    return origin and origin.resolve()


def rerun_cautions(names: Mapping[Source, str]) -> tuple[list[str], list[str]]:
    """Warnings, and the commands that give a fair test. There are none if all were picked alike."""
    by_origin = group_by(names, _origin)
    warnings: list[str] = []
    commands: list[str] = []
    for alike in by_origin.values():
        if 0 < len(repeats := [each for each in alike if _is_repeat(each)]) < len(alike):
            warnings.append(
                f"{some([names[each] for each in repeats])} repeats the calls that lost these clips, so any "
                "change looks better, and no gain over it is claimed. "
                + (_GREEDY if _is_greedy(repeats[0].manifest) else _SAME_SEED)
            )
    for origin, reruns in by_origin.items() if len(by_origin) > 1 else ():
        if origin is None:
            continue
        # The folders may have been copied from another machine.
        shown = (
            s
            for s in names
            if s.path.resolve() == origin or (not origin.exists() and s.path.name == origin.name)
        )
        base = next(shown, None)
        lost = f"{some([names[each] for each in reruns])} ran only the clips that "
        lost += f"{names[base] if base else short_path(origin)} lost"
        fair_test = _fair_test(base.path if base else origin, reruns)
        advice = "The fair control is that run again, on the same clips with a fresh seed."
        advice += f" {_GREEDY}" if _is_greedy((base or reruns[0]).manifest) else ""
        warnings.append(f"{lost}. Such clips can only improve, so no gain over it is claimed. {advice}")
        commands += fair_test
    return warnings, commands


def _fair_test(origin: Path, reruns: list[Source]) -> list[str]:
    rounds = round_folders(origin)
    if not (rounds or is_run(origin)):
        return []
    base, last = read_manifest(source_path(origin)), read_manifest(rounds[-1] if rounds else origin)
    control = next((each for each in reruns if list(differing_axes(base, each.manifest)) == ["seed"]), None)
    if not (others := [short_path(each.path) for each in reruns if each is not control]):
        return []
    out = short_path(control.path) if control else f"runs/{origin.resolve().name}-control"
    run = ["run", short_path(origin), "--rerun-lost", short_path(origin)]
    run += ["--seed", str(last.condition.get("seed", 0) + 1), "--out", out]
    if not text_setting(base, "gold") and (gold := text_setting(reruns[0].manifest, "gold")):
        run += ["--gold", short_path(Path(gold))]
    compare = ["compare" if len(others) == 1 else "score", out, *others]
    return [shlex.join(["cliphive", *words]) for words in ([compare] if control else [run, compare])]

"""What to call each set of answers in a study: the settings in which it differs, as the user gave them."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from ...contracts.base import digest
from ...contracts.condition import with_switches
from ...contracts.method import Method
from ...contracts.records import Manifest
from ...serve.settings import is_mapping
from ..grid import CELLS, Grid, axes_of, flattened
from .sources import Source

BASE = "base"

_OF_A_PROFILE = ("profile", "frame_side", "frame_formula", "image_pixels", "video_pixels", "context")
BRINGS = {
    "model": (*_OF_A_PROFILE, "weights", "server_flags"),
    "profile": _OF_A_PROFILE[1:],
    **dict.fromkeys(("video", "fps"), ("frame_count",)),
    "n": ("temperature",),
    "strategy": ("strategy_variant", "strategy_imports"),
    "language": ("questions", "prompts"),
}
"""Changing one axis changes these with it."""
_DEFAULTS_BY_PROFILE = ("video", "prompts", "decoding", "temperature", "max_tokens", "brief", "order_check")
_MAY_BRING = BRINGS | {"model": (*BRINGS["model"], *_DEFAULTS_BY_PROFILE)}
_DERIVED = ("frame_formula", "image_pixels", "video_pixels", "context", "frame_count", "jpeg_quality")
"""Nobody sets these, so they name a run only when nothing else does."""
_OF_PACE = ("concurrency", "shards", "replicas", "ask_ahead", "max_turns")
"""No part of a condition, but they move the cost and the time."""
_FIRST = ("model", "strategy")
_UNSET = "default"


class _Setting(NamedTuple):
    word: str
    content: str = ""
    """A hash of the file that the word stands for."""

    def text(self, *, with_hash: bool) -> str:
        return f"{self.word}@{self.content[:6]}" if with_hash and self.content else self.word


_Settings = dict[str, _Setting]


@dataclass(frozen=True)
class Naming:
    names: list[str]
    settings: list[dict[str, str]]
    """For each source, its value of every setting that the study varies."""
    brought: list[str]
    """Settings that differ too, and that no name shows, since they go with a model or another setting."""


def name_sources(sources: Sequence[Source]) -> Naming:
    """The first is the base. A name leaves out the settings at the base's value, unless they are crossed."""
    listed = [axis for source in sources if source.manifest for axis in _grid_axes(source.manifest)]
    rows = [_settings(source, listed) for source in sources]
    axes = dict.fromkeys([*_FIRST, *listed, *(axis for row in rows for axis in row)])
    values = {axis: {row[axis] for row in rows if axis in row} for axis in axes}
    varied = [axis for axis in axes if len(values[axis]) > 1]
    chosen = [[axis for axis in varied if axis in row and not _follows(axis, row, rows)] for row in rows]
    chosen = [[axis for axis in own if axis not in _DERIVED] for own in chosen]
    base = rows[0]
    # A run that lacks the base's axis has another strategy, say, and that is already one change.
    changes = [
        [axis for axis in own if base.get(axis) != row[axis]] for row, own in zip(rows, chosen, strict=True)
    ]
    of_runs = [own for source, own in zip(sources, changes, strict=True) if source.manifest]
    is_one_at_a_time = all(len(base.keys() & own) <= 1 for own in of_runs)
    changed = {axis for own in of_runs for axis in own}

    def is_crossed(axis: str) -> bool:
        same = [row[axis] == base.get(axis) for row in rows if axis in row]
        return changed == {axis} or (not is_one_at_a_time and 2 * sum(same) <= len(same))

    def word(axis: str, row: _Settings) -> str:
        return row[axis].text(with_hash=sum(each.word == row[axis].word for each in values[axis]) > 1)

    shown = [
        [axis for axis in own if axis in change or is_crossed(axis)] if source.manifest else list(row)
        for source, row, own, change in zip(sources, rows, chosen, changes, strict=True)
    ]
    names = [
        " ".join(f"{axis.removeprefix('parameters.')}={word(axis, row)}" for axis in own)
        for row, own in zip(rows, shown, strict=True)
    ]
    if (
        sources[0].manifest
        and not names[0]
        and all(names[n] for n, s in enumerate(sources) if n and s.manifest)
    ):
        names[0] = BASE if any(changes) and len(of_runs) > 1 else ""
    named = {axis for own in (*shown, *changes) for axis in own}
    return Naming(
        names=_told_apart(names, sources),
        settings=[
            {axis: word(axis, row) for axis in varied if axis in row and axis in named} for row in rows
        ],
        brought=[
            axis
            for axis in varied
            if axis in (*_DEFAULTS_BY_PROFILE, "frame_side") and axis not in named
            if len({each.word for each in values[axis]}) > 1
        ],
    )


def _follows(axis: str, row: _Settings, rows: Sequence[_Settings]) -> bool:
    """Whether a varied setting that may bring this axis settles it, in all rows that share that setting."""
    rows = [each for each in rows if axis in each]
    return any(
        len({each.get(leader) for each in rows}) > 1
        and all(each[axis] == row[axis] for each in rows if each.get(leader) == row.get(leader))
        for leader, brought in _MAY_BRING.items()
        if axis in brought
    )


def _told_apart(names: Sequence[str], sources: Sequence[Source]) -> list[str]:
    """Where settings do not suffice, the folder's or file's name is added, or else its place in the table."""

    def own_name(source: Source) -> str:
        stated = source.stated and source.stated.names.get("run")
        return stated or os.fsencode(source.path.resolve().name).decode(errors="replace")

    counts = Counter(names)
    names = [
        name if name and counts[name] == 1 else f"{name} ({own_name(source)})" if name else own_name(source)
        for name, source in zip(names, sources, strict=True)
    ]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} (row {row})" for row, name in enumerate(names, 1)]


def _grid_axes(manifest: Manifest) -> Iterable[str]:
    grid: Grid = manifest.experiment.get("grid") or {}
    axes = (*axes_of(grid), *(axis for cell in grid.get(CELLS, {}).values() for axis in cell))
    # A command or a variable may hold a secret.
    return (axis for axis in axes if not axis.startswith(("serve_cmd", "runpod.env")))


def _settings(source: Source, listed: Iterable[str]) -> _Settings:
    if (manifest := source.manifest) is None:
        stated = source.stated.names if source.stated else {}
        return {axis: _setting(axis, stated[axis]) for axis in _FIRST if stated.get(axis)}
    given, condition = dict(flattened(manifest.experiment)), with_switches(manifest.condition)
    settings = {axis: _setting(axis, value) for axis, value in condition.items()}
    for axis, setting in (("profile", "profile"), ("rules", "rules"), ("scenes", "stage0_from")):
        if held := settings.pop(axis, None):
            settings[setting] = _Setting(_word(given.get(setting)), digest(held))
    if held := settings.get("strategy"):
        code = [settings.pop(axis, None) for axis in BRINGS["strategy"]]
        settings["strategy"] = _Setting(held.word, digest([held, code]) if any(code) else held.content)
    settings.pop("ledger", None)
    settings.update([_ledger_setting(manifest)])
    # A listed setting that the condition lacks either decides no answer, or has no effect in this cell.
    others = (axis for axis in (*listed, *_OF_PACE) if axis in given and not _is_of_the_method(axis))
    return {axis: _setting(axis, given[axis]) for axis in others} | settings


def _is_of_the_method(axis: str) -> bool:
    return axis.partition(".")[0] in Method.__struct_fields__ and axis not in _OF_PACE


def _ledger_setting(manifest: Manifest) -> tuple[str, _Setting]:
    """``engine`` or ``questions``. A rulebook's hash, unlike its ledger's, is the same in each language."""
    given = manifest.experiment
    file = _word(given.get("questions") or given.get("engine") or "sample")
    name = "questions" if given.get("questions") and not manifest.rulebook_hash else "engine"
    return name, _Setting(file, manifest.rulebook_hash or digest(manifest.ledger.version))


def differing_ledgers(a: Manifest, b: Manifest) -> dict[str, tuple[object, object]]:
    (name, ours), (_, theirs) = _ledger_setting(a), _ledger_setting(b)
    if ours.content == theirs.content or a.ledger.version == b.ledger.version:
        return {}
    is_alike = ours.word == theirs.word
    return {name: (ours.text(with_hash=is_alike), theirs.text(with_hash=is_alike))}


def _setting(axis: str, value: object) -> _Setting:
    if axis in ("strategy", "prompts") and isinstance(value, str) and "@" in value:
        name, _, content = value.rpartition("@")
        return _Setting(_word(name), content)
    return _Setting(_word(value), digest(value) if isinstance(value, str) and os.path.isabs(value) else "")  # noqa: PTH117


def _word(value: object) -> str:
    if value is None or value == "":
        return _UNSET
    if isinstance(value, bool | float):
        return str(value).lower().removesuffix(".0")
    if is_mapping(value):
        return ",".join(f"{name}:{_word(each)}" for name, each in value.items()) or _UNSET
    return PurePath(text).name if PurePath(text := str(value)).is_absolute() else text

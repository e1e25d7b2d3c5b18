"""What to call each set of answers in a study: the settings in which it differs, as the user gave them."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from ...contracts.base import digest
from ...contracts.condition import with_switches
from ...contracts.method import Method
from ...contracts.records import Manifest
from ...serve.settings import is_mapping
from ..grid import CELLS, Grid, axes_of, flattened
from ..inputs.inline import is_inline
from .sources import Source, picked_from

BASE = "base"

_PROFILE_AXES = ("profile", "frame_side", "frame_formula", "image_pixels", "video_pixels", "context")
CHANGES_WITH = {
    "model": (*_PROFILE_AXES, "weights", "server_flags"),
    "profile": _PROFILE_AXES[1:],
    **dict.fromkeys(("video", "fps"), ("frame_count",)),
    "n": ("temperature",),
    "forced_choice": ("order_check",),
    "strategy": ("strategy_variant", "strategy_imports"),
    "language": ("questions", "prompts"),
}
"""Changing one axis changes these with it."""
_DEFAULTS_BY_PROFILE = ("video", "prompts", "decoding", "temperature", "max_tokens", "brief", "order_check")
_MAY_CHANGE_WITH = CHANGES_WITH | {
    leader: (*CHANGES_WITH[leader], *_DEFAULTS_BY_PROFILE) for leader in ("model", "profile")
}
_DERIVED = ("frame_formula", "image_pixels", "video_pixels", "context", "frame_count", "jpeg_quality")
"""Nobody sets these, so they name no run."""
_SPEED_SETTINGS = ("concurrency", "shards", "replicas", "ask_ahead", "max_turns")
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
    """For each source, its value of every setting that is not the same in all."""
    axes: list[str]
    """Those of the settings that names are made of."""
    brought: list[str]
    """Others that a user may have chosen, each with the named setting that it goes with."""


def name_sources(sources: Sequence[Source]) -> Naming:
    """The first is the base. A name leaves out the settings at the base's value, unless they are crossed."""
    listed = [axis for source in sources if source.manifest for axis in _grid_axes(source.manifest)]
    rows = [_settings(source, listed) for source in sources]
    every_axis = dict.fromkeys([*_FIRST, *listed, *(axis for row in rows for axis in row)])
    words = {axis: _words(axis, rows) for axis in every_axis}
    varied = {axis: column for axis, column in words.items() if len(set(column) - {None}) > 1}
    settings = [{axis: word for axis in varied if (word := varied[axis][n])} for n in range(len(rows))]
    base = settings[0]
    chosen = [
        {
            axis: word
            for axis, word in own.items()
            if axis not in _DERIVED and (axis in listed or not _follows(axis, own, settings))
        }
        for own in settings
    ]
    changes = [{axis for axis, word in own.items() if word != base.get(axis)} for own in chosen]
    of_runs = [change for source, change in zip(sources, changes, strict=True) if source.manifest]
    # A run with an axis that the base lacks has another strategy, say, and that is its one change.
    is_one_at_a_time = all(len(base.keys() & change) <= 1 for change in of_runs)
    changed = set[str]().union(*of_runs)
    crossed = {
        axis
        for axis, column in varied.items()
        if changed == {axis}
        or not (is_one_at_a_time or 2 * column.count(base.get(axis, "")) > len(rows) - column.count(None))
    }
    shown = [
        {axis: word for axis, word in own.items() if axis in change | crossed}
        if source.manifest
        else {axis: each.word for axis, each in row.items()}
        for source, row, own, change in zip(sources, rows, chosen, changes, strict=True)
    ]
    names = [settings_text(each) for each in shown]
    if changed and sources[0].manifest and not names[0]:
        names[0] = BASE
    origins = [picked_from(source.path, source.manifest) for source in sources]
    if not all(origins):
        names = [
            f"{name} (lost clips)".strip() if lost else name
            for name, lost in zip(names, origins, strict=True)
        ]
    axes = [axis for axis in varied if any(axis in each for each in shown)]
    brought = [
        f"{axis} (with {' or '.join(_varied_leaders(axis, settings))})"
        for axis in varied
        if axis in (*_DEFAULTS_BY_PROFILE, "frame_side") and axis not in axes
    ]
    return Naming(_made_unique(names, sources), settings, axes, brought)


def settings_text(settings: Mapping[str, str]) -> str:
    return " ".join(f"{axis.removeprefix('parameters.')}={word}" for axis, word in settings.items())


def _leaders(axis: str) -> list[str]:
    return [leader for leader, brought in _MAY_CHANGE_WITH.items() if axis in brought]


def _words(axis: str, rows: Sequence[_Settings]) -> list[str | None]:
    """With a hash where one word stands for two contents, unless another setting explains that."""
    contents: dict[object, set[str]] = {}
    for row in (row for row in rows if axis in row and row[axis].content):
        contents.setdefault((row[axis].word, *map(row.get, _leaders(axis))), set()).add(row[axis].content)
    ambiguous = {content for each in contents.values() if len(each) > 1 for content in each}
    return [row[axis].text(with_hash=row[axis].content in ambiguous) if axis in row else None for row in rows]


def _varied_leaders(axis: str, rows: Sequence[Mapping[str, str]]) -> list[str]:
    # A language changes a prompt's text, and never which prompt it is.
    leaders = (leader for leader in _leaders(axis) if (leader, axis) != ("language", "prompts"))
    return [leader for leader in leaders if len({row.get(leader) for row in rows if axis in row}) > 1]


def _follows(axis: str, own: Mapping[str, str], rows: Sequence[Mapping[str, str]]) -> bool:
    """Whether a varied setting that may bring this axis settles it, in all rows that share that setting."""
    return any(
        all(row[axis] == own[axis] for row in rows if axis in row and row.get(leader) == own.get(leader))
        for leader in _varied_leaders(axis, rows)
    )


def _made_unique(names: Sequence[str], sources: Sequence[Source]) -> list[str]:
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
    # A command or a variable may hold a secret, and the ledger stands for the questions' file.
    return (axis for axis in axes if not axis.startswith(("serve_cmd", "runpod.env", "questions")))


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
        code = [settings.pop(axis, None) for axis in CHANGES_WITH["strategy"]]
        settings["strategy"] = _Setting(held.word, digest([held, code]) if any(code) else held.content)
    settings.pop("ledger", None)
    settings.update([_ledger_setting(manifest)])
    # A listed setting that the condition lacks either decides no answer, or has no effect in this cell.
    others = (axis for axis in (*listed, *_SPEED_SETTINGS) if axis in given and not _is_of_the_method(axis))
    return {axis: _setting(axis, given[axis]) for axis in others} | settings


def _is_of_the_method(axis: str) -> bool:
    return axis.partition(".")[0] in Method.__struct_fields__ and axis not in _SPEED_SETTINGS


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
    if is_inline(value):
        return "inline"
    if is_mapping(value):
        return ",".join(f"{name}:{_word(each)}" for name, each in value.items()) or _UNSET
    return PurePath(text).name if PurePath(text := str(value)).is_absolute() else text

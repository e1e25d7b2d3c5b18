"""Nested data as flat records, by a layout such as ``annotations.result`` or ``{clip}.{question}``.

A layout is steps joined by dots, and a list is gone through wherever it stands.

=====================  ==============================================================
``name``               go into that key; ``a|b`` tries one and then the other
``*``                  go into the only key that holds objects
``{clip}``             go into each key, which is the clip's id; likewise ``{question}``
``{clip}{question}``   go into each key, which is both ids around a separator
=====================  ==============================================================
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...contracts.errors import SetupError
from ...serve.names import as_text, name_key, shown
from ...serve.settings import is_list, is_mapping


class Record(NamedTuple):
    where: str
    """Its place in the file, for messages."""
    cells: dict[str, object]
    implied: Mapping[str, str] = {}
    """Fields that its place in the file gives it."""


class Misfit(SetupError):
    """The data does not have this layout."""


def holds_objects(data: object) -> bool:
    return is_mapping(data) or (is_list(data) and any(is_mapping(item) or is_list(item) for item in data))


def listed_items(
    data: object, where: str, lines: Sequence[int] | None = None
) -> Iterator[tuple[str, object]]:
    """A list's items with their places; anything else is one item. A list of lists has a header first."""
    if not is_list(data):
        yield where, data
        return
    header = [as_text(name) for name in data[0]] if data and is_list(data[0]) else None
    for index, item in list(enumerate(data))[0 if header is None else 1 :]:
        if header is not None and is_list(item) and len(item) == len(header):
            item = dict(zip(header, item, strict=True))
        yield f"{where}, line {lines[index]}" if lines else f"{where}, entry {index + 1}", item


@dataclass(frozen=True)
class Flattener:
    is_inherited: Callable[[str], bool]
    """Whether a key beside the one gone into is handed down to the records."""
    is_ignored: Callable[[str], bool]
    is_clip: Callable[[str], bool]
    separator: str

    def records(self, data: object, layout: str, where: str, lines: Sequence[int] | None) -> list[Record]:
        """Raises ``Misfit``."""
        steps = layout.split(".") if layout else []
        if layout.startswith("{") and is_list(data):
            if len(data) != 1:
                raise Misfit(f"{where} is a list, which has no keys.")
            data = data[0]
        return [
            record
            for place, item in listed_items(data, where, lines)
            if item != {}
            for record in self._below(item, steps, Record(place, {}))
        ]

    def _below(self, data: object, steps: Sequence[str], outer: Record) -> Iterator[Record]:
        if not is_mapping(data):
            if steps or not outer.implied or is_list(data):
                raise Misfit(f"{outer.where}: this is not an object with named fields. Correct or remove it.")
            data = {"value": data}
        assert is_mapping(data)
        if not steps:
            yield Record(outer.where, outer.cells | data if outer.cells else data, outer.implied)
            return
        cells = outer.cells
        keys = [key for key in data if not self.is_ignored(key)]
        if not steps[0].startswith("{"):
            keys = self._entered(steps[0], {key: data[key] for key in keys}, outer.where)
            cells = cells | {key: cell for key, cell in data.items() if self.is_inherited(key)}
        elif len({holds_objects(data[key]) for key in keys if data[key] not in (None, [])}) > 1:
            raise Misfit(f"{outer.where}: only some of its keys hold objects.")
        for key in keys:
            where = f"{outer.where}, {shown(key)}"
            implied = {**outer.implied, **self._implied(steps[0], key, where)}
            for place, item in listed_items(data[key], where):
                yield from self._below(item, steps[1:], Record(place, cells, implied))

    def _entered(self, step: str, data: dict[str, object], where: str) -> list[str]:
        wanted = set(map(name_key, step.split("|")))
        keys = [key for key in data if (holds_objects(data[key]) if step == "*" else name_key(key) in wanted)]
        if len(keys) != 1:
            raise Misfit(f"{where}: there is no single `{step}` to go into.")
        return keys

    def _implied(self, step: str, key: str, where: str) -> dict[str, str]:
        fields: list[str] = re.findall(r"\{(\w+)\}", step)
        if len(fields) < 2:
            return dict.fromkeys(fields, key)
        # No clip's id is longer than a path may be.
        cuts = re.finditer(re.escape(self.separator), key) if self.separator and len(key) < 4096 else ()
        splits = [
            (key[: cut.start()], key[cut.end() :]) for cut in cuts if cut.start() > 0 and cut.end() < len(key)
        ]
        if len(splits) > 1:
            numbered = splits[-1:] if re.fullmatch(r"[qQ]?\d+", splits[-1][1]) else splits
            splits = [split for split in splits if self.is_clip(split[0])] or numbered
        if len(splits) != 1:
            raise Misfit(f"{where}: it is unclear where the clip's id ends and the question's begins.")
        return {"clip": splits[0][0], "question": splits[0][1]}

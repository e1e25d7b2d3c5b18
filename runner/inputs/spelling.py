"""How a file names options: by code, by label or by place. That is decided once, for the whole file."""

import functools
import re
from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import Literal

from ...contracts.gold import Spelling
from ...contracts.questions import Option
from ...serve.names import as_truth, index_cache, shown, value_key
from .matching import columns_lines
from .table import Entry

Options = tuple[Option, ...]
Cell = tuple[Entry, str, Options]
"""An entry, the text of its answer, and the options that this is to be one of."""

_BY_PLACE: tuple[Spelling, ...] = ("letter", "index", "number")


def kind_of(text: str) -> Literal["number", "letter", "word"]:
    key = value_key(text)
    return "number" if re.fullmatch(r"-?[\d.]+", key) else "letter" if re.fullmatch("[a-z]", key) else "word"


class Spelled:
    """Options as a file with one spelling knows them, indexed so that no cell goes through them all."""

    def __init__(self, real: Options, spelling: Spelling) -> None:
        self.options = _respelled(real, spelling)
        self.codes = tuple(option.code for option in self.options)
        self.kinds = set(map(kind_of, self.codes))
        self._real: dict[tuple[str, object], list[Option]] = {}
        for seen, option in zip(self.options, real, strict=False):
            keys: dict[str, object] = {
                "code": seen.code,
                "loose code": value_key(seen.code),
                "label": seen.label,
                "loose label": value_key(seen.label),
                "real label": value_key(option.label),
                "truth": as_truth(option.code) if option.code.isalpha() else None,
            }
            for key in keys.items():
                self._real.setdefault(key, []).append(option)

    def having(self, what: str, key: object) -> Sequence[Option]:
        """The real options."""
        return self._real.get((what, key), ())


@index_cache
def _spellings(options: Options) -> Callable[[Spelling], Spelled]:
    return functools.cache(functools.partial(Spelled, options))


def spelled(options: Options, spelling: Spelling = "code") -> Spelled:
    return _spellings(options)(spelling)


def is_listed(code: str, options: Options) -> bool:
    return bool(spelled(options).having("code", code))


def _respelled(options: Options, spelling: Spelling) -> Options:
    """No text stands for two of the result."""
    names = [option.label or option.code for option in options]
    if spelling == "letter":
        codes = list(ascii_uppercase)
    elif spelling in _BY_PLACE:
        codes = [str(place) for place, _ in enumerate(options, spelling == "number")]
    else:
        codes = [option.code for option in options]
    keys, kinds = set(map(value_key, codes[: len(options)])), set(map(kind_of, codes)) - {"word"}
    clashes = [
        value_key(name) != value_key(code) and (value_key(name) in keys or kind_of(name) in kinds)
        for code, name in zip(codes, names, strict=False)
    ]
    if spelling == "label" and any(clashes):
        return tuple(Option(code=name) for name in names)
    return tuple(
        Option(code=code, label="" if clash or name == code else name)
        for code, name, clash in zip(codes, names, clashes, strict=False)
    )


def find_option(text: str, options: Options, spelling: Spelling = "code") -> Option | None:
    """The one option that the text spells: by code, by label, or with a spreadsheet's TRUE and yes as one."""
    having, key = spelled(options, spelling).having, value_key(text)
    found = (
        having("code", text)
        or having("loose code", key)
        or having("label", text)
        or having("loose label", key)
        or (having("truth", key == "true") if key in ("true", "false") else ())
        or having("loose code", {"yes": "true", "no": "false"}.get(key, ""))
    )
    return found[0] if len(found) == 1 and text else None


def decide_spelling(cells: Sequence[Cell], setting: str) -> Spelling:
    """``setting`` is the one under ``[columns]`` that states it. Raises ``SetupError``."""
    cells = [cell for cell in cells if cell[1] and cell[2]]
    if not cells:
        return "code"
    if stated := getattr(cells[0][0].table.columns, setting):
        return stated
    _refuse_places(cells, setting)
    seen: set[Spelling] = set()
    doubtful: Cell | None = None
    for cell in cells:
        _, text, options = cell
        option = find_option(text, options, "code")
        if option != find_option(text, options, "label"):
            doubtful = doubtful or cell
        elif option and option.label and value_key(option.label) != value_key(option.code):
            seen.add("code" if value_key(text) == value_key(option.code) else "label")
    if doubtful is None or len(seen) == 1:
        return "code" if doubtful is None else seen.pop()
    entry, text, _ = doubtful
    raise entry.error(
        f"{shown(text)} could be an option's code or its text, and the other rows do not show which. "
        f"To say how the file names options, {columns_lines(setting, 'code', 'label')}"
    )


def _refuse_places(cells: Sequence[Cell], setting: str) -> None:
    """Letters for numbered options, or a count from 1 for one from 0, are never taken on trust."""
    bare = [cell for cell in cells if kind_of(cell[1]) != "word"]
    if 2 * len(bare) <= len(cells):
        return
    odd = (c for c in bare if not (find_option(c[1], c[2], "code") or find_option(c[1], c[2], "label")))
    if (first := next(odd, None)) is None:
        return
    if fitting := [way for way in _BY_PLACE if all(find_option(text, each, way) for _, text, each in bare)]:
        raise first[0].error(
            f"{shown(first[1])} is none of its question's options, but the file may name them by their place "
            f"(letter: from A; index: from 0; number: from 1). To say so, "
            f"{columns_lines(setting, *fitting, 'code')}"
        )


def same_option(option: Option, own: Options, options: Options) -> Option | None:
    """``option``, one of ``own``, among the same question's options from elsewhere, in whatever order."""
    if own == options:
        return option
    if by_label := option.label and spelled(options).having("real label", value_key(option.label)):
        return option if option in by_label else by_label[0]
    by_code = find_option(option.code, options)
    if by_code and not (by_code.label and option.label):
        return by_code
    # Labels in another language leave only the codes to go by, which a place or a letter is not.
    return find_option(option.label, options, "label") or (
        by_code if kind_of(option.code) == "word" else None
    )

"""Matching what a person typed, or a spreadsheet made of it, to what was meant."""

import bisect
import difflib
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
Index = TypeVar("Index")

_INVISIBLE = re.compile(r"[\0\u200b\u200e\u200f\u2060\ufeff]|\x1b\[[\d;]*m")
_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?(\d+|\d{1,3}(?:,\d{3})+)(?:\.0+|,0{1,2})?")
_TRUTH: dict[str, bool] = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


def tidy(text: str) -> str:
    """Without the spaces around it, or characters that nobody can see."""
    return text.strip() if text.isprintable() else _INVISIBLE.sub("", text).strip()


def as_text(data: object) -> str:
    """A scalar as a person would type it. Missing values are empty."""
    if isinstance(data, str):
        return tidy(data)
    if data is None or (isinstance(data, float) and math.isnan(data)):
        return ""
    if isinstance(data, bool):
        return str(data).lower()
    return str(int(data) if isinstance(data, float) and data.is_integer() else data)


def as_truth(text: str) -> bool | None:
    return _TRUTH.get(value_key(text))


def as_number(text: str) -> float | None:
    """A finite number, with a decimal point or comma. ``1,000`` could be either, so it is none."""
    text = tidy(unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    if re.fullmatch(r"[+-]?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+)", text):
        text = text.replace(",", ".")
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@functools.lru_cache(maxsize=1024)
def name_key(name: str) -> str:
    """Equal for ``Video ID``, ``video-id`` and ``videoId``."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


@functools.lru_cache(maxsize=2**14)
def value_key(value: str) -> str:
    """Equal for ``Lane change`` and ``lane_change``, and for ``006``, ``6`` and ``6.0``."""
    text = tidy(unicodedata.normalize("NFKC", value)).casefold()
    text = text.removesuffix(".") if text[-2:-1].isalnum() else text
    if number := _WHOLE_NUMBER.fullmatch(text.removeprefix("'")):
        return (number[1] or "") + (number[2].replace(",", "").lstrip("0") or "0")
    return re.sub(r"(?<=\w)[\s\u2010-\u2015-]+(?=\w)", "_", text)


def shown(text: str) -> str:
    """User text for a message: quoted, on one line and short."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def slug(text: str) -> str:
    """As part of a file's name. Default run folders are found again by it, so it must not change."""
    return re.sub(r"[^\w.-]+", "-", text)


def some(names: Sequence[str], limit: int = 8, separator: str = ", ") -> str:
    """The first few names, for a sentence."""
    return separator.join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def listed(names: Iterable[str], limit: int = 8) -> str:
    """The first few names, in quotes."""
    return some([shown(name) for name in names], limit)


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A question that names the nearest choice, and a space; empty if none is near."""
    by_key = {choice.casefold(): choice for choice in choices}
    typed = unicodedata.normalize("NFKC", name[:100]).casefold()
    close = difflib.get_close_matches(typed, list(by_key)[:5000], n=1)
    return f"Did you mean {shown(by_key[close[0]])}? " if close else ""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or else lists them."""
    choices = list(dict.fromkeys(choices))
    return did_you_mean(name, choices).strip() or (
        f"Use one of {listed(choices, 20)}." if choices else "Remove it."
    )


def near_miss(name: str, choices: Iterable[str]) -> str | None:
    """The choice that ``name`` is probably a typo of. ``q12`` is no typo of ``q11``."""
    return typo_finder(choices)(name)


def typo_finder(choices: Iterable[str]) -> Callable[[str], str | None]:
    """``near_miss`` for many names, each at a cost that does not grow with the choices.

    A typo leaves the start or the end of a name alone, so the name sorts near its choice in one direction.
    """
    groups: dict[tuple[str, ...], dict[str, str]] = {}
    for choice in choices:
        groups.setdefault(_digits(choice), {})[name_key(choice)] = choice

    @functools.cache
    def in_order(digits: tuple[str, ...], direction: int) -> list[str]:
        return sorted(key[::direction] for key in groups.get(digits, ()))

    def find(name: str) -> str | None:
        key, digits, near = name_key(name)[:100], _digits(name), set[str]()
        for direction in (1, -1):
            keys = in_order(digits, direction)
            start = max(0, min(bisect.bisect(keys, key[::direction]) - 50, len(keys) - 100))
            near.update(each[::direction] for each in keys[start : start + 100])
        return next((groups[digits][each] for each in difflib.get_close_matches(key, near, 1, 0.8)), None)

    return find


def _digits(name: str) -> tuple[str, ...]:
    return tuple(run.lstrip("0") for run in re.findall(r"\d+", name))


def index_cache(build: Callable[[tuple[T, ...]], Index]) -> Callable[[tuple[T, ...]], Index]:
    """``lru_cache`` for the index of a tuple. A long one is found by identity, as its hash takes as long."""
    by_value = functools.lru_cache(maxsize=4096)(build)
    by_identity: dict[int, tuple[tuple[T, ...], Index]] = {}

    def index(items: tuple[T, ...]) -> Index:
        if len(items) <= 8:
            return by_value(items)
        if (found := by_identity.get(id(items))) is None:
            if len(by_identity) >= 4096:
                by_identity.clear()
            found = by_identity[id(items)] = items, by_value(items)  # kept, so that its id is not reused
        return found[1]

    return index

"""What gold says about a whole clip: its chart, its fault share, and whether it is scored."""

import re

from ...serve.names import as_text, as_truth, near_miss, shown, value_key
from ...serve.settings import is_list
from .scenes import read_scene, scene_columns
from .table import Entry, Table

_FIELDS = ("chart", "review_chart", "equivalent_charts", "fault_share", "remark", "excluded", "review_class")


def fact_columns(table: Table) -> list[str]:
    return [*(name for field in _FIELDS for name in table.candidates(field)), *scene_columns(table)]


def refuse_mistyped_fields(table: Table) -> None:
    table.refuse_typos("gold_leaf", "review_leaf", "fault_share", "layer2_exclude", "review_class")


def read_facts(table: Table) -> list[dict[str, object]]:
    """For each entry, what it says about its clip, by the field of ``ClipGold``."""
    entries = list(table)
    found: list[dict[str, object]] = []
    for entry, share in zip(entries, _fault_shares(entries), strict=True):
        others = entry.get("equivalent_charts")
        others = others if is_list(others) else re.split("[,;|]", as_text(others))
        facts: dict[str, object] = {
            "chart": entry.text("review_chart") or entry.text("chart") or None,
            "equivalent_charts": tuple(text for other in others if (text := as_text(other))) or None,
            "fault_share": share,
            "remark": entry.text("remark") or None,
            "excluded": _exclusion(entry),
            "reviewed": True if entry.text("review_chart") or entry.text("review_class") else None,
            "scene": read_scene(entry),
        }
        found.append({name: fact for name, fact in facts.items() if fact is not None})
    return found


def _fault_shares(entries: list[Entry]) -> list[int | None]:
    """``30``, ``30%``, ``0.3``, ``30:70`` and ``[30, 70]`` all give the camera car 30."""
    shares = [_share(entry) for entry in entries]
    bare = [share for share, in_percent in shares if share and not in_percent]
    fractions = any(share < 1 for share in bare) and all(share <= 1 for share in bare)
    for entry, share in zip(entries, shares, strict=True):
        if share == (1, False) and not fractions:
            raise entry.error("the fault share 1 could be 1% or the whole. Write 1% or 100%.")
    return [
        None if share is None else round(share if in_percent or share > 1 else share * 100)
        for share, in_percent in shares
    ]


def _share(entry: Entry) -> tuple[float | None, bool]:
    """The camera car's share, and whether the cell shows that it is in percent."""
    cell = entry.get("fault_share")
    parts = [as_text(part) for part in cell] if is_list(cell) else as_text(cell).split(":")
    numbers = [number for part in parts if (number := entry.as_number(part, "fault_share")) is not None]
    if len(numbers) == 2 and min(numbers) >= 0 and round(sum(numbers), 6) in (1, 10, 100):
        return numbers[0] / sum(numbers) * 100, True
    if len(numbers) > 1 or not all(0 <= number <= 100 for number in numbers):
        raise entry.error(
            f"the fault share {shown(':'.join(parts))} is neither a percentage nor two that add up to 100. "
            "Give the camera car's, from 0 to 100."
        )
    return next(iter(numbers), None), as_text(cell).endswith("%")


def _exclusion(entry: Entry) -> str | None:
    """The class that excludes the clip; empty when the entry says that it is included."""
    flag, review_class = entry.text("excluded"), entry.text("review_class")
    included = ["none", *map(value_key, entry.table.columns.included_classes)]
    if (truth := as_truth(flag)) is not None:
        named = value_key(review_class)
        return (named if named and named not in included else "excluded") if truth else ""
    if not (named := value_key(flag or review_class)):
        return None
    if named not in included and (
        meant := near_miss(named, [*included, *(["false", "true"] if flag else [])])
    ):
        raise entry.error(
            f"{shown(flag or review_class)} would keep this clip out of the verdicts. Did you mean "
            f"{shown(meant)}? If not, set `excluded` to true and `review_class` to that."
        )
    return "" if named in included else named

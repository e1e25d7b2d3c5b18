"""Gold, from one file of rows or from a folder with a file a clip."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS
from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.gold import ClipGold, Columns, Gold
from ...contracts.questions import Ledger
from .checks import LedgerCheck
from .clips import ClipMatcher, clip_key
from .conversion import as_truth
from .documents import is_list
from .entries import Entry, as_text, read_entries
from .folders import Rank, folder_entries
from .names import Matcher, shown, value_key
from .rows import Placed, answer_entries, read_row, unique_rows
from .scenes import has_scene, read_scene
from .shapes import clip_entries


@dataclass
class _Layer:
    """What the files of one rank say about one clip."""

    rows: list[Placed] = field(default_factory=list[Placed])
    facts: dict[str, tuple[object, str]] = field(default_factory=dict[str, tuple[object, str]])


def load_gold(
    path: Path,
    columns: Columns | None = None,
    ledger: Ledger | None = None,
    clips: Iterable[str] | None = None,
) -> Gold:
    """Read gold. Ids are respelled as in ``clips``, and answers are checked against ``ledger``.

    Gold for other clips and questions is kept. Raises ``SetupError``.
    """
    path, columns, notes = Path(path), columns or Columns(), list[str]()
    in_folder = os.path.isdir(path)  # noqa: PTH112 (unlike Path.is_dir, it never raises)
    if in_folder:
        entries = list(folder_entries(path, columns, notes))
    else:
        entries = [(Rank.BASE, entry) for entry in clip_entries(read_entries(path, columns))]
    check = ledger and LedgerCheck(ledger, skip_misfits=columns.off_ledger == "skip")
    real = _real_ids(entries, clips, str(path))
    layers: dict[str, dict[Rank, _Layer]] = {}
    for rank, entry in entries:
        clip = real[entry.text("clip")]
        layer = layers.setdefault(clip, {}).setdefault(rank, _Layer())
        for name, fact in _facts(entry).items():
            first, where = layer.facts.setdefault(name, (fact, entry.where))
            if first != fact and name != "remark":
                raise entry.error(f"clip {shown(clip)} has another `{name}` at {where}. Keep one of them.")
        rows = [Placed(replace(row, clip=clip), where) for row, where in _rows(entry, check, in_folder)]
        layer.rows += check.fit(rows) if check else rows
    merged = {clip: _merged(layers[clip]) for clip in sorted(layers)}
    gold = {clip: one for clip, one in merged.items() if one != ClipGold()}
    if not gold:
        raise SetupError(f"{path} holds no gold. Give rows with a clip, a question and a value, or a chart.")
    return Gold(clips=gold, version=_version(gold), notes=(*notes, *(check.notes() if check else ())))


def _real_ids(entries: list[tuple[Rank, Entry]], clips: Iterable[str] | None, source: str) -> dict[str, str]:
    typed = [entry.text("clip") for _, entry in entries]
    # A spreadsheet drops leading zeros, and the files beside it still have them.
    padded = ClipMatcher(name for name in typed if re.fullmatch(r"0\d+", name))
    real = ClipMatcher(clips or ())
    names = real.rename(typed, source)
    return {
        name: clip
        if clip in real.real or not re.fullmatch(r"[\d.]+", name)
        else padded.find(name, source) or name
        for name, clip in names.items()
    }


def _rows(entry: Entry, check: LedgerCheck | None, in_folder: bool) -> list[Placed]:
    questions = check.ids if check else Matcher(())
    if len(questions.real) == 1 and entry.name("value"):
        entry = entry.with_field("question", next(iter(questions.real)))
    has_other_use = in_folder or has_scene(entry) or entry.name("chart") is not None
    placed: list[Placed] = []
    for answer in answer_entries(entry, questions if has_other_use else None):
        row = read_row(answer, "value")
        # Someone's export may serve as gold, but a call that failed says nothing about the clip.
        if row is not None and row.status in ("observed", *ABSTENTIONS):
            placed.append(Placed(row, answer.where))
    return placed


def _facts(entry: Entry) -> dict[str, object]:
    """What an entry says about its whole clip, by the field of ``ClipGold``."""
    charts = [as_text(entry.data[name]) for name in entry.header.names("chart")]
    others = entry.get("equivalent_charts")
    equivalents = [
        as_text(one) for one in (others if is_list(others) else re.split("[,;|]", as_text(others)))
    ]
    facts: dict[str, object] = {
        "chart": next(filter(None, charts), None),
        "equivalent_charts": tuple(filter(None, equivalents)) or None,
        "fault_share": _fault_share(entry),
        "remark": entry.text("remark") or None,
        "excluded": _exclusion(entry),
        "reviewed": True if entry.text("review_leaf") or entry.text("review_class") else None,
        "scene": read_scene(entry),
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def _fault_share(entry: Entry) -> int | None:
    """``30``, ``30%``, ``0.3``, ``30:70`` and ``[30, 70]`` all give the camera car 30."""
    typed = entry.get("fault_share")
    first = (as_text(typed[0]) if is_list(typed) and typed else as_text(typed)).partition(":")[0]
    share = entry.child("fault share", {"share": first}).number("share")
    if share is not None and not 0 <= share <= 100:
        raise entry.error(f"the fault share {shown(first)} is not a percentage. Give 0 to 100.")
    return None if share is None else round(share * 100 if share < 1 else share)


def _exclusion(entry: Entry) -> str | None:
    """The class that excludes the clip; empty when the entry says that it is included."""
    flag, review_class = entry.text("excluded"), entry.text("review_class")
    included = {"none", *map(value_key, entry.fields.columns.included_classes)}
    if (truth := as_truth(flag)) is not None:
        named = value_key(review_class)
        return (named if named and named not in included else "excluded") if truth else ""
    if not (named := value_key(flag or review_class)):
        return None
    return "" if named in included else named


def _merged(layers: dict[Rank, _Layer]) -> ClipGold:
    gold = ClipGold()
    for rank, layer in sorted(layers.items()):
        facts: dict[str, Any] = {name: fact for name, (fact, _) in layer.facts.items()}
        # The engine's disagreement with a labeler no longer counts once a reviewer has spoken.
        if (rank >= Rank.REVIEWED or facts.get("reviewed")) and (facts or layer.rows):
            facts["reviewed"] = True
            if facts.get("excluded", gold.excluded) == "engine_mismatch":
                facts["excluded"] = ""
        if rows := unique_rows(layer.rows):
            kept = gold.answers if rank == Rank.OVERLAY else ()
            facts["answers"] = tuple({row.item: row for row in (*kept, *rows)}.values())
        gold = replace(gold, **facts)
    return replace(gold, excluded=gold.excluded or None)


def _version(clips: dict[str, ClipGold]) -> str:
    """Blind to order and spelling, which differ with how the files were saved."""
    content = (
        digest(
            clip_key(clip),
            replace(gold, answers=(), remark=""),
            sorted(
                digest(
                    value_key(row.question), row.party, row.status, value_key(row.value or ""), row.evidence
                )
                for row in gold.answers
            ),
        )
        for clip, gold in clips.items()
    )
    return digest(sorted(content))[:12]

"""The files of a gold folder, and which outranks which."""

import os
import re
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path

from ...contracts.errors import SetupError
from ...contracts.gold import Columns
from ...serve.names import listed
from . import workbooks
from .clip_ids import clip_key, is_hidden
from .known import Known
from .shapes import open_table
from .table import Table

_OVERLAY = "gold_review_annotations.json"
_SUFFIXES = {".json", ".jsonl", ".toml", ".csv", ".tsv", *workbooks.SUFFIXES}
_PARTS = ("gold", "gold_reviewed", "stage0_gold")
_LABELS = "cliphive-labels"
_LABELER = re.compile(r"(.+)__([^\W_]+)")


class Rank(IntEnum):
    """A higher rank's word stands."""

    BATCH = 0
    LABELER = 1
    BASE = 2
    REVIEWED = 3
    OVERLAY = 4


def folder_tables(
    folder: Path, columns: Columns, known: Known, notes: list[str]
) -> Iterator[tuple[Rank, Table]]:
    """Each file of a gold folder, or of the data folder that holds ``gold/`` among other things."""
    passed_over: set[str] = set()
    for root, path in gold_files(folder):
        if path.stem.casefold() == "_meta" or is_label_file(path):
            continue
        stem, rank = path.relative_to(root).with_suffix("").as_posix(), _rank(path)
        labeler = _LABELER.fullmatch(stem)
        clip = labeler[1] if labeler and len(labeler[2]) == 1 else stem
        table = open_table(path, "gold", columns, known, None if rank == Rank.OVERLAY else clip)
        named = [entry.text("clip") for entry in table if entry.name("clip")]
        if not named and (path.name.startswith("_") or rank == Rank.BATCH):
            continue
        if labeler and (clip_key(named[0]) != clip_key(stem) if named else clip != stem):
            if labeler[2].casefold() != columns.labeler.casefold():
                passed_over.add(labeler[2])
                continue
            rank = Rank.LABELER
        yield rank, table
    if passed_over:
        notes.append(
            f"Files of labeler {listed(sorted(passed_over))} were not read; see `labeler` in [columns]."
        )


def labels_folder(gold: Path) -> Path:
    """Where labels made in the browser go: inside a gold folder, or beside a gold file."""
    if os.path.isfile(gold):
        return Path(f"{os.path.realpath(gold)}.{_LABELS}")
    return (gold / "gold" if os.path.isdir(gold / "gold") else gold) / _LABELS


def is_label_file(path: Path) -> bool:
    folder, name = os.path.split(path)  # quicker than ``Path.parent``, for gold of many files
    return folder.endswith(_LABELS) and name.endswith(".json")


def label_files(gold: Path) -> list[Path]:
    return [file for _, file in gold_files(gold, skip_others=True) if is_label_file(file)]


def _rank(path: Path) -> Rank:
    if "gold_reviewed" in path.resolve().parent.name:
        return Rank.REVIEWED
    return {_OVERLAY: Rank.OVERLAY, "batch.csv": Rank.BATCH}.get(path.name.casefold(), Rank.BASE)


def _below(folder: Path, root: Path, skip_others: bool = False) -> Iterator[tuple[Path, Path]]:
    has_labels = folder.name.endswith(_LABELS)
    wanted = (entry for entry in os.scandir(folder) if has_labels or not skip_others or entry.is_dir())
    for entry in sorted(wanted, key=lambda entry: entry.name):
        if is_hidden(entry.name):
            continue
        if entry.is_dir(follow_symlinks=entry.name.endswith(_LABELS)):
            yield from _below(folder / entry.name, root, skip_others)
        elif (path := folder / entry.name).suffix.lower() in _SUFFIXES and not entry.is_dir():
            yield (folder if folder.name in _PARTS else root), path


def gold_files(folder: Path, *, skip_others: bool = False) -> Iterator[tuple[Path, Path]]:
    """Each file, with the folder that clip ids are relative to. Gold that is one file has its labels too.

    ``skip_others`` saves time for a caller that wants only the label files.
    """
    try:
        if not folder.is_dir():
            yield from [(folder.parent, folder)] if folder.is_file() else ()
            yield from _below(labels, labels) if (labels := labels_folder(folder)).is_dir() else ()
            return
        parts = [folder / name for name in (*_PARTS, _LABELS) if (folder / name).is_dir()]
        if not {"gold", "gold_reviewed"} & {part.name for part in parts}:
            parts = [folder]
        for root in parts:
            yield from _below(root, root, skip_others)
        if parts != [folder]:
            beside = [folder / "batch.csv", folder / _OVERLAY, folder / "stage0_gold.csv"]
        else:
            beside = [folder.resolve().with_name(_OVERLAY)] if folder.resolve().name == "gold" else []
        yield from ((path.parent, path) for path in beside if path.is_file())
    except OSError as error:
        raise SetupError(f"{folder} cannot be listed ({error.strerror}). Check its permissions.") from error

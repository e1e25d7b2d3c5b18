"""Large gold takes a minute to read and check, so the result is kept for as long as its files are."""

import hashlib
import os
from contextlib import nullcontext
from pathlib import Path

from msgspec.structs import replace

from ...contracts.base import Value
from ...contracts.gold import Columns, Gold, Row
from ...contracts.sharing import Sharing
from ...serve.derived import Derived, stamps
from ...serve.files import read_bytes, reading_once
from .gold import read_gold, with_labels
from .gold_folder import gold_files, is_label_file
from .known import Known

WORTH_KEEPING = 2000
"""Labels and clips."""


class _Packed(Value, frozen=True):
    """Most labels recur in many clips, so each is stored once."""

    gold: Gold
    """Without its labels."""
    labels: list[Row]
    places: list[list[int]]
    """For each clip, where its labels are in that list."""

    @classmethod
    def of(cls, gold: Gold) -> "_Packed":
        labels: dict[Row, int] = {}
        places = [
            [labels.setdefault(replace(row, clip=""), len(labels)) for row in clip.answers]
            for clip in gold.clips.values()
        ]
        bare = replace(gold, clips={name: replace(clip, answers=()) for name, clip in gold.clips.items()})
        return cls(gold=bare, labels=list(labels), places=places)

    def unpacked(self, *, lean: bool) -> Gold:
        clips, share = self.gold.clips, Sharing()
        for (name, clip), places in zip(clips.items(), self.places, strict=True):
            rows = (self.labels[n] if lean else replace(self.labels[n], clip=name) for n in places)
            clips[name] = replace(share(clip) if lean else clip, answers=tuple(rows))
        return self.gold


def kept_gold(path: Path, columns: Columns | None, known: Known) -> Gold:
    """As ``load_gold``. Give it a pipe only under ``reading_once``."""
    columns = columns or Columns()
    return with_labels(kept_base(path, columns, known), path, columns, known)


def base_version(path: Path) -> str:
    """It changes with any file of the user's own, and not with a label made in the browser.

    Of one file, it names the bytes that a reader now gets, which ``reading_once`` may have kept.
    Raises ``SetupError`` if the gold is not there.
    """
    if not os.path.isdir(path):
        return hashlib.sha256(read_bytes(path)).hexdigest()
    return stamps(file for _, file in gold_files(path) if not is_label_file(file))


def kept_base(path: Path, columns: Columns, known: Known, *, lean: bool = False) -> Gold:
    """As ``read_gold``. In large ``lean`` gold, equal labels are one object, whose ``clip`` is empty."""
    files = base_version(path)
    names = sorted(known.clips.real), sorted(known.charts.real), list(dict.fromkeys(known.questions))
    # As text, since the order of its patterns counts.
    kept = Derived("gold", path, _Packed, files, ascii(columns), names, os.fsencode(known.folder or ""))
    del files, names
    if packed := kept.get():
        return packed.unpacked(lean=lean)
    with reading_once(None) if os.path.isdir(path) else nullcontext():  # the stamps are of what is on disk
        gold = read_gold(path, columns, known)
    size = sum(1 + len(clip.answers) for clip in gold.clips.values())
    if size < WORTH_KEEPING or gold.legacy_encoding:  # reading that one comes with a warning
        return gold
    packed = _Packed.of(gold)
    del gold
    kept.put(packed)
    return packed.unpacked(lean=lean)

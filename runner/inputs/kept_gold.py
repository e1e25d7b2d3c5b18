"""Large gold takes a minute to read and check, so the result is kept for as long as its files are."""

import hashlib
import os
from contextlib import nullcontext
from pathlib import Path

from msgspec.structs import replace

from ...contracts.base import Value
from ...contracts.gold import Columns, Gold, Row
from ...serve.derived import Derived, stamp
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

    def unpacked(self) -> Gold:
        clips = self.gold.clips
        for (name, clip), places in zip(clips.items(), self.places, strict=True):
            clips[name] = replace(clip, answers=tuple([replace(self.labels[n], clip=name) for n in places]))
        return self.gold


def kept_gold(path: Path, columns: Columns | None, known: Known) -> Gold:
    """As ``load_gold``. Give it a pipe only under ``reading_once``."""
    return with_labels(kept_base(path, columns or Columns(), known), path, known)


def kept_base(path: Path, columns: Columns, known: Known) -> Gold:
    """As ``read_gold``, so that a label made in the browser does not outdate it."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 (it never raises)
    try:
        files = (
            [
                (os.fsencode(file), stamp(file.stat()))
                for _, file in gold_files(path)
                if not is_label_file(file)
            ]
            if is_folder
            else hashlib.sha256(read_bytes(path)).hexdigest()
        )
    except OSError:  # such as a broken link, which the reader explains
        return read_gold(path, columns, known)
    names = sorted(known.clips.real), sorted(known.charts.real), list(dict.fromkeys(known.questions))
    # As text, since the order of its patterns counts.
    kept = Derived("gold", path, _Packed, files, ascii(columns), names, os.fsencode(known.folder or ""))
    del files, names
    if packed := kept.get():
        return packed.unpacked()
    with reading_once(None) if is_folder else nullcontext():  # the stamps are of what is on disk
        gold = read_gold(path, columns, known)
    size = sum(1 + len(clip.answers) for clip in gold.clips.values())
    if size >= WORTH_KEEPING and not gold.legacy_encoding:  # reading that one comes with a warning
        kept.put(_Packed.of(gold))
    return gold

"""What can be scored: a run folder, a file of answers, a folder of rounds, or a grid of runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...contracts.answers import Answer
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold, Row
from ...contracts.records import AnswerRecord, ClipRecord, Manifest
from ..inputs import align_rows, convert, load_columns, load_gold, load_rows
from ..stored import MANIFEST, StoredClip, StoredRun, read_manifest, read_run


@dataclass
class Source:
    """One set of answers. Those of a file have no ``run``, so no replies, timings or condition."""

    path: Path
    clips: dict[str, StoredClip]
    run: StoredRun | None = None
    rows: Sequence[Row] = ()

    @property
    def manifest(self) -> Manifest | None:
        return self.run.manifest if self.run else None

    def setting(self, name: str) -> str | None:
        """A setting of the experiment that the run was made with."""
        value = self.run.manifest.experiment.get(name) if self.run else None
        return value if isinstance(value, str) else None


def is_run(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def _sub_folders(path: Path) -> list[Path]:
    try:
        return [] if is_run(path) or not path.is_dir() else sorted(path.iterdir())
    except OSError as error:
        raise SetupError(f"{path} cannot be listed ({error.strerror}). Check its permissions.") from error


def round_folders(path: Path) -> list[Path]:
    """``round-1``, ``round-2`` and so on, in order; empty if this is no folder of rounds."""
    found = [sub for sub in _sub_folders(path) if re.fullmatch(r"round-[0-9]+", sub.name) and is_run(sub)]
    found.sort(key=lambda sub: int(sub.name.removeprefix("round-")))
    for number, sub in enumerate(found, 1):
        if sub.name != f"round-{number}":
            raise SetupError(f"{path} has {sub.name} but no round-{number}. Restore that run folder.")
    return found


def grid_folders(path: Path) -> list[Path]:
    """The runs of a grid, any of which may be a folder of rounds; empty if this is no grid."""
    return [] if round_folders(path) else [s for s in _sub_folders(path) if is_run(s) or round_folders(s)]


def first_round(path: Path) -> Path:
    """The only round that covers every clip, and that gold had no part in."""
    return next(iter(round_folders(path)), path)


def read_source(path: Path, columns: Columns | None = None, *, calls: bool = True) -> Source:
    path = first_round(path)
    if path.name == MANIFEST:
        path = path.parent
    if not path.exists():
        raise SetupError(f"{path} does not exist. Give a run folder, or a file of answers.")
    if path.is_dir():
        run = read_run(path, calls=calls)
        return Source(path, run.clips, run)
    return _from_rows(path, load_rows(path, columns))


def _from_rows(path: Path, rows: Sequence[Row]) -> Source:
    clips = {name: StoredClip(name) for name in sorted({row.clip for row in rows})}
    for row in rows:
        latest = clips[row.clip].latest
        answer = Answer(
            question=row.question, party=row.party, status=row.status, value=row.value, evidence=row.evidence
        )
        latest[row.item] = AnswerRecord(clip=row.clip, turn=len(latest), answer=answer)
    failed = {row.clip for row in rows if row.status == "provider_fail"}
    for name, clip in clips.items():
        clip.end = ClipRecord(clip=name, outcome="failed" if name in failed else "finished")
    return Source(path, clips, rows=rows)


def read_with_gold(
    paths: Sequence[Path], gold: Path | None, columns: Columns | None = None, *, calls: bool = True
) -> tuple[list[Source], Gold]:
    """Answers and gold, spelled alike. With no ``gold``, it is the runs' own, read as they read it."""
    sources = [read_source(path, columns, calls=calls) for path in paths]
    labels = _read_gold(gold, sources, columns)
    like = [row for clip in labels.clips.values() for row in clip.answers]
    return [s if s.run else _from_rows(s.path, align_rows(s.rows, like)) for s in sources], labels


def _read_gold(path: Path | None, sources: Sequence[Source], columns: Columns | None) -> Gold:
    if path is None:
        own = {setting for source in sources if (setting := source.setting("gold"))}
        if len(own) != 1:
            problem = "The runs name different gold" if own else f"{sources[0].path} names no gold of its own"
            raise SetupError(f"{problem}. Give the right answers with --gold.")
        path = Path(own.pop())
    manifest = next((source.manifest for source in sources if source.manifest), None)
    if columns is None and manifest and (stored := manifest.experiment.get("columns")):
        columns = load_columns(stored) if isinstance(stored, str) else convert(stored, Columns, MANIFEST)
    runs = [source for source in sources if source.run] or sources[:1]
    clips = sorted({clip for source in runs for clip in source.clips})
    return load_gold(path, columns, manifest.ledger if manifest else None, clips)


def check_ledgers(paths: Sequence[Path]) -> None:
    """Questions may mean something else under another ledger, so their answers are never pooled."""
    versions = {read_manifest(run).ledger.version: run for run in map(first_round, paths) if is_run(run)}
    if len(versions) > 1:
        listed = "; ".join(f"{run} has {version or 'none'}" for version, run in versions.items())
        raise SetupError(
            f"These runs have different ledger versions ({listed}), so their answers cannot be compared. "
            "Score each alone, or run them on one ledger."
        )


def differing_axes(a: Source, b: Source) -> dict[str, tuple[object, object]]:
    """Empty when either is a file, whose condition is not known."""
    if a.manifest is None or b.manifest is None:
        return {}
    first, second = a.manifest.condition, b.manifest.condition
    pairs = {axis: (first.get(axis), second.get(axis)) for axis in sorted(first.keys() | second.keys())}
    return {axis: pair for axis, pair in pairs.items() if pair[0] != pair[1]}


def some(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, for a sentence."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")

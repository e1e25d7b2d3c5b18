"""Tells a run's own files from the user's, which a run never replaces or adds to."""

import hashlib
import re
from pathlib import Path

from ...actors.journal import read_records, record_files
from ...contracts.errors import SetupError
from ...contracts.questions import Ledger
from ...contracts.records import Manifest
from ...serve.files import storage_errors, write_atomically
from .read import MANIFEST, RULEBOOK, is_run, read_manifest

_WRITTEN_AFTER_MANIFEST = ("records/*.jsonl", "logs/server*.log", "logs/shard-*", "logs/canary-*.jsonl")
_RUNNER_LOG = "logs/runner.log"
"""A grid's folder has this one too, and no manifest."""
_LOG_LINE = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ [A-Z]+ ")


def existing_manifest(run: Path) -> Manifest | None:
    """``None`` for a new run. Raises ``SetupError`` if files of the user's have names that it would write."""
    if run.exists() and not run.is_dir():
        raise SetupError(f"{run} is a file. Give --out a folder.")
    # Looked for before the manifest, since another slice may be starting in this folder right now.
    taken = [path for pattern in _WRITTEN_AFTER_MANIFEST for path in run.glob(pattern) if _start_of(path)]
    if is_run(run):
        try:
            return read_manifest(run)
        except SetupError as error:
            if b'"format_version"' in _start_of(run / MANIFEST) or record_files(run):
                raise
            raise _in_the_way(run / MANIFEST) from error
    if (start := _start_of(run / _RUNNER_LOG)) and not _LOG_LINE.match(start):
        taken.append(run / _RUNNER_LOG)
    if taken and not _has_records(run):
        raise _in_the_way(taken[0])
    return None


def check_rulebook(run: Path, old: Manifest | None, rulebook: bytes | None, ledger: Ledger) -> bool:
    """Whether the run's copy has to change. Raises ``SetupError`` if a file of the user's is in its place."""
    path = run / RULEBOOK
    if not (path.exists() or path.is_symlink()):
        return rulebook is not None
    there = _hash_of(path)
    if rulebook is not None and there == hashlib.sha256(rulebook).hexdigest():
        return False
    if old is not None and there == old.rulebook_hash:
        return True
    if old is not None and old.ledger.version == ledger.version:  # the run goes on, and so does the file
        return False
    raise _in_the_way(path)  # even with no rulebook to copy, since scoring would take it for the run's


def update_rulebook(run: Path, old: Manifest | None, rulebook: bytes | None, ledger: Ledger) -> str:
    """Bring the run's copy up to date. Gives its hash if cliphive wrote it. Blocking."""
    path = run / RULEBOOK
    if not check_rulebook(run, old, rulebook, ledger):
        return old.rulebook_hash if old else ""
    if rulebook is None:
        with storage_errors(path):
            path.unlink()
        return ""
    write_atomically(path, rulebook)
    return hashlib.sha256(rulebook).hexdigest()


def _in_the_way(path: Path) -> SetupError:
    return SetupError(
        f"{path} is not known to be cliphive's, and a run keeps a file of its own under that name. "
        "Give --out a new folder, or move the file."
    )


def _has_records(run: Path) -> bool:
    try:
        return any(next(read_records(path), None) for path in record_files(run))
    except SetupError:
        return False


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError:  # what cannot be read is reported where it is needed
        return b""


def _hash_of(path: Path) -> str | None:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return None

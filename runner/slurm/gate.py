"""The file by which a canary job tells its array which runs may go on: a grid's cells, or the only one."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from ...serve.files import read_bytes, write_atomically
from ..batch.runs import Run


def unproven(runs: Sequence[Run]) -> list[Run]:
    """Those with clips left to ask about, and no canary passed."""
    return [run for run in runs if run.todo and not run.canary_passed]


def open_gate(path: Path, runs: Sequence[Run], passed: Sequence[str]) -> None:
    """``passed`` are the labels of those that passed just now. With no file, the array never starts."""
    labels = [*passed, *(run.label for run in runs if run.todo and run.canary_passed)]
    if labels or not unproven(runs):
        write_atomically(path, msgspec.json.encode(labels))


def admitted(path: Path) -> list[str]:
    return msgspec.json.decode(read_bytes(path), type=list[str])

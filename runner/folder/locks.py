"""Each process has a record file of its own, and its lock on that file shows that it is alive."""

import math
import re
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from ...actors.journal import record_files
from ...contracts.errors import SetupError
from ...serve.locks import is_locked, locking

LOCK_PATIENCE = 3.0
"""The shards of a runner that was just killed need a moment to follow it."""


def records_path(run: Path, slice: tuple[int, int], shard: int | None = None) -> Path:
    return run / "records" / f"{slice[0]}-of-{slice[1]}{'' if shard is None else f'.{shard}'}.jsonl"


def share_clips(one: Path, other: Path) -> bool:
    """Whether two record files, by their names, are of slices that overlap."""
    a, b = (re.fullmatch(r"(\d+)-of-([1-9]\d*)(\.\d+)?\.jsonl", path.name) for path in (one, other))
    return bool(a and b and (int(a[1]) - int(b[1])) % math.gcd(int(a[2]), int(b[2])) == 0)


def live_record_files(run: Path) -> list[Path]:
    return [path for path in record_files(run) if is_locked(path)]


@contextmanager
def holding_records(run: Path, slice: tuple[int, int], shard: int | None = None) -> Generator[Path]:
    """Lock a record file, unless a live runner's slice has clips in common with this one. Blocking."""
    path = records_path(run, slice, shard)
    with locking(path, LOCK_PATIENCE) as held:
        rivals = [] if held else [path]
        for other in record_files(run) if held and shard is None else ():
            if other != path and share_clips(path, other):
                with locking(other, LOCK_PATIENCE) as free:
                    rivals += [] if free else [other]
        if rivals:
            raise SetupError(
                f"Another runner is working on {run} (it has locked {rivals[0].name}). Wait for it, or use "
                f"another --out; `cliphive status {run}` shows its progress."
            )
        yield path

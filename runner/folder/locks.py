"""Each process has a record file of its own, and its lock on that file shows that it is alive."""

import itertools
import math
import re
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from ...actors.journal import record_files
from ...contracts.errors import SetupError, StorageError
from ...serve.locks import is_locked, locking

LOCK_PATIENCE = 3.0
"""The shards of a runner that was just killed need a moment to follow it."""
WORKER, SHARER = "worker-", "sharer-"
"""How the names of a service's record files begin, but for its first."""


def records_path(run: Path, slice: tuple[int, int], shard: int | None = None) -> Path:
    return run / "records" / f"{slice[0]}-of-{slice[1]}{'' if shard is None else f'.{shard}'}.jsonl"


def share_clips(one: Path, other: Path) -> bool:
    """Whether two record files, by their names, are of slices that overlap. A service may get any clip."""
    names = ("0-of-1.jsonl" if path.name.startswith((WORKER, SHARER)) else path.name for path in (one, other))
    a, b = (re.fullmatch(r"(\d+)-of-([1-9]\d*)(\.\d+)?\.jsonl", name) for name in names)
    return bool(a and b and (int(a[1]) - int(b[1])) % math.gcd(int(a[2]), int(b[2])) == 0)


def live_record_files(run: Path) -> list[Path]:
    return [path for path in record_files(run) if is_locked(path)]


@contextmanager
def in_turn(lock: Path) -> Generator[None]:
    """Hold a lock that every runner needs for a moment. Blocking."""
    with locking(lock, 60.0) as held:
        if not held:
            raise StorageError(f"Another runner will not let go of {lock}. End it, then run again.")
        yield


@contextmanager
def holding_free_records(run: Path, is_sharer: bool) -> Generator[Path]:
    """Lock the first of a service's record files that nobody holds, so that few are made. Blocking."""
    for number in itertools.count():
        path = run / "records" / f"{SHARER if is_sharer else WORKER}{number}.jsonl"
        path = path if is_sharer or number else records_path(run, (0, 1))
        with locking(path, 0.0) as held:
            if held:
                yield path
                return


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

"""The user's cache folder, which processes share without locks. All of this is blocking."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "cliphive"


def evict(folder: Path, name: str, max_bytes: int, keep_since: float = math.inf) -> int:
    """Remove the oldest files down to ``max_bytes``, and return how many bytes are left.

    Only files that match the pattern ``name`` count, and their drafts, which a killed writer leaves.
    Those modified after ``keep_since`` stay.
    """
    ours, files = re.compile(rf"{name}|\.{name}\.[0-9a-f]{{8}}"), list[tuple[float, int, Path]]()
    for path in folder.iterdir():
        if ours.fullmatch(path.name):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime, status.st_size, path))
    total = sum(size for _, size, _ in files)
    for modified, size, path in sorted(files):
        if total <= max_bytes or modified >= keep_since:
            break
        path.unlink(missing_ok=True)
        total -= size
    return total

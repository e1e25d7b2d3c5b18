"""A clip's bytes are named by their hash. This makes sure that the file still has them when it is read."""

import hashlib
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from ...contracts.errors import UnreadableClip


def file_hash(path: Path) -> str:
    """The SHA-256 of a file, computed again only if the file has been written since. Raises ``OSError``."""
    status = path.stat()
    return _hash(str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _hash(path: str, *version: int) -> str:
    """By text, since a ``Path`` would keep the name of each deleted upload interned."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def unchanged(path: Path, sha256: str) -> Generator[None]:
    """Raises ``UnreadableClip`` unless the file has this hash both before and after the block."""

    def check() -> None:
        with suppress(OSError):  # whoever opens it says why it cannot be read
            if file_hash(path) != sha256:
                raise UnreadableClip(f"{path} changed after it was measured; run again once it is complete.")

    check()
    yield
    check()

"""Private files for clips given as bytes, which are gone however the process ends."""

import secrets
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..contracts.errors import StorageError

_THREADS = Path("/proc/self/task")
"""Under each thread here, Linux gives every open file a path, even a file that is in no folder."""


class Spool:
    """Its files are in no folder, so the system frees them when we end. Blocking.

    Where that cannot be, or another program must open them by name, they share a watched folder.
    """

    def __init__(self, *, named: bool) -> None:
        self._must_be_named = named
        self._lock = threading.Lock()
        self._watch = ExitStack()
        self._folder = Path()
        self._files = 0

    @contextmanager
    def holding(self, content: bytes | bytearray | memoryview) -> Generator[Path]:
        """A path to the content. Raises ``StorageError``."""
        with ExitStack() as stack:
            is_named = self._must_be_named or not (_THREADS / str(threading.get_native_id())).is_dir()
            try:
                path = stack.enter_context(self._named_file() if is_named else _unnamed_file())
                path.write_bytes(content)
            except OSError as error:
                raise StorageError(
                    f"A clip given as bytes needs a temporary file, which cannot be written ({error}). "
                    "Free some space or set TMPDIR; if too many files are open, raise `ulimit -n`."
                ) from error
            yield path

    @contextmanager
    def _named_file(self) -> Generator[Path]:
        with self._lock:
            if not self._files:
                self._folder = self._watch.enter_context(_watched_folder())
            self._files += 1
        path = self._folder / secrets.token_hex(8)
        try:
            yield path
        finally:
            with self._lock:
                self._files -= 1
                if not self._files:
                    self._watch.close()
            path.unlink(missing_ok=True)


@contextmanager
def _unnamed_file() -> Generator[Path]:
    """The next file gets this one's number, and an abandoned decoder must not take it for this clip.

    So the path goes through an idle thread of its own, and ends with that thread.
    """
    done = threading.Event()
    thread = threading.Thread(target=done.wait, name="cliphive-clip", daemon=True)
    with tempfile.TemporaryFile() as file:
        thread.start()
        try:
            yield _THREADS.resolve() / f"{thread.native_id}/fd/{file.fileno()}"
        finally:
            done.set()
            thread.join()


@contextmanager
def _watched_folder() -> Generator[Path]:
    """A shell waits on a pipe from us, which closes if we die, and then removes the folder."""
    folder = tempfile.mkdtemp(prefix="cliphive-clip-")
    command = ["/bin/sh", "-c", 'trap "" HUP INT TERM; read -r _; command -p rm -rf -- "$0"', folder]
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        shell = subprocess.Popen(command, stdin=subprocess.PIPE, env={}, start_new_session=True)
        stack.callback(stack.enter_context(shell).kill)
        yield Path(folder)

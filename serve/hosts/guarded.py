"""A child command whose whole process tree ends when we say, when it exits, or when we die."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

import anyio
import anyio.lowlevel

from ...contracts.errors import NotEnded, SetupError
from ..blocking import clean_up, make_or_discard, run_blocking
from ..echoes import spellings
from ..secrets import SHORTEST, in_environment, in_fields
from ..waits import time_limit
from . import guardian

GRACE = 3.0
"""Seconds between SIGTERM and SIGKILL."""

_CONFIRM = 4.0
"""Seconds that the guardian has after the grace period, and that we then have without it."""
_POLL = 0.05
_NO_SESSION = -1
_TAIL = 1 << 18
G = TypeVar("G", bound="Guarded")


class Handover(NamedTuple):
    """What a guardian needs, so that its command can pass to another runner."""

    address: Path
    """Of the socket on which it listens."""
    lease: Sequence[Path]
    """The files to delete if the command ends with no runner there."""


class Guarded:
    """One run of one command, under a guardian. It starts at once; always ``await stop()`` afterwards.

    Output and errors are appended to ``log``, or else kept in a bounded nameless file, without
    ``secrets`` or those of its environment. Raises ``SetupError`` if it cannot start.
    A missing program shows as exit status 127. ``cleanup`` is a command that ends what no signal
    reaches, such as a container. The guardian may run it more than once.
    The constructor blocks while it opens files; ``start_guarded`` keeps that off the event loop.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        secrets: Iterable[str] = (),
        grace: float = GRACE,
        cleanup: Sequence[str] = (),
        handover: Handover | None = None,
    ) -> None:
        env = os.environ if env is None else env
        hidden = {*secrets, *in_fields(env), *in_environment()}
        self._set_up(Path(command[0]).name, grace, f"CLIPHIVE_TREE_{os.urandom(8).hex()}")
        try:
            with ExitStack() as files, ExitStack() as theirs_only:
                self._open_log(log, files)
                self._notes = files.enter_context(_nameless_file()).fileno()
                listener = handover and theirs_only.enter_context(_listening(handover.address)).fileno()
                guardian.write_notes(
                    self._notes,
                    command=list(command),
                    secrets=[
                        each for secret in hidden if len(secret) >= SHORTEST for each in spellings(secret)
                    ],
                    grace=grace,
                    mark=self.mark,
                    cleanup=list(cleanup),
                    limit=self._log_limit,
                    listener=listener,
                    address=handover and str(handover.address),
                    lease=list(map(str, handover.lease)) if handover else [],
                )
                self._socket, theirs = socket.socketpair()
                files.enter_context(self._socket).setblocking(False)
                with theirs:
                    self._guardian = subprocess.Popen(
                        [sys.executable, "-I", "-S", guardian.__file__, str(self._notes), str(os.getpid())],
                        stdin=theirs.fileno(),
                        stdout=self._log,
                        stderr=self._log,
                        env=env,
                        pass_fds=[self._notes, *([] if listener is None else [listener])],
                        start_new_session=True,
                    )
                self._files = files.pop_all()
        except OSError as error:
            raise SetupError(
                f"{self._name} cannot be started ({error}); check free space and permissions."
            ) from error

    def _set_up(self, name: str, grace: float, mark: str) -> None:
        self.mark = mark
        self._name, self._grace = name, grace
        self._answer = b""
        self._silent = self._stopped = False
        self._last_output = ""
        self._reading = threading.Lock()

    def _open_log(self, log: Path | None, files: ExitStack) -> None:
        if log is None:
            self._log = files.enter_context(_nameless_file())
            fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        else:
            log.parent.mkdir(parents=True, exist_ok=True)
            self._log = files.enter_context(log.open("a+b"))
        self._log_start = os.fstat(self._log.fileno()).st_size
        self._log_limit = None if log else 4 * _TAIL

    def identity(self) -> guardian.Roster:
        """The guardian's id and start time; empty if it has ended. Blocking."""
        row = guardian.process_table().get(self._guardian.pid)
        return {self._guardian.pid: row.started} if row else {}

    async def leave(self, seconds: float) -> bool:
        """Let the command run on without us for that long. If this gives False, ``stop`` is due."""
        self._tell(guardian.LEAVE + f"{seconds}\n".encode())
        async with time_limit(_CONFIRM):
            await _until(self._guardian_is_done)
        if not self._silent or self._answer or not await run_blocking(self.identity):
            return False
        self._stopped = True
        self._socket.close()
        self._disown()
        await clean_up(lambda: self._read_log(close=True))
        return True

    def _disown(self) -> None:
        collect_later(self._guardian)

    async def wait(self) -> int:
        """Wait for the command to end and return its exit status, negative for a signal."""
        await _until(self._guardian_is_done)
        return int(self._answer) if self._answer.strip(b"-\n").isdigit() else -signal.SIGKILL

    def output(self) -> str:
        """The last 256 KiB that this run of the command wrote. Blocking, until ``stop``."""
        if not self._stopped:
            self._read_log()
        return self._last_output

    async def read_output(self) -> str:
        """The same, or what was last read if the log's disk hangs."""
        if not self._stopped:
            await clean_up(self._read_log)
        return self._last_output

    def _read_log(self, *, close: bool = False) -> None:
        if not self._reading.acquire(timeout=_CONFIRM):
            return
        with ExitStack() as after, suppress(OSError, ValueError):
            after.callback(self._reading.release)
            if close:
                after.push(self._files)
            start = max(self._log_start, os.fstat(self._log.fileno()).st_size - _TAIL)
            self._last_output = os.pread(self._log.fileno(), _TAIL, start).decode(errors="replace")

    def hurry(self) -> None:
        """End the tree now, with no grace period. ``stop`` still has to confirm it."""
        self._tell(guardian.HURRY)

    async def stop(self) -> None:
        """End the tree and confirm that. Cancellation waits for it. Raises ``NotEnded``."""
        with anyio.CancelScope(shield=True):
            self._tell(guardian.STOP)
            async with time_limit(self._grace + _CONFIRM):
                await _until(self._guardian_is_done)
            if left := {} if self._stopped else await self._sweep():
                pids = " ".join(map(str, sorted(left)))
                raise NotEnded(
                    f"Processes of {self._name} are still running after SIGKILL; end them with "
                    f"`kill -9 {pids}`."
                )
            if not self._stopped:
                self._stopped = self._silent = True
                self._socket.close()
                await clean_up(lambda: self._read_log(close=True))
            await self._collect()

    async def _collect(self) -> None:
        """Only at the end: until then no other process can get the guardian's id, which names the session."""
        self._guardian.kill()
        async with time_limit(_CONFIRM):
            await _until(lambda: self._guardian.poll() is not None)

    def discard(self) -> None:
        """End a command that nobody will ``stop``. Blocking."""
        self.hurry()
        with self._files, suppress(subprocess.TimeoutExpired):
            self._guardian.wait(_CONFIRM)

    async def _sweep(self) -> guardian.Roster:
        """Do the work of a guardian that is dead or stuck, and return the survivors."""
        if self._answer:
            return {}
        noted: guardian.Roster = {}
        await clean_up(lambda: noted.update(guardian.noted_tree(self._notes)))
        return await self._kill(self._guardian.pid, dict(noted))

    async def _kill(self, session: int, left: guardian.Roster) -> guardian.Roster:
        async with time_limit(_CONFIRM):
            while not self._stopped and (
                left := await run_blocking(guardian.find_leftovers, session, left, self.mark)
            ):
                guardian.signal_all(left, signal.SIGKILL)
                await anyio.sleep(_POLL)
            return {}
        return left

    def _tell(self, message: bytes) -> None:
        with suppress(OSError):
            self._socket.send(message, getattr(socket, "MSG_NOSIGNAL", 0))

    def _guardian_is_done(self) -> bool:
        if not self._silent:
            try:
                self._answer = self._socket.recv(64)
            except BlockingIOError:
                return False
            except OSError:  # it died with our messages unread
                pass
            self._silent = True
        return True


class Adopted(Guarded):
    """A command that an earlier runner left warm. Its guardian is no child of ours. Blocking.

    Raises ``ProcessLookupError`` if nothing is left of it. Otherwise ``stop`` or ``leave`` is due.
    """

    def __init__(self, address: Path, identity: guardian.Roster, mark: str, log: Path | None) -> None:
        self._set_up("the warm server", GRACE, mark)
        self._identity, self.is_running = identity, False
        self._tree = guardian.find_leftovers(_NO_SESSION, identity, mark)
        if not self._tree:
            raise ProcessLookupError
        with ExitStack() as files:
            self._socket = files.enter_context(socket.socket(socket.AF_UNIX))
            self._socket.settimeout(_CONFIRM)
            try:
                self._open_log(log, files)
            except OSError:
                self._open_log(None, files)
            with suppress(OSError):
                if address.lstat().st_uid == os.getuid():
                    self._socket.connect(str(address))
                    hello = json.dumps([os.getpid(), self._log_limit]).encode()
                    socket.send_fds(self._socket, [hello], [self._log.fileno()])
                    self.is_running = bool(self._socket.recv(1))
            self._silent = not self.is_running  # so that ``stop`` does not wait for it
            self._socket.setblocking(False)
            self._files = files.pop_all()

    def identity(self) -> guardian.Roster:
        return self._identity if guardian.find_tree(_NO_SESSION, self._identity) else {}

    def discard(self) -> None:
        with self._files:
            self.hurry()

    def _disown(self) -> None:
        pass

    async def _collect(self) -> None:
        pass

    async def _sweep(self) -> guardian.Roster:
        """The guardian is one of the tree here. Its session's id may be a stranger's once it is dead."""
        return await self._kill(_NO_SESSION, self._tree)


def collect_later(child: subprocess.Popen[bytes]) -> None:
    """Let a child outlive us, and leave no zombie if it does not."""
    threading.Thread(target=child.wait, name="cliphive-collector", daemon=True).start()


def _listening(address: Path) -> socket.socket:
    with ExitStack() as failing:
        listener = failing.enter_context(socket.socket(socket.AF_UNIX))
        address.unlink(missing_ok=True)  # a killed guardian's
        listener.bind(str(address))
        address.chmod(0o600)
        listener.listen()
        failing.pop_all()
    return listener


async def start_guarded(make: Callable[[], G]) -> G:
    """Call ``make`` in a thread. If this is cancelled, the command ends as soon as it has begun."""
    return await make_or_discard(make, lambda made: made.discard())


def _nameless_file() -> IO[bytes]:
    """In memory where it can be, since ending a container takes a command, which must not need a disk."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("cliphive"), "r+b")
    return tempfile.TemporaryFile()


def describe_exit(status: int) -> str:
    """How a command ended, to follow its name in a sentence."""
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


async def _until(condition: Callable[[], bool]) -> None:
    """Poll, which lets any number of tasks wait at once on either event loop, with no task of our own."""
    pause = 0.002
    await anyio.lowlevel.checkpoint()
    while not condition():
        await anyio.sleep(pause)
        pause = min(pause * 2, _POLL)

"""Leases: a note on disk for each thing that could outlive the process that started it.

A lease is written before its pod or job is created, and removed once that is confirmed ended. Its
owner holds a file lock on it, which the kernel drops however the owner dies, so no process id is
ever trusted. Locks may not reach across machines that share a home folder, so an owner also
touches its lease now and then, and another machine's lease is abandoned only once that has stopped.

A server that is kept warm has a lease with no owner, which says until when. The next run claims it.

The folder may be on a network disk that hangs, so all here is blocking unless it is ``async``.
"""

import errno
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

import anyio
import msgspec
import platformdirs

from ...contracts.base import Value
from ...contracts.errors import SetupError, StorageError
from ...contracts.hosts import Learned
from ..blocking import GRACE, make_or_discard, run_blocking
from ..environment import sources
from ..files import replacing
from ..locks import holder_file, is_locked, locking
from .guarded import collect_later

STALE_SECONDS = 900.0
_LOCK_SECONDS = 30.0
_ENDING_SECONDS = 60.0
"""How long after its warm time a pod may still be on its way out."""

# A shell costs nothing while it waits. It hears each version of the lease, so that ending needs no disk.
# Its input ends when the owner dies, and only then is Python started.
_WATCH = 'trap "" HUP INT TERM; while read -r line; do export CLIPHIVE_LEASE="$line"; done; exec "$@"'


class Warmth(Value, frozen=True):
    """What the next run needs, to tell whether a server is the one that it would start, and to use it."""

    what: str
    """The model or the command, for messages."""
    settings: dict[str, str]
    """A hash of each thing that it was started with."""
    files: dict[str, str] = {}
    """The stamps that its scripts and weights had then."""
    since: float = 0.0
    until: float = 0.0
    """Both in seconds since 1970. This one is 0 while a run has the server."""
    payer: str | None = None
    """The run folder in which the rent is counted until then."""
    api_key: str | None = None
    learned: Learned = msgspec.field(default_factory=Learned)


class _Lease(Value, frozen=True, tag_field="kind"):
    name: str = msgspec.field(default_factory=lambda: f"cliphive-{secrets.token_hex(8)}")
    """Also the name of the pod or the jobs, by which they are found when a reply is lost."""
    machine: str = msgspec.field(default_factory=socket.gethostname)
    hardware: str = ""
    """A Mac's own id, since its name changes with its network."""
    run: str | None = None
    detached: bool = False
    warmth: Warmth | None = None

    @property
    def warm_until(self) -> float:
        return self.warmth.until if self.warmth else 0.0

    @property
    def warm_seconds(self) -> float:
        """How much longer it waits for the next run."""
        return max(self.warm_until - time.time(), 0.0)

    @property
    def warm_usd(self) -> float:
        """The rent for the rest of that time."""
        return 0.0

    def _origin(self) -> str:
        return f" of the run {self.run}" if self.run else ""


class PodLease(_Lease, frozen=True, tag="pod"):
    api_url: str
    account: str
    """A hash of the key, which tells a pod that is gone from one that this key cannot see."""
    pod_id: str | None = None
    usd_per_hour: float = 0.0
    seconds: float = 0.0
    """The longest that it may run."""
    ends_at: float = 0.0
    """When the timer inside it fires, in seconds since 1970."""
    hidden_until: float = 0.0
    """Until then the pod may exist without being listed."""
    may_exist: bool = True
    """False while every create is known to have had no effect."""
    timer_moves: int = 0
    """How often its timer has been set, so that the pod can ignore a request that comes late."""

    @property
    def warm_usd(self) -> float:
        return self.usd_per_hour * self.warm_seconds / 3600

    def __str__(self) -> str:
        return f"pod {self.pod_id or self.name}{self._origin()} (${self.usd_per_hour:.2f} an hour)"


class JobLease(_Lease, frozen=True, tag="job"):
    cluster: str
    jobs: tuple[str, ...] = ()
    submitting: bool = False
    """An ``sbatch`` may still be on its way."""

    def __str__(self) -> str:
        return f"Slurm job {' and '.join(self.jobs) or self.name}{self._origin()}"


class ServerLease(_Lease, frozen=True, tag="server"):
    """A server on this machine that may be kept warm. Its guardian ends it, so it is never abandoned."""

    port: int
    gpus: tuple[str, ...] | None = None
    """Those that it can see; ``None`` for all."""
    label: str = ""
    cleanup: tuple[str, ...] = ()
    """The command that ends the containers with that label."""
    guardian: dict[int, str] = {}
    mark: str = ""

    @property
    def address(self) -> Path:
        """Of its guardian's socket, whose path may have only about 100 characters."""
        return Path("/tmp", f"{self.name}.sock")

    def __str__(self) -> str:
        return f"server{f' ({self.warmth.what})' if self.warmth else ''} on port {self.port}{self._origin()}"


Lease = PodLease | JobLease | ServerLease
L = TypeVar("L", PodLease, JobLease, ServerLease)


def folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or platformdirs.user_state_dir(), "cliphive", "leases")


def path_of(name: str) -> Path:
    return folder() / f"{name}.json"


def _lock_of(name: str) -> Path:
    return folder() / f"{name}.lock"


def read(name: str) -> Lease | None:
    """The lease of that name, or ``None`` if it is gone or is no lease."""
    try:
        lease: Lease = msgspec.json.decode(path_of(name).read_bytes(), type=Lease)
    except (OSError, msgspec.MsgspecError, UnicodeError):
        return None
    return lease if lease.name == name else None


def watched() -> Lease:
    """For the program that a watcher runs: the lease, as its owner last told it."""
    return msgspec.json.decode(os.environ["CLIPHIVE_LEASE"], type=Lease)


def _names() -> list[str]:
    return sorted(path.stem for path in folder().glob("*.json"))


def current() -> list[Lease]:
    """Every lease on disk, whether or not its owner lives."""
    return [lease for name in _names() if (lease := read(name))]


def damaged() -> list[Path]:
    """Files among the leases that cannot be read as one."""
    return [path_of(name) for name in _names() if read(name) is None and path_of(name).exists()]


def abandoned() -> list[PodLease | JobLease]:
    """The leases whose owner is dead and left them neither detached nor warm. ``str`` describes each."""
    return [
        lease
        for lease in current()
        if not isinstance(lease, ServerLease)
        and not (lease.detached or time.time() < lease.warm_until + _ENDING_SECONDS or _has_owner(lease))
    ]


def keeping_warm() -> list[PodLease | ServerLease]:
    """This machine's leases of servers that are warm, or were, or will be once their run ends."""
    kept = (lease for lease in current() if not isinstance(lease, JobLease) and lease.warmth)
    return [lease for lease in kept if _is_from_here(lease)]


def in_use(lease: Lease) -> bool:
    return _has_owner(lease) and read(lease.name) is not None


def wait_until_expired(lease: Lease) -> bool:
    """For a watcher: wait until the warm time is over. False if someone else has seen to the lease."""
    while (stored := read(lease.name)) and stored.warm_until == lease.warm_until and stored.warm_seconds:
        time.sleep(0.25)
    with exclusively():
        return bool((stored := read(lease.name)) and not stored.warm_seconds and not _has_owner(stored))


def _hardware() -> str:
    if sys.platform != "darwin":
        return ""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["ioreg", "-rd1", "-c", "IOPlatformExpertDevice"]
        env = os.environ | {"PATH": os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])}
        listing = subprocess.run(command, env=env, capture_output=True, timeout=5).stdout
        if match := re.search(rb'"IOPlatformUUID" = "([\w-]+)"', listing):
            return match[1].decode()
    return ""


def _is_from_here(lease: Lease) -> bool:
    return lease.machine == socket.gethostname() or (bool(lease.hardware) and lease.hardware == _hardware())


def _has_owner(lease: Lease) -> bool:
    try:
        fresh = time.time() - path_of(lease.name).stat().st_mtime < STALE_SECONDS
        if fresh and not _is_from_here(lease):
            return True
        _lock_of(lease.name).open("rb").close()
    except FileNotFoundError:
        return not path_of(lease.name).exists()  # released a moment ago
    except OSError:  # there is no telling
        return True
    return is_locked(_lock_of(lease.name)) or not path_of(lease.name).exists()


def files_of(lease: Lease) -> list[Path]:
    socket_file = [lease.address] if isinstance(lease, ServerLease) else []
    return [path_of(lease.name), lock := _lock_of(lease.name), holder_file(lock), *socket_file]


def remove(lease: Lease) -> None:
    """Forget a lease. Only once what it stands for is confirmed ended."""
    for path in files_of(lease):
        path.unlink(missing_ok=True)


@contextmanager
def _writing() -> Generator[None]:
    try:
        folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        yield
    except (OSError, StorageError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        raise SetupError(
            f"A lease cannot be written in {folder()} ({getattr(cause, 'strerror', cause)}). "
            "Set XDG_STATE_HOME to a writable folder."
        ) from error


@contextmanager
def _holding(lock: Path) -> Generator[None]:
    with _writing(), locking(lock, _LOCK_SECONDS) as held:
        if not held:
            raise SetupError(
                f"Another cliphive has held {lock} for {_LOCK_SECONDS:g} s. Continue or end it if it is "
                "paused, and try again."
            )
        yield


def exclusively() -> AbstractContextManager[None]:
    """Keep other launches from reading and adding to the leases meanwhile."""
    return _holding(folder() / "launch.lock")


async def hold(lease: L, *, ender: str | None) -> "Holder[L]":
    """If this is cancelled, no lease or watcher is left."""
    return await make_or_discard(lambda: Holder(lease, ender=ender), Holder[L].release)


async def claim(lease: L, *, ender: str | None, while_warm: bool) -> "Holder[L] | None":
    """Own a lease that was left warm, unless it has changed or has an owner. It is then warm no more."""

    def take() -> Holder[L] | None:
        with exclusively():
            if read(lease.name) != lease or _has_owner(lease) or (while_warm and not lease.warm_seconds):
                return None
            warmth = lease.warmth and msgspec.structs.replace(lease.warmth, until=0.0)
            return Holder(msgspec.structs.replace(lease, warmth=warmth), ender=ender, is_new=False)

    return await make_or_discard(take, lambda holder: holder and holder.leave_warm(lease.warmth))


class Holder(Generic[L]):
    """Owns a lease, and keeps a watcher that runs ``python -m ENDER NAME`` if this process dies.

    A Mac is kept from idle sleep meanwhile, since a pod takes that for its runner's end.
    """

    def __init__(self, lease: L, *, ender: str | None, is_new: bool = True) -> None:
        self.lease: L = lease
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._lock = ExitStack()
        self._disk = threading.Lock()
        """Held by the one thread that is writing, or is stuck at it."""
        self._released = False
        try:
            self._lock.enter_context(_holding(_lock_of(lease.name)))
            if ender is not None:
                end = [sys.executable, "-P", "-m", ender, lease.name]
                with _writing():
                    self._start("/bin/sh", "-c", _WATCH, "watcher", *end)
            self.update(hardware=_hardware() if _is_from_here(lease) else "")
            if sys.platform == "darwin" and self._helpers:
                with suppress(OSError):
                    self._start("caffeinate", "-i", "-w", str(self._helpers[0].pid))
        except BaseException:
            (self.release if is_new else self.leave)()
            raise

    def _start(self, *command: str) -> None:
        helper = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=sources().merged(),
            start_new_session=True,
        )
        self._helpers.append(helper)

    def change(self, **changes: object) -> None:
        """Change the lease in memory only. It does not block."""
        self.lease = msgspec.structs.replace(self.lease, **changes)

    def update(self, **changes: object) -> None:
        """Change the lease; it is on disk, whole, when this returns."""
        self.change(**changes)
        self.save()

    def save(self) -> None:
        for watcher in self._helpers[:1]:
            with suppress(OSError, ValueError):  # it has been killed
                assert watcher.stdin is not None
                watcher.stdin.write(json.dumps(msgspec.to_builtins(self.lease)).encode() + b"\n")
        path = path_of(self.lease.name)
        with _writing():
            if not self._disk.acquire(timeout=_LOCK_SECONDS):
                raise OSError(errno.ETIMEDOUT, "its disk hangs")
            try:
                with replacing(path, sync=True, mode=0o600) as draft:  # a warm server's key is in it
                    draft.write(msgspec.json.encode(self.lease))
            finally:
                self._disk.release()
            if self._released:  # while this write was stuck
                remove(self.lease)

    async def note(self, **changes: object) -> None:
        """Change the lease, and save it if the disk allows. The name that is on disk finds what it is for."""
        self.change(**changes)
        await _briefly(self.save)

    async def beat(self) -> None:
        """Show other machines that the owner lives."""

        def touch() -> None:
            if self._disk.acquire(blocking=False):
                with suppress(OSError):
                    os.utime(path_of(self.lease.name))
                self._disk.release()

        await _briefly(touch)

    def release(self) -> None:
        """What it stood for has ended."""
        self._released = True
        self._end_helpers()
        with suppress(OSError):  # a lease left behind costs one needless look by `cliphive reap`
            remove(self.lease)
        self.leave()

    def leave(self) -> None:
        """Stop owning and watching the lease, and leave it on disk."""
        self._end_helpers()
        with suppress(SetupError):
            self._lock.close()

    def leave_warm(self, warmth: Warmth | None) -> None:
        """Stop owning the lease. Its watcher stays, to end what it stands for when the warm time is over."""
        if warmth != self.lease.warmth:
            self.update(warmth=warmth)
        watchers, self._helpers = self._helpers[:1], self._helpers[1:]
        self.leave()
        for watcher in watchers:
            assert watcher.stdin is not None
            watcher.stdin.close()
            collect_later(watcher)

    def _end_helpers(self) -> None:
        while self._helpers:
            with self._helpers.pop() as helper:
                helper.kill()


async def _briefly(write: Callable[[], None]) -> None:
    with suppress(SetupError), anyio.move_on_after(GRACE):
        await run_blocking(write)

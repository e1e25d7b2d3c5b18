"""Leases: a note on disk for each thing that could outlive the process that started it.

A lease is written before its pod or job is created, and removed once that is confirmed ended. Its
owner holds a file lock on it, which the kernel drops however the owner dies, so no process id is
ever trusted. Locks may not reach across machines that share a home folder, so an owner also
touches its lease now and then, and another machine's lease is abandoned only once that has stopped.
"""

import fcntl
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import msgspec
import platformdirs

from ...contracts.base import Value
from ...contracts.errors import SetupError
from ..environment import sources

STALE_SECONDS = 900.0

# A shell costs nothing while it waits. Its input ends when the owner dies, and only then is Python started.
_WATCH = 'trap "" HUP INT TERM; read -r _ || exec "$@"'


class _Lease(Value, frozen=True, tag_field="kind"):
    name: str = msgspec.field(default_factory=lambda: f"cliphive-{secrets.token_hex(8)}")
    """Also the name of the pod or the jobs, by which they are found when a reply is lost."""
    machine: str = msgspec.field(default_factory=socket.gethostname)
    hardware: str = ""
    """A Mac's own id, since its name changes with its network."""
    run: str | None = None
    detached: bool = False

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

    def __str__(self) -> str:
        return f"pod {self.pod_id or self.name}{self._origin()} (${self.usd_per_hour:.2f} an hour)"


class JobLease(_Lease, frozen=True, tag="job"):
    cluster: str
    jobs: tuple[str, ...] = ()
    submitting: bool = False
    """An ``sbatch`` may still be on its way."""

    def __str__(self) -> str:
        return f"Slurm job {' and '.join(self.jobs) or self.name}{self._origin()}"


Lease = PodLease | JobLease
L = TypeVar("L", PodLease, JobLease)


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


def _names() -> list[str]:
    return sorted(path.stem for path in folder().glob("*.json"))


def current() -> list[Lease]:
    """Every lease on disk, whether or not its owner lives."""
    return [lease for name in _names() if (lease := read(name))]


def damaged() -> list[Path]:
    """Files among the leases that cannot be read as one."""
    return [path_of(name) for name in _names() if read(name) is None and path_of(name).exists()]


def abandoned() -> list[Lease]:
    """The leases whose owner is dead and did not detach them. ``str`` of each describes it."""
    return [lease for lease in current() if not lease.detached and not _has_owner(lease)]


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
        with _lock_of(lease.name).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return not path_of(lease.name).exists()  # released a moment ago
    except OSError:  # locked, or there is no telling
        return True
    return False


def remove(lease: Lease) -> None:
    """Forget a lease. Only for one whose pod or jobs are confirmed ended."""
    path_of(lease.name).unlink(missing_ok=True)
    _lock_of(lease.name).unlink(missing_ok=True)


@contextmanager
def _writing() -> Generator[None]:
    try:
        folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        yield
    except OSError as error:
        raise SetupError(
            f"A lease cannot be written in {folder()} ({error.strerror}). "
            "Set XDG_STATE_HOME to a writable folder on a file system with locks."
        ) from error


@contextmanager
def exclusively() -> Generator[None]:
    """Keep other launches from reading and adding to the leases meanwhile. Never await inside."""
    with _writing(), (folder() / "launch.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Holder(Generic[L]):
    """Owns a lease, and keeps a watcher that runs ``python -m ENDER NAME`` if this process dies.

    A Mac is kept from idle sleep meanwhile, since a pod takes that for its runner's end.
    """

    def __init__(self, lease: L, *, ender: str) -> None:
        self.lease: L = lease
        self._helpers: list[subprocess.Popen[bytes]] = []
        with _writing():
            self._lock: BinaryIO = _lock_of(lease.name).open("ab")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX)
                self.update(hardware=_hardware() if _is_from_here(lease) else "")
                end = [sys.executable, "-P", "-m", ender, lease.name]
                watcher = self._start("/bin/sh", "-c", _WATCH, "watcher", *end)
                if sys.platform == "darwin":
                    with suppress(OSError):
                        self._start("caffeinate", "-i", "-w", str(watcher))
            except BaseException:
                self.release()
                raise

    def _start(self, *command: str) -> int:
        helper = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=sources().merged(),
            start_new_session=True,
        )
        self._helpers.append(helper)
        return helper.pid

    def update(self, **changes: object) -> None:
        """Change the lease; it is on disk, whole, when this returns."""
        self.lease = msgspec.structs.replace(self.lease, **changes)
        path = path_of(self.lease.name)
        with _writing():
            with path.with_suffix(".new").open("wb") as draft:
                draft.write(msgspec.json.encode(self.lease))
                draft.flush()
                os.fsync(draft.fileno())
            path.with_suffix(".new").replace(path)

    def beat(self) -> None:
        """Show other machines that the owner lives."""
        with suppress(OSError):
            os.utime(path_of(self.lease.name))

    def release(self) -> None:
        """What it stood for has ended."""
        with suppress(OSError):  # a lease left behind costs one needless look by `cliphive reap`
            remove(self.lease)
        self.leave()

    def leave(self) -> None:
        """Stop owning and watching the lease, and leave it on disk."""
        while self._helpers:
            helper = self._helpers.pop()
            helper.kill()
            helper.communicate()
        self._lock.close()

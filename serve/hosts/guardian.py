"""The guardian: a small process that runs one command and ends the command's whole tree.

It is the command's parent and leads a session of its own, so neither Ctrl-C at the terminal nor a
signal to the runner's process group reaches it or the command. On Linux it is a subreaper: every
orphan of the tree becomes its child, however it detached. Elsewhere it relies on the session, and on
remembering the descendants that it has seen.

Standard input is a socket to the runner. End of file (the runner is dead) or ``STOP`` ends the tree
with a grace period, and ``HURRY`` without. Its one answer, once the tree is gone, is a line with
the command's exit status. The command and the secrets to hide come in a nameless file, the notes, which
it then overwrites with the members of the tree. Only threads write to files, since a disk may hang.

To keep the command warm, the runner sends ``LEAVE`` with a number of seconds. If another runner connects
to the guardian's listening socket in that time, it takes the first one's place. If not, the tree ends.

If the guardian is killed, a shell that it left, the backstop, ends the tree. It goes by the notes, and by
a variable with a random name that the command and its descendants inherit, the mark.

This file runs as a script with no site packages, so it imports only the standard library.
"""

import json
import os
import queue
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NamedTuple

STOP, HURRY, LEAVE = b"s", b"h", b"l"
CLEANUP_SECONDS = 10.0

Roster = dict[int, str]
"""Process ids with their start times, which tell a process from a later one with the same id."""

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LONGEST_LINE = 1 << 16
# Its input ends only if the guardian is killed.
_BACKSTOP = 'trap "" TERM; read -r _; "$1" -I -S "$2" --sweep "$3" "$4" "$5"; shift 5; "$@"; kill -9 0'


class Process(NamedTuple):
    parent: int
    session: int
    started: str


def table_from_proc() -> dict[int, Process]:
    """Every process that is still running."""
    table: dict[int, Process] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
            fields = file.read().rpartition(b")")[2].split()
            if fields[0] != b"Z" or fields[17] != b"1":  # a zombie's other threads may still run
                table[int(name)] = Process(int(fields[1]), int(fields[3]), fields[19].decode())
    return table


def table_from_ps() -> dict[int, Process]:
    """The same where there is no /proc."""
    command = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "lstart="]
    listing = subprocess.run(command, capture_output=True, text=True, env={"LC_ALL": "C"}).stdout
    table: dict[int, Process] = {}
    for line in listing.splitlines():
        with suppress(OSError, ValueError):
            pid, parent, state, started = line.split(None, 3)
            if not state.startswith("Z"):
                table[int(pid)] = Process(int(parent), os.getsid(int(pid)), started)
    return table


def process_table() -> dict[int, Process]:
    return table_from_proc() if sys.platform == "linux" else table_from_ps()


def find_tree(guardian: int, known: Roster, mark: str = "") -> Roster:
    """The living members of a guardian's session and of ``known``, those marked, and their descendants."""
    table = process_table()
    found = {pid for pid, row in table.items() if row.session == guardian or known.get(pid) == row.started}
    found |= {pid for pid in table if mark and _is_marked(pid, mark)}
    while more := {pid for pid, row in table.items() if row.parent in found} - found:
        found |= more
    return {pid: table[pid].started for pid in found - {guardian}}


def find_leftovers(guardian: int, known: Roster, mark: str) -> Roster:
    """For whoever does a dead guardian's work. The mark comes last, as a stuck process may hang it."""
    for each in ("", mark):
        tree = find_tree(guardian, known, each)
        if tree := {pid: at for pid, at in tree.items() if pid not in (os.getpid(), os.getppid())}:
            return tree
    return {}


def _is_marked(pid: int, mark: str) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:  # noqa: PTH123
        return f"{mark}=1".encode() in file.read().split(b"\0")
    return False


def signal_all(roster: Roster, number: int) -> None:
    for pid in roster:
        with suppress(OSError):
            os.kill(pid, number)


def write_notes(notes: int, **fields: object) -> None:
    os.pwrite(notes, json.dumps(fields).encode() + b"\n", 0)


def read_notes(notes: int) -> dict[str, Any]:
    return json.loads(os.pread(notes, os.fstat(notes).st_size, 0).partition(b"\n")[0])


def noted_tree(notes: int) -> Roster:
    with suppress(OSError, ValueError):
        return dict(read_notes(notes).get("tree", ()))
    return {}


def _prctl() -> Callable[[int, int], object]:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            call = ctypes.CDLL(None).prctl
            return lambda option, value: call(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
    return lambda option, value: None


def _copy_output(output: IO[bytes], secrets: list[bytes], job: dict[str, Any]) -> None:
    """Copy to our standard output, without the secrets. A full disk must not block the command."""
    held = b""
    while True:
        chunk = os.read(output.fileno(), _LONGEST_LINE)
        text = held + chunk
        for secret in secrets:
            text = text.replace(secret, b"[hidden]")
        # The end may be the first part of a secret.
        starts = (n for s in secrets for n in range(1, len(s)) if text.endswith(s[:n]))
        cut = len(text) - (max(starts, default=0) if chunk else 0)
        text, held = text[:cut], text[cut:]
        with suppress(OSError):
            if (limit := job["limit"]) is not None and (size := os.fstat(1).st_size) > limit:
                text = os.pread(1, limit // 4, size - limit // 4) + text
                os.ftruncate(1, 0)
            os.write(1, text)
        if not chunk:
            return


def _clean_up(command: list[str]) -> None:
    if command:
        null = subprocess.DEVNULL
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, stdin=null, stdout=null, stderr=null, timeout=CLEANUP_SECONDS)


def _start_backstop(group: int, notes: int, mark: str, cleanup: list[str]) -> subprocess.Popen[bytes] | None:
    """A shell in the command's process group, for when runner and guardian are killed together."""
    null, sweep = subprocess.DEVNULL, [sys.executable, __file__, str(notes), str(os.getpid()), mark]
    with suppress(OSError):
        command = ["/bin/sh", "-c", _BACKSTOP, "backstop", *sweep, *cleanup]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=null, stderr=null, pass_fds=[notes], process_group=group
        )
    return None


def _sweep(notes: int, guardian: int, mark: str) -> None:
    """For the backstop: kill a dead guardian's tree."""
    tree = noted_tree(notes)
    for _ in range(40):
        if not (tree := find_leftovers(guardian, tree, mark)):
            return
        signal_all(tree, signal.SIGKILL)
        time.sleep(0.05)


class _Guardian:
    def __init__(self, runner: int, job: dict[str, Any]) -> None:
        self.status: int | None = None
        self.has_runner = True
        self._child = 0
        self._runner, self._is_parent = runner, True
        self._job = job
        self._listener = None if job["listener"] is None else socket.socket(fileno=job["listener"])
        self._warm_until = (0.0, 0.0)
        """By the wall clock, which counts sleep, and by one that cannot be set back."""
        self._to_note = queue.SimpleQueue[Roster]()
        self._roster: Roster = {}
        self._listening = [0]
        self._asked = self._hurried = False
        self._wakeup, wakeup_end = os.pipe()
        os.set_blocking(wakeup_end, False)
        signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, frame: None)

    def keep_notes(self, notes: int) -> None:
        """Leave a note of the tree, in case we are killed."""
        while True:
            roster = self._to_note.get()
            with suppress(OSError):
                write_notes(notes, tree=list(roster.items()))

    def watch(self, child: int) -> None:
        """Until the command ends, or we are told to end it, or the runner is gone."""
        self._child, pause = child, 0.1
        self._reap()
        while self.status is None and not self._asked and self._is_wanted():
            self._wait(pause)
            pause = min(pause * 1.2, 1.0)
            self._look()
            self._reap()
        if self._listener is not None:
            self._listening = [each for each in self._listening if each == 0]
            self._listener.close()
            _remove(self._job["address"])

    def _is_wanted(self) -> bool:
        if not self.has_runner:
            return time.time() < self._warm_until[0] and time.monotonic() < self._warm_until[1]
        # A fork of the runner may hold the socket open after it, so watch the process too.
        self.has_runner = os.getppid() == self._runner if self._is_parent else _exists(self._runner)
        return self.has_runner

    def _leave(self, listener: socket.socket, seconds: float) -> None:
        self._warm_until = time.time() + seconds, time.monotonic() + seconds
        self.has_runner, self._listening = False, [listener.fileno()]
        with open(os.devnull, "rb") as null:  # noqa: PTH123
            os.dup2(null.fileno(), 0)

    def _admit(self, listener: socket.socket) -> None:
        """The next runner sends its id, the limit of its log, and that log. An empty line is our yes."""
        with suppress(OSError, ValueError), listener.accept()[0] as runner:
            runner.settimeout(2)
            message, (log,), *_ = socket.recv_fds(runner, 256, 1)
            self._runner, self._job["limit"] = json.loads(message)
            for source, target in ((runner.fileno(), 0), (log, 1), (log, 2)):
                os.dup2(source, target)
            os.close(log)
            self.has_runner, self._is_parent, self._listening = True, False, [0]
            self._warm_until = (0.0, 0.0)
            os.write(0, b"\n")

    def end(self, grace: float, cleanup: list[str], backstop: int | None) -> None:
        """SIGTERM, then SIGKILL for as long as anything is left. The backstop goes last."""
        for number in (signal.SIGTERM, signal.SIGCONT):
            signal_all(self._look(), number)
        deadline, pause = time.monotonic() + grace, 0.005
        while self._look() or self._reap():
            if not (others := {pid: at for pid, at in self._roster.items() if pid != backstop}):
                signal_all(self._roster, signal.SIGKILL)
            elif self._hurried or time.monotonic() > deadline:
                signal_all(others, signal.SIGKILL)
                _clean_up(cleanup)  # a client that runs as root ends only when its container does
            self._wait(pause)
            pause = min(pause * 2, 0.1)
            self._reap()
        _clean_up(cleanup)

    def _wait(self, seconds: float) -> None:
        ready = select.select([*self._listening, self._wakeup], [], [], seconds)[0]
        if self._wakeup in ready and set(os.read(self._wakeup, 4096)) - {signal.SIGCHLD}:
            self._asked = True
        if 0 in ready:
            message = b""
            with suppress(OSError):
                message = os.read(0, 4096)
            if self._listener is not None and message.startswith(LEAVE) and self._listener.fileno() >= 0:
                self._leave(self._listener, float(message[1:].partition(b"\n")[0]))
                return
            self._asked = True
            self._hurried |= HURRY in message
            if not message:
                self.has_runner, self._listening = False, []
        elif self._listener is not None and self._listener.fileno() in ready:
            self._admit(self._listener)

    def _look(self) -> Roster:
        roster = find_tree(os.getpid(), self._roster)
        self._wait(0)  # where that ran ps, its SIGCHLD must not cut the next wait short
        if roster != self._roster:
            self._roster = roster
            self._to_note.put(roster)
        return roster

    def _reap(self) -> bool:
        """Collect dead children, and say whether any child is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    self.status = os.waitstatus_to_exitcode(ended[1])
            return True
        return False


def _exists(pid: int) -> bool:
    with suppress(OSError):
        os.kill(pid, 0)
        return True
    return False


def _remove(*paths: str) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)  # noqa: PTH108


def _answer(status: int | None) -> None:
    with suppress(OSError):
        os.write(0, f"{status}\n".encode())


def main(notes: int, runner: int) -> None:
    job = read_notes(notes)
    prctl = _prctl()
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    guardian = _Guardian(runner, job)
    try:
        child = subprocess.Popen(
            job["command"],
            env=os.environ | {job["mark"]: "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,  # so that a command that signals its own group spares us
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        print(f"{job['command'][0]}: cannot be started: {error.strerror}", flush=True)
        _answer(127)
        return
    backstop = _start_backstop(child.pid, notes, job["mark"], job["cleanup"])
    threading.Thread(target=guardian.keep_notes, args=(notes,), daemon=True).start()
    secrets = sorted((os.fsencode(secret) for secret in job["secrets"]), key=len, reverse=True)
    copier = threading.Thread(target=_copy_output, args=(child.stdout, secrets, job), daemon=True)
    copier.start()
    try:
        guardian.watch(child.pid)
    finally:
        # Workers whose server has died have nothing left to finish.
        grace = job["grace"] if guardian.status is None else min(job["grace"], 0.5)
        guardian.end(grace, job["cleanup"], backstop.pid if backstop else None)
    copier.join(1)
    if not guardian.has_runner:
        _remove(*job["lease"])
    _answer(guardian.status)


if __name__ == "__main__":
    if sys.argv[1] == "--sweep":
        _sweep(int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
    else:
        main(*map(int, sys.argv[1:]))

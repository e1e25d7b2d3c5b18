"""The real command on a few tiny clips, and the processes it leaves.

The ``command`` fixture runs it in this process, which saves its start-up. The ``place`` fixture does too, in
``cliphive`` and ``run``; its ``spawn`` and ``start`` give it a process of its own, for signals and limits.
"""

import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from unittest import mock

import psutil
import pytest

from cliphive.runner.cli import app
from cliphive.runner.folder.read import MANIFEST, all_records, read_run

from .clips import make_clips
from .stubborn import is_running
from .waiting import PATIENCE, wait_for

_MARK = "CLIPHIVE_TEST_PLACE"
_QUESTIONS = [
    {"question_id": "weather", "text": "What is falling?", "values": ["rain", "snow"]},
    {"question_id": "light", "text": "Is it day or night?", "values": ["day", "night"]},
]


def _exit_status(arguments):
    with mock.patch("sys.argv", ["cliphive", *map(str, arguments)]):
        return app.exit_status()


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs ``cliphive ARGS`` in a folder that has ``clips/`` (two clips) and ``questions.json``."""
    monkeypatch.chdir(tmp_path)
    make_clips(tmp_path / "clips", 2)
    (tmp_path / "questions.json").write_text(json.dumps({"questions": _QUESTIONS}))

    def run(*arguments):
        capfd.readouterr()
        return Outcome(_exit_status(arguments), *capfd.readouterr())

    return run


class Started(subprocess.Popen):
    """The command in a session of its own. Its output goes to a file, so that it never blocks.

    ``after`` is shell text that sets its limits or signals. A ``preexec_fn`` can hang in FFmpeg's clean-up.
    """

    def __init__(self, arguments, log, after="", **options):
        self.log = log
        with log.open("wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            command = [sys.executable, "-m", "cliphive.runner", *map(str, arguments)]
            command = ["bash", "-c", f'{after}; exec "$@"', "bash", *command] if after else command
            super().__init__(command, start_new_session=True, **streams | options)

    @property
    def output(self):
        return self.log.read_text(encoding="utf-8", errors="replace")

    def until(self, condition, seconds=PATIENCE):
        """Like ``wait_for``, but fails at once if the command ends first."""
        value = wait_for(lambda: condition() or self.poll() is not None, seconds)
        assert self.returncode is None, self.output
        return value

    def finish(self, status, seconds=PATIENCE):
        assert self.wait(seconds) == status, self.output
        assert "Traceback" not in self.output
        return self.output


class Place:
    """The working folder of one test. ``out`` is its run folder."""

    def __init__(self, folder, out):
        self.folder, self.out = folder, folder / out
        self.inputs = [f"--out={out}"]
        self.items = 0
        self._started = []

    def furnish(self, clips=3, questions=3, strategy="direct"):
        """Clips ``clip00``..., and questions whose text is ``What falls in part 0?`` and so on."""
        make_clips(self.folder / "clips", clips, seconds=1.0)
        entries = [
            {"question_id": f"q{n}", "text": f"What falls in part {n}?", "values": ["rain", "snow"]}
            for n in range(questions)
        ]
        (self.folder / "questions.json").write_text(json.dumps({"questions": entries}))
        files = ["--clips=clips", "--questions=questions.json"]
        self.inputs = [*files, f"--strategy={strategy}", f"--out={self.out.name}"]
        self.items = clips * questions

    def command(self, *flags, verb="run"):
        """The verb with this place's inputs. A flag given here replaces the input of that name."""
        given = {str(flag).partition("=")[0] for flag in flags}
        own = [flag for flag in self.inputs if flag.partition("=")[0] not in given]
        return [verb, *flags, *own]

    def cliphive(self, *arguments, status=0):
        """Any command, in this process. Returns standard output and standard error."""
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            ended = _exit_status(arguments)
        assert ended == status, out.getvalue() + err.getvalue()
        return out.getvalue(), err.getvalue()

    def run(self, *flags, status=0, verb="run"):
        """Returns all that it printed, once it has been seen to leave no process."""
        output = "".join(self.cliphive(*self.command(*flags, verb=verb), status=status))
        assert not self.processes()
        return output

    def spawn(self, *arguments, **options):
        """Any command, in a process of its own."""
        log = self.folder / f"output-{len(self._started)}.txt"
        self._started.append(Started(arguments, log, **options))
        return self._started[-1]

    def start(self, *flags, verb="run", **options):
        return self.spawn(*self.command(*flags, verb=verb), **options)

    def serve_cmd(self, *, before="", **script):
        """The flag that starts a scripted server. ``before`` is shell text that comes first."""
        path = self.folder / "script.json"
        path.write_text(json.dumps({"log": str(self.folder / "requests.jsonl")} | script))
        server = shlex.join([sys.executable, "-m", "cliphive.runner.testing", "--script", str(path)])
        return f"--serve-cmd={before} {server} --port {{port}}"

    def requests(self):
        """What the servers of ``serve_cmd`` have received."""
        log = self.folder / "requests.jsonl"
        lines = log.read_text(encoding="utf-8").split("\n")[:-1] if log.exists() else ()
        return [json.loads(line) for line in lines]

    def records(self, kind):
        return [record for record in all_records(self.out) if isinstance(record, kind)]

    def rows(self, run="run"):
        """The exported answers, less what differs between two tries at one run."""
        exported, _ = self.cliphive("export", run, "--format", "jsonl")
        varying = re.compile(r"run|\w+_seconds|\w+_tokens")
        rows = map(json.loads, exported.splitlines())
        return [{name: cell for name, cell in row.items() if not varying.fullmatch(name)} for row in rows]

    def observed(self, run="run"):
        rows = (row for row in self.rows(run) if row["status"] == "observed")
        return {(row["clip"], row["question"], row["party"]): row["value"] for row in rows}

    def answers(self, run=None):
        """Each recorded answer's value, also before the run has a folder."""
        run = run or self.out
        clips = read_run(run).clips.values() if (run / MANIFEST).exists() else ()
        return {(clip.id, answer.item): answer.value for clip in clips for answer in clip.answers}

    def status(self):
        return json.loads(self.cliphive("status", "run", "--json")[0])

    def processes(self, naming=""):
        """Live processes started from this place, however they detached, with that in their command line."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get(_MARK) == str(self.folder) and process.pid != os.getpid()
                if ours and is_running(process) and naming in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def close(self):
        left = self.processes()
        for process in left:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
        for started in self._started:
            started.wait()
        assert not left


@contextmanager
def open_place(folder, monkeypatch, out="run"):
    """Fails the test if it leaves a process, or ends a bystander that is named like its server."""
    monkeypatch.chdir(folder)
    name = f"{sys.executable} -m cliphive.runner.testing"
    with (
        subprocess.Popen([name], executable="cat", stdin=subprocess.PIPE) as bystander,
        mock.patch.dict(os.environ, {_MARK: str(folder)}),
    ):
        here = Place(folder, out)
        yield here
        here.close()
        assert bystander.poll() is None


@pytest.fixture
def place(tmp_path, monkeypatch):
    with open_place(tmp_path, monkeypatch) as here:
        yield here

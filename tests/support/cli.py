"""The real command on a few tiny clips, and the processes it leaves.

Ask for the ``place`` fixture. ``place.run(...)`` calls the command line in this process, which saves its
start-up; ``place.start(...)`` gives it a process of its own, for signals and limits.
"""

import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from unittest import mock

import psutil
import pytest

from cliphive.runner.cli import app
from cliphive.runner.folder.read import all_records

from .clips import make_clips
from .stubborn import is_running
from .waiting import PATIENCE, wait_for

_MARK = "CLIPHIVE_TEST_PLACE"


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

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "run"
        self.inputs = ["--out=run"]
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
        self.inputs = ["--clips=clips", "--questions=questions.json", f"--strategy={strategy}", "--out=run"]
        self.items = clips * questions

    def command(self, *flags, verb="run"):
        """The verb with this place's inputs. A flag given here replaces the input of that name."""
        given = {str(flag).partition("=")[0] for flag in flags}
        own = [flag for flag in self.inputs if flag.partition("=")[0] not in given]
        return [verb, *flags, *own]

    def cliphive(self, *arguments, status=0):
        """Any command, in this process. Returns standard output and standard error."""
        out, err = io.StringIO(), io.StringIO()
        argv = ["cliphive", *map(str, arguments)]
        with mock.patch("sys.argv", argv), redirect_stdout(out), redirect_stderr(err):
            ended = app.exit_status()
        assert ended == status, out.getvalue() + err.getvalue()
        return out.getvalue(), err.getvalue()

    def run(self, *flags, status=0, verb="run"):
        """Returns all that it printed, once it has been seen to leave no process."""
        output = "".join(self.cliphive(*self.command(*flags, verb=verb), status=status))
        assert not self.processes()
        return output

    def start(self, *flags, verb="run", **options):
        log = self.folder / f"output-{len(self._started)}.txt"
        self._started.append(Started(self.command(*flags, verb=verb), log, **options))
        return self._started[-1]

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


@pytest.fixture
def place(tmp_path, monkeypatch):
    """Fails the test if it leaves a process, or ends a bystander that is named like its server."""
    monkeypatch.chdir(tmp_path)
    name = f"{sys.executable} -m cliphive.runner.testing"
    with (
        subprocess.Popen([name], executable="cat", stdin=subprocess.PIPE) as bystander,
        mock.patch.dict(os.environ, {_MARK: str(tmp_path)}),
    ):
        here = Place(tmp_path)
        yield here
        here.close()
        assert bystander.poll() is None

"""The real command, in a process of its own, on a few small clips."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from cliphive.runner.folder.read import MANIFEST, read_run

from .clips import make_clips

QUESTIONS = 3


class Project:
    """A working folder with clips and questions. ``run`` is its run folder."""

    def __init__(self, folder, environment, *, clips, run="run"):
        self.folder, self.run = folder, folder / run
        homes = {f"XDG_{kind}_HOME": str(folder / kind.lower()) for kind in ("STATE", "CACHE")}
        self.environment = os.environ | homes | environment
        (folder / "clips").mkdir()
        make_clips(folder / "clips", clips, seconds=1.0)
        questions = [
            {"question_id": f"q{n}", "text": f"What falls in part {n}?", "values": ["rain", "snow"]}
            for n in range(QUESTIONS)
        ]
        (folder / "questions.json").write_text(json.dumps({"questions": questions}))
        self.inputs = ["--clips", "clips", "--questions", "questions.json", "--strategy", "direct"]

    @contextmanager
    def started(self, *arguments):
        """Errors and output come together on ``stdout``. The process leads its own group."""
        with subprocess.Popen(
            [sys.executable, "-m", "cliphive.runner", *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def cliphive(self, *arguments, status=0):
        with self.started(*arguments) as process:
            return finish(process, status)

    def answers(self, run=None):
        run = run or self.run
        clips = read_run(run).clips.values() if (run / MANIFEST).exists() else ()
        return {(clip.id, answer.item): answer.value for clip in clips for answer in clip.answers}

    def leases(self):
        return list(self.folder.glob("state/cliphive/leases/*.json"))


def finish(process, status):
    output = process.communicate(timeout=150)[0]
    assert process.returncode == status, output
    assert "Traceback" not in output
    return output

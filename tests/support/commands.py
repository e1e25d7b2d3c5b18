"""The command line, run inside the test's own process, which spares the seconds that a new one takes."""

import json
import sys
from dataclasses import dataclass

import pytest

from cliphive.runner.cli import app

from .clips import make_clips

QUESTIONS = [
    {"question_id": "weather", "text": "What is falling?", "values": ["rain", "snow"]},
    {"question_id": "light", "text": "Is it day or night?", "values": ["day", "night"]},
]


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
    (tmp_path / "questions.json").write_text(json.dumps({"questions": QUESTIONS}))

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["cliphive", *map(str, arguments)])
        status = app.exit_status()
        return Outcome(status, *capfd.readouterr())

    return run

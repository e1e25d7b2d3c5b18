"""Each of the user's files is read once, so a pipe works and an edit in mid-run changes nothing."""

import os
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from cliphive.runner import read_run
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK
from cliphive.runner.testing import ScriptedServer

FILES = {
    "ids.txt": "clip00\nclip01\n",
    "columns.toml": 'clip = "film"\n',
    "gold.csv": "film,question,value\nclip00,q0,rain\nclip01,q0,snow\n",
    "profile.toml": "frame_side = 64\n",
    "prompts.j2": '{% extends "g3" %}{% block role %}Watch birds.{% endblock %}',
    "rules.toml": "version = 2\n[actions]\n",
}
STRATEGY = """
with open("executed", "a") as file:
    file.write("once")

async def mine(clip):
    await clip.interview()

other = mine
"""

_opened = None


def _audit(event, arguments):
    if event == "open" and _opened is not None and not isinstance(arguments[0], int):
        _opened[str(Path(os.fsdecode(arguments[0])).absolute())] += 1


sys.addaudithook(_audit)  # a hook cannot be removed, so it is switched on and off


@pytest.fixture
def opened():
    """How often each path has been opened in this process."""
    global _opened
    _opened = Counter()
    yield _opened
    _opened = None


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


def flags_for(names):
    return [f"--{Path(name).stem}={name}" for name in names]


@pytest.mark.parametrize("grid", ["", '[grid]\nstrategies = ["mine.py:mine", "mine.py:other", "staged"]\n'])
def test_each_file_is_read_once_and_a_strategy_executed_once(place, server, opened, grid):
    place.furnish(clips=2, questions=1)
    place.inputs.remove("--strategy=direct")
    files = FILES | {"mine.py": STRATEGY, "study.toml": 'strategy = "mine.py:mine"\n' + grid}
    for name, text in files.items():
        Path(name).write_text(text)
    for _ in ("new", "finished"):
        opened.clear()
        place.run("study.toml", "--base-url", server.url, *flags_for(FILES))
        counts = {name: opened[str(place.folder / name)] for name in (*files, "questions.json")}
        assert counts == dict.fromkeys(counts, 1)
    assert Path("executed").read_text() == "once" * 2


def test_a_rulebook_and_a_calibration_are_read_once(place, server, opened):
    place.furnish(clips=1)
    Path("book.toml").write_bytes(SAMPLE_RULEBOOK.read_bytes())
    Path("habits.toml").write_text('source = "answers"')
    opened.clear()
    place.run("--base-url", server.url, "--questions=book.toml", "--calibration=habits.toml")
    assert opened[str(place.folder / "book.toml")] == opened[str(place.folder / "habits.toml")] == 1


def test_status_reads_the_records_once(place, server, opened, monkeypatch):
    place.furnish(clips=2)
    place.run("--base-url", server.url)
    monkeypatch.setattr(
        "cliphive.runner.folder.locks.is_locked", lambda path: True
    )  # it opens, but reads nothing
    opened.clear()
    assert place.status()["calls"] == place.items
    assert opened[str(place.out / "records" / "0-of-1.jsonl")] == 1


@pytest.fixture
def piped():
    """Gives a text's path as the shell's ``<(...)`` does."""
    ends = []

    def pipe(text):
        reading, writing = os.pipe()
        ends.append(reading)

        def write():
            with os.fdopen(writing, "w") as file:
                file.write(text)

        threading.Thread(target=write, daemon=True).start()
        return f"/dev/fd/{reading}"

    yield pipe
    for end in ends:
        os.close(end)


@pytest.mark.parametrize("shards", [1, 2])
def test_every_input_may_be_a_pipe(place, server, piped, shards):
    place.furnish(clips=3, questions=1, strategy="staged")
    files = FILES | {"questions.json": Path("questions.json").read_text()}
    flags = [f"--{Path(name).stem}={piped(text)}" for name, text in files.items()]
    output = place.run(piped("seed = 7\n"), "--base-url", server.url, f"--shards={shards}", *flags)
    assert "2 of 2 clips finished" in output
    assert "cannot be scored" not in output
    condition = read_run("run").manifest.condition
    assert (condition["seed"], condition["frame_side"], condition["rules"][0]) == (7, 64, "2")
    assert all("Watch birds." in "".join(each.texts) for each in server.requests if "falls" in each.question)


def test_a_rulebook_answers_and_gold_may_be_pipes(place, server, piped):
    place.furnish(clips=1)
    place.run("--base-url", server.url, f"--questions={piped(SAMPLE_RULEBOOK.read_text())}")
    assert Path("run/rulebook.toml").read_bytes() == SAMPLE_RULEBOOK.read_bytes()
    rows = "clip,question,value\na,q,rain\nb,q,snow\n"
    assert '"correct": 2' in place.cliphive("score", piped(rows), "--gold", piped(rows), "--json")[0]


def test_the_deadline_ends_the_wait_for_a_pipe(place):
    place.furnish(clips=1)
    os.mkfifo("silent.json")
    started = place.start(place.serve_cmd(), "--questions=silent.json", "--deadline=1")
    assert "deadline" in started.finish(3)


def test_a_slurm_job_is_given_no_pipe(place, piped):
    place.furnish(clips=1)
    questions = piped(Path("questions.json").read_text())
    output = place.run("--host=slurm", "--model=org/m", "--dry-run", f"--questions={questions}", status=2)
    assert "is a pipe" in output


def test_shards_ask_what_their_parent_read(place):
    place.furnish(clips=2, questions=1)
    before = Path("questions.json").read_text()
    command = place.serve_cmd(before="sed -i s/part/scene/ questions.json;")
    place.run(command, "--shards=2", "--no-canary")
    assert Path("questions.json").read_text() != before
    sent = [str(request) for request in place.requests() if "What falls" in str(request)]
    assert ["part 0" in request for request in sent] == [True, True]
    assert len(place.observed()) == 2

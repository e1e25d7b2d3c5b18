"""Run folders that release 0.1.0 wrote: they open whole, and resume with no reply bought again.

``data/released-v1`` holds each folder beside its experiment, and in it what that release printed for
``export`` and ``score --json``. All but ``finished`` were cut short by a server that refused some calls.
Nothing there is ever regenerated.
"""

import json
import shutil
from pathlib import Path

import pytest

from cliphive.actors.journal import read_records, record_files
from cliphive.contracts.condition import differences
from cliphive.contracts.records import CallRecord
from cliphive.runner import Experiment, open_runner
from cliphive.runner.folder.read import all_records, read_manifest, runs_in
from cliphive.runner.testing import ScriptedServer

from tests.contracts.test_formats import as_json, holds
from tests.support.paths import TESTS

RELEASED = TESTS / "data" / "released-v1"
RUNS = ["finished", "unfinished", "sharded", "chunked", "votes", "grid/direct", "grid/staged"]


@pytest.fixture
def study(command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "study"))


def keys(folder):
    """The key of every reply that was bought, with repeats."""
    records = (record for run in runs_in(Path(folder)) for record in all_records(run))
    return sorted(record.key for record in records if isinstance(record, CallRecord))


@pytest.mark.parametrize("run", RUNS)
def test_every_field_is_read(run):
    for path in record_files(RELEASED / run):
        written = [json.loads(line) for line in path.read_text().splitlines()]
        assert holds([as_json(record) for _, _, record in read_records(path)], written)


@pytest.mark.parametrize("run", RUNS)
def test_it_exports_scores_and_shows_as_it_did(command, study, run):
    gold = "charts.csv" if run == "finished" else "gold.csv"
    rows = [json.loads(line) for line in Path(run, "export.jsonl").read_text().splitlines()]
    assert holds(command("export", run).rows, rows)
    then = json.loads(Path(run, "score.json").read_text())
    now = json.loads(command("score", run, "--gold", gold, "--json").out)
    for part in ("clips", "items", "questions", "verdicts", "stage0", "replies", "gold_version"):
        assert holds(now[part], then[part]), part
    assert now["cost"]["calls"] == then["cost"]["calls"]
    assert command("status", run).status == 0
    assert command("view", run, "--gold", gold, "--out", "page.html").status == 0


@pytest.mark.parametrize(
    ("name", "missing"),
    [("finished", 0), ("unfinished", 1), ("sharded", 1), ("chunked", 1), ("votes", 2), ("grid", 3)],
)
def test_it_resumes_and_buys_only_what_is_missing(command, study, name, missing):
    before = keys(name)
    with ScriptedServer() as server:
        outcome = command("run", f"{name}.toml", "--base-url", server.url, "--out", name, "--no-canary")
    assert outcome.status == 0, outcome.err
    asked = [request.question for request in server.requests if "main colour" not in request.question]
    assert len(asked) == missing == len(keys(name)) - len(before)
    assert all("day or night" in question for question in asked)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("finished", "84fa8c3326e441857f5abef0e2ee0fe2"),  # a scene table, under the sample's ledger
        ("unfinished", "ad5ea3c67ecea34c8775cb79bc5227da"),  # a question on a table
        ("sharded", "64e78c35564c0e46ba0dc51531eea2b9"),  # a question with no table
        ("chunked", "cdeb83bd7e851240522c67a166d5eb2d"),  # a writer
        ("votes", "4877ae7f0ff88afb9db6a9805fa19690"),  # a second vote
    ],
)
def test_a_fresh_run_has_the_released_keys_and_condition(command, study, name, key):
    with ScriptedServer() as server:
        assert (
            command("run", f"{name}.toml", "--base-url", server.url, "--out", "new", "--no-canary").status
            == 0
        )
    assert key in keys("new")
    assert set(keys(name)) <= set(keys("new"))
    old, new = (read_manifest(Path(run)).condition for run in (name, "new"))
    assert not differences(old, new)


@pytest.mark.parametrize(("name", "missing"), [("finished", 0), ("unfinished", 1), ("grid", 3)])
def test_the_same_command_finds_its_default_folder(command, study, name, missing):
    folder = Path("runs", f"{name}-0a1b2c")
    with ScriptedServer() as server:
        shutil.copytree(name, folder)
        for path in folder.rglob("manifest.json"):  # as if it had been made here, on this server
            manifest = json.loads(path.read_text())
            manifest["experiment"] |= {"clips": str(Path("clips").absolute()), "base_url": server.url}
            path.write_text(json.dumps(manifest))
        before = len(keys(folder))
        assert command("run", f"{name}.toml", "--base-url", server.url, "--no-canary").status == 0
        assert (list(Path("runs").iterdir()), len(keys(folder))) == ([folder], before + missing)
        assert command("run", f"{name}.toml", "--base-url", server.url, "--frame-side", "64").status == 0
    assert len(list(Path("runs").iterdir())) == 2


async def test_a_service_replays_it_and_records_another_condition_inside(study):
    before, (clip, *_) = keys("finished"), read_manifest(Path("finished")).clips
    with ScriptedServer() as server:
        for folder, changes in (("finished", {}), ("finished/condition-2", {"seed": 7})):
            experiment = Experiment.load("finished.toml", base_url=server.url, out="finished", **changes)
            async with open_runner(experiment) as runner:
                result = await runner.analyze(next(Path("clips").glob(f"{clip}.*")))
            assert (result.outcome, runner.folder) == ("finished", Path(folder).absolute())
            assert (keys("finished") == before) == (not changes)

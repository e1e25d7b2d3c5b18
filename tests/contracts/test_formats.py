"""Run folders of released formats must open, whole, for good. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from cliphive.actors.journal import read_records, record_files
from cliphive.runner import read_run

from tests.support.paths import TESTS

V1 = TESTS / "data" / "run-v1"


@pytest.fixture
def run(command):
    return shutil.copytree(V1, Path("old"))


def holds(whole, part):
    """Later versions may add fields, but must keep every one that was written."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and holds(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return isinstance(whole, list) and len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def as_json(struct):
    return json.loads(msgspec.json.encode(struct))


def test_every_field_of_every_record_is_read():
    kinds = set()
    for path in record_files(V1):
        written = [json.loads(line) for line in path.read_text().splitlines()]
        assert holds([as_json(record) for _, _, record in read_records(path)], written)
        kinds |= {record["type"] for record in written}
    assert kinds == {"media", "call", "failure", "scene", "answer", "clip", "event"}
    assert holds(as_json(read_run(V1).manifest), json.loads((V1 / "manifest.json").read_text()))


def test_it_exports_scores_and_shows_as_it_did(command, run):
    expected = [json.loads(line) for line in (V1 / "export.jsonl").read_text().splitlines()]
    assert holds(command("export", run).rows, expected)
    items = json.loads(command("score", run, "--gold", run / "gold.csv", "--json").out)["items"]
    assert (items["correct"], items["total"]) == (2, 3)
    status = json.loads(command("status", run, "--json").out)
    assert (status["clips"], status["clips_finished"]) == (3, 2)
    assert command("replay", run, "--engine", run / "rulebook.toml").status == 0
    assert command("view", run, "--gold", run / "gold.csv", "--out", "page.html").status == 0


@pytest.mark.parametrize("verb", ["export", "status", "score", "view", "run"])
def test_a_newer_format_is_refused_and_left_alone(command, run, verb):
    (run / "manifest.json").write_text('{"format_version": 2, "shape": "unknown"}')
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    arguments = (
        ("--clips", "clips", "--base-url", "http://127.0.0.1:1", "--out", run) if verb == "run" else (run,)
    )
    outcome = command(verb, *arguments)
    assert outcome.status == 2
    assert "format version 2" in outcome.err
    assert "Upgrade cliphive" in outcome.err
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before

"""The same command again: it asks only what is missing, and never mixes two conditions."""

import json
from contextlib import closing

import pytest

from cliphive.actors.journal import read_records
from cliphive.actors.recorder import FileRecorder
from cliphive.contracts.records import CallRecord, EventRecord
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.clips import make_clip

ASKED = "What falls"
ACCENTED = {"status": "observed", "value": "rain", "reason": "café"}


@pytest.fixture
def server():
    with ScriptedServer(reply=lambda request: ACCENTED if ASKED in request.question else None) as server:
        yield server


def run(place, server, *flags, status=0):
    """Returns the output, and how many questions this try sent."""
    server.requests.clear()
    output = place.run("--base-url", server.url, "--no-canary", *flags, status=status)
    return output, sum(ASKED in request.question for request in server.requests)


def journal(place):
    return place.out / "records" / "0-of-1.jsonl"


def snapshot(place):
    return {path: path.read_bytes() for path in place.out.rglob("*") if path.is_file()}


def test_a_finished_run_needs_no_server(place, server):
    place.furnish()
    run(place, server)
    place.run("--serve-cmd=exit 1 # {port}")
    assert len(place.observed()) == place.items


def test_a_line_torn_at_any_byte_costs_only_its_own_record(place, server):
    place.furnish(clips=1, questions=2)
    run(place, server, "--concurrency=1")
    rows, lines = place.rows(), journal(place).read_bytes().splitlines(keepends=True)
    last = max(index for index, line in enumerate(lines) if json.loads(line)["type"] == "call")
    before, torn = b"".join(lines[:last]), lines[last]

    short = json.dumps(json.loads(torn) | {"sent": []}, ensure_ascii=False).encode() + b"\n"
    for cut in range(len(short)):
        path = place.folder / f"cut-{cut}.jsonl"
        path.write_bytes(lines[0] + short[:cut])
        assert len(list(read_records(path))) == 1
        with closing(FileRecorder(path)) as recorder:
            recorder.append(EventRecord(name="next"))
        assert [record.name for _, _, record in read_records(path)] == ["server_starting", "next"]
        path.unlink()

    for cut in (1, torn.index("é".encode()) + 1, len(torn) - 1):
        journal(place).write_bytes(before + torn[:cut])
        assert [run(place, server)[1] for _ in range(2)] == [1, 0]
        assert place.rows() == rows


def test_a_run_cut_off_after_any_record_resumes_to_the_same_answers(place, server):
    place.furnish(clips=1, questions=2, strategy="staged")
    run(place, server)
    rows, lines = place.rows(), journal(place).read_bytes().splitlines(keepends=True)
    for kept in range(len(lines)):
        journal(place).write_bytes(b"".join(lines[:kept]))
        paid = sum(call.purpose == "predicate" for call in place.records(CallRecord))
        assert run(place, server)[1] == 2 - paid
        assert place.rows() == rows


def test_damage_in_the_middle_names_file_and_line_and_changes_nothing(place, server):
    place.furnish(clips=1)
    run(place, server)
    lines = journal(place).read_bytes().splitlines(keepends=True)
    journal(place).write_bytes(b"".join([*lines[:4], lines[4][:20] + b"\n", *lines[5:]]))
    before = snapshot(place)
    assert "0-of-1.jsonl, line 5" in run(place, server, status=2)[0]
    assert "0-of-1.jsonl, line 5" in place.cliphive("export", "run", status=2)[1]
    assert snapshot(place) == before


def test_a_failure_is_never_replayed_and_never_replaces_an_answer(place, server, monkeypatch):
    monkeypatch.setattr("cliphive.serve.retry.ATTEMPTS", 1)
    place.furnish()
    server.faults.append(Fault(containing="part 1", status=500))
    run(place, server, "--shard=1/2", status=3)
    run(place, server, "--shard=0/2", status=3)
    assert [row["status"] for row in place.rows()].count("provider_fail") == 3
    server.faults.clear()
    assert run(place, server)[1] == 3  # into a file that is read before those with the failures
    assert len(place.observed()) == place.items


@pytest.mark.parametrize(
    ("flag", "change"),
    [
        ("--strategy=staged", "strategy was direct and is now staged"),
        ("--video=frames-2fps", "video was frames-8 and is now frames-2fps"),
        ("--model=other", "model was scripted and is now other"),
        ("--n=3", "n was 1 and is now 3"),
    ],
)
def test_a_changed_condition_is_refused_and_shown(place, server, flag, change):
    place.furnish(clips=1)
    run(place, server)
    before = snapshot(place)
    output, sent = run(place, server, flag, status=2)
    assert change in output
    assert sent == 0
    assert snapshot(place) == before


def test_another_model_behind_the_address_is_refused_and_the_run_stays_readable(place, server):
    place.furnish(clips=2)
    run(place, server, "--shard=0/2")
    with ScriptedServer(model="other") as other:
        assert "model was scripted and is now other" in run(place, other, status=2)[0]
    assert run(place, server)[1] == 3


def test_a_changed_clip_is_refused_and_a_new_one_is_added(place, server):
    place.furnish(clips=1)
    run(place, server)
    make_clip(place.folder / "clips" / "more" / "new.mp4", seed=7)
    assert run(place, server)[1] == 3
    make_clip(place.folder / "clips" / "clip00.mp4", seed=8)
    assert "clip00 has changed" in run(place, server, status=2)[0]


def test_a_folder_that_cannot_be_made_is_refused_before_any_work(place, server):
    place.furnish(clips=1)
    output, _ = run(place, server, "--out=questions.json/run", status=2)
    assert "questions.json" in output
    assert not server.requests
